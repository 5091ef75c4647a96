"""From the projection's result to attention's queries or keys, and back: a split, an RMSNorm and RoPE in one pass.

A row is one head of one token. RoPE pairs each column with its *partner*, half a row away.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from minidl.cuda.common import ONE, ZERO, DeviceArray, Kernel, Real, device_function, divide_small, make_rounded
from minidl.cuda.fused.norms import launch_backward, make_backward, make_inverse_rms
from minidl.cuda.fused.shares import Access, Share, make_load_share, make_store_share, plan_share
from minidl.cuda.positions import position_of
from minidl.cuda.rows import MAX_GROUP_SIZE, launch_per_row, my_row
from minidl.runtime.array import Array

Heads = tuple[Any, int, int, int]  # every head's row, a token's heads, the first that is ours, and how many are
Angles = tuple[Any, ...]  # cos, sin, past, the tokens in a sequence, and how many of a token's heads are ours


def ours(heads: Array, first: int, count: int) -> Heads:
    tokens, every, width = heads.shape
    return heads.reshape(tokens * every, width), every, first, count


@device_function
def row_in(heads: Heads, row: int) -> int:
    _, every, first, count = heads
    token, head = divide_small(row, count)
    return token * every + first + head


@device_function
def partner_of(column: int, width: int) -> int:
    return column + width // 2 if column < width // 2 else column - width // 2


@device_function
def pair_of(column: int, width: int) -> int:
    """A column and its partner turn by the same angle."""
    return column if column < width // 2 else column - width // 2


@cache
def make_turn(share: Share) -> Access:
    vector, size, load_angles = share.vector, share.size, make_load_share(share, pair_of)

    @device_function
    def turn(values: DeviceArray, partners: DeviceArray, angles: Angles, row: int, direction: Real) -> None:
        cos, sin, past, length, heads = angles
        token, half = divide_small(divide_small(row, heads)[0], length)[1], cos.shape[1]
        position = position_of(token, past, len(cos))
        cosines, sines = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        load_angles(cosines, cos, position, 2 * half)
        load_angles(sines, sin, position, 2 * half)
        for i in range(size):
            column = (i // vector * cuda.blockDim.x + cuda.threadIdx.x) * vector
            sign = -direction if column < half else direction
            values[i] = values[i] * cosines[i] + partners[i] * (sign * sines[i])

    return turn


@cache
def make_norm_and_rope(share: Share, dtype: np.dtype) -> Kernel:
    size, load_share, store_share = share.size, make_load_share(share), make_store_share(share)
    load_partners, inverse_rms = make_load_share(share, partner_of), make_inverse_rms(size)
    rounded, turn = make_rounded(dtype), make_turn(share)

    @cuda.jit(launch_bounds=MAX_GROUP_SIZE)
    def norm_and_rope_kernel(out: DeviceArray, heads: Heads, weight: DeviceArray, eps: Real, angles: Angles) -> None:
        row, (rows, width) = my_row(), out.shape
        if row >= rows:
            return
        values, partners = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        weights, their_weights = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        load_share(values, heads[0], row_in(heads, row), width)
        load_partners(partners, heads[0], row_in(heads, row), width)
        load_share(weights, weight, 0, width)
        load_partners(their_weights, weight, 0, width)
        scale = inverse_rms(values, width, eps)
        for i in range(size):
            values[i] = rounded(values[i] * scale * weights[i] + ZERO)  # ZERO is the plain kernel's bias
            partners[i] = rounded(partners[i] * scale * their_weights[i] + ZERO)
        turn(values, partners, angles, row, ONE)
        store_share(out, row, values)

    return norm_and_rope_kernel


def norm_and_rope(
    out: Array, heads: Array, first: int, weight: Array, eps: float, cos: Array, sin: Array, past: Array | None
) -> None:
    B, T, H, D = out.shape
    rows = B * T * H
    share = plan_share(rows, D, out)
    args = out.reshape(rows, D), ours(heads, first, H), weight.reshape(1, D), np.float32(eps), (cos, sin, past, T, H)
    launch_per_row(make_norm_and_rope(share, out.dtype), rows, D // share.vector, *args)


@cache
def make_norm_and_rope_backward(share: Share, dtype: np.dtype) -> Kernel:
    size, load_share, store_share = share.size, make_load_share(share), make_store_share(share)
    load_partners = make_load_share(share, partner_of)
    rounded, turn = make_rounded(dtype), make_turn(share)

    @device_function
    def read_turned_back(values: DeviceArray, source: tuple[DeviceArray, Angles], row: int, width: int) -> None:
        dy, angles = source
        partners = cuda.local.array(size, np.float32)
        load_share(values, dy, row, width)
        load_partners(partners, dy, row, width)
        turn(values, partners, angles, row, -ONE)
        for i in range(size):
            values[i] = rounded(values[i])

    @device_function
    def read_head(values: DeviceArray, heads: Heads, row: int, width: int) -> None:
        load_share(values, heads[0], row_in(heads, row), width)

    @device_function
    def write_head(heads: Heads, row: int, values: DeviceArray) -> None:
        store_share(heads[0], row_in(heads, row), values)

    return make_backward(share, read_turned_back, read_head, write_head)


def norm_and_rope_backward(
    dheads: Array, dweight: Array, dy: Array, heads: Array, first: int, weight: Array, eps: float,
    cos: Array, sin: Array, past: Array | None,
) -> None:  # fmt: skip
    B, T, H, D = dy.shape
    rows = B * T * H
    share = plan_share(rows, D, dy)
    source = dy.reshape(rows, D), (cos, sin, past, T, H)
    kernel = make_norm_and_rope_backward(share, dy.dtype)
    launch_backward(kernel, share, rows, dweight, ours(dheads, first, H), source, ours(heads, first, H), weight, eps)
