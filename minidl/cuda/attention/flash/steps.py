"""The steps that flash attention's three kernels are made of.

Each of a block's four warps keeps `stacks` stacks of 16 positions, and meets the other side's positions `span` at a
time, while the next tile of them is on its way. In scores (stacks, span / 8, 4), element [s, b, i] of a lane is at row
16 s + lane // 4 + 8 (i // 2), and column 8 b + 2 (lane % 4) + i % 2. So four neighbouring lanes share each row.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import cuda

from minidl.cuda.attention.shared import is_shown
from minidl.cuda.common import (
    INFINITY,
    WARP,
    DeviceArray,
    Real,
    device_function,
)
from minidl.cuda.ptx import (
    mma,
    pack,
)
from minidl.cuda.tiles import PANEL, make_clear, make_copy_tile, make_load_block, my_lane

WARPS = 4
BLOCK = WARPS * WARP

Heads = tuple[int, int, int]  # query heads, how many of them share each key head, and the width of a head


def tile_size(positions: int, size: int) -> int:
    return positions * max(size, PANEL)


@cache
def make_fetch(positions: int, size: int) -> Callable[..., None]:
    copy_tile = make_copy_tile(positions, size, BLOCK)

    @device_function
    def fetch(
        shared: DeviceArray, tile: int, x: DeviceArray, sequence: int, head: int, width: int, first: int, end: int
    ) -> None:
        """Start to copy a tile of one head of x (B, T, heads * width). Zeros pad the head to `size` columns."""
        copy_tile(shared, tile, x, sequence, first, end, head * width, (head + 1) * width)

    return fetch


@device_function
def my_first_row(stacks: int) -> int:
    """The first of this warp's positions among those that the block keeps."""
    return (cuda.threadIdx.x >> 5 & (WARPS - 1)) * 16 * stacks


@cache
def make_dot_rows(size: int, stacks: int, span: int) -> Callable[..., None]:
    load_left, load_right = make_load_block(WARPS * 16 * stacks, True, False), make_load_block(span, False, False)
    clear = make_clear(stacks, span)

    @device_function
    def dot_rows(dots: DeviceArray, shared: DeviceArray, kept: int, passing: int, scale: Real) -> None:
        """dots = scale * each of this warp's rows of the kept tile * each row of the passing tile."""
        clear(dots)
        lefts = cuda.local.array((stacks, 4), np.uint32)
        for depth in range(0, size, 16):
            for s in range(stacks):
                block = load_left(shared, kept, my_first_row(stacks) + 16 * s, depth)
                lefts[s, 0], lefts[s, 1], lefts[s, 2], lefts[s, 3] = block
            for b in range(0, span // 8, 2):
                right = load_right(shared, passing, 8 * b, depth)
                for s in range(stacks):
                    left = lefts[s, 0], lefts[s, 1], lefts[s, 2], lefts[s, 3]
                    mma(dots, (s, b, 0), left, right[:2])
                    mma(dots, (s, b + 1, 0), left, right[2:])
        for s in range(stacks):
            for b in range(span // 8):
                for i in range(4):
                    dots[s, b, i] *= scale

    return dot_rows


@device_function
def as_left(weights: DeviceArray, s: int, b: int) -> tuple[int, ...]:
    """Round two neighbouring blocks of sums to bfloat16, as a left operand for `mma`."""
    top, bottom = pack(weights[s, b, 0], weights[s, b, 1]), pack(weights[s, b, 2], weights[s, b, 3])
    b += 1
    return top, bottom, pack(weights[s, b, 0], weights[s, b, 1]), pack(weights[s, b, 2], weights[s, b, 3])


@cache
def make_add_weighted(size: int, stacks: int, span: int) -> Callable[..., None]:
    load_right = make_load_block(span, False, True)

    @device_function
    def add_weighted(sums: DeviceArray, weights: DeviceArray, shared: DeviceArray, passing: int) -> None:
        """sums += weights @ the passing tile."""
        for depth in range(0, span // 8, 2):
            for b in range(0, size // 8, 2):
                right = load_right(shared, passing, 8 * b, 8 * depth)
                for s in range(stacks):
                    left = as_left(weights, s, depth)
                    mma(sums, (s, b, 0), left, right[:2])
                    mma(sums, (s, b + 1, 0), left, right[2:])

    return add_weighted


@cache
def make_hide_keys(stacks: int, span: int) -> Callable[..., None]:
    @device_function
    def hide_keys(
        scores: DeviceArray, key_mask: DeviceArray, sequence: int, first_key: int, keys: int, last_seen: int
    ) -> None:
        """Set the scores that may not be seen to -inf. The warp's first query sees the keys up to `last_seen`."""
        if key_mask is None and first_key + span <= min(keys, last_seen + 1):
            return  # as in most tiles
        key = first_key + 2 * (my_lane() & 3)
        reach = np.int32(max(min(last_seen + (my_lane() >> 2) - key, span), -span - 16 * stacks))
        for b in range(span // 8):
            for i in range(4):
                shown = is_shown(key_mask, sequence, key + 8 * b + (i & 1), keys)
                for s in range(stacks):
                    seen = shown & (np.int32(8 * b + (i & 1) - 16 * s - 8 * (i >> 1)) <= reach)
                    scores[s, b, i] = scores[s, b, i] if seen else -INFINITY

    return hide_keys
