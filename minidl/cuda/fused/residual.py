"""A residual connection and the RMSNorm beside it, in one pass over the residual stream."""

from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from minidl.cuda.common import ONE, ZERO, DeviceArray, Kernel, Real, device_function, make_rounded
from minidl.cuda.fused.norms import launch_backward, make_backward, make_inverse_rms
from minidl.cuda.fused.shares import Access, Share, make_load_share, make_store_share, plan_share
from minidl.cuda.ptx import load
from minidl.cuda.rows import MAX_GROUP_SIZE, launch_per_row, my_row
from minidl.runtime.array import Array

Terms = tuple[Any, ...]  # x, y, and then None and None, or the weights and slots by which `combine` mixes y's rows


@cache
def make_read_sum(share: Share, dtype: np.dtype, y_dtype: np.dtype) -> Access:
    size, load_share = share.size, make_load_share(share)
    rounded, rounded_as_y = make_rounded(dtype), make_rounded(y_dtype)

    @device_function
    def read_term(values: DeviceArray, y: Any, mix: Any, slots: Any, row: int, width: int) -> None:
        if slots is None:
            load_share(values, y, row, width)
            return
        ys = cuda.local.array(size, np.float32)
        for i in range(size):
            values[i] = ZERO
        for choice in range(slots.shape[1]):
            slot, weight = load(slots, (row, choice)), ONE if mix is None else load(mix, (row, choice))
            if 0 <= slot < len(y):
                load_share(ys, y, slot, width)
                for i in range(size):
                    values[i] += weight * ys[i]
        for i in range(size):
            values[i] = rounded_as_y(values[i])

    @device_function
    def read_sum(values: DeviceArray, terms: Terms, row: int, width: int) -> None:
        xs = cuda.local.array(size, np.float32)
        load_share(xs, terms[0], row, width)
        read_term(values, terms[1], terms[2], terms[3], row, width)
        for i in range(size):
            values[i] = rounded(xs[i] + values[i])

    return read_sum


@cache
def make_add_and_norm(share: Share, dtype: np.dtype, y_dtype: np.dtype) -> Kernel:
    size, load_share, store_share = share.size, make_load_share(share), make_store_share(share)
    read_sum, inverse_rms = make_read_sum(share, dtype, y_dtype), make_inverse_rms(size)

    @cuda.jit(launch_bounds=MAX_GROUP_SIZE)
    def add_and_norm_kernel(total: DeviceArray, out: DeviceArray, terms: Terms, weight: DeviceArray, eps: Real) -> None:
        row, (rows, width) = my_row(), total.shape
        if row >= rows:
            return
        values, weights = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        read_sum(values, terms, row, width)
        store_share(total, row, values)
        load_share(weights, weight, 0, width)
        scale = inverse_rms(values, width, eps)
        for i in range(size):
            values[i] = values[i] * scale * weights[i] + ZERO  # the plain kernel's bias, which makes -0.0 into 0.0
        store_share(out, row, values)

    return add_and_norm_kernel


def add_and_norm(
    total: Array, out: Array, x: Array, y: Array, mix: Array | None, slots: Array | None, weight: Array, eps: float
) -> None:
    rows, width = total.shape
    share = plan_share(rows, width, out, total)
    kernel = make_add_and_norm(share, total.dtype, y.dtype)
    args = total, out, (x, y, mix, slots), weight.reshape(1, width), np.float32(eps)
    launch_per_row(kernel, rows, width // share.vector, *args)


@cache
def make_write_totals(share: Share, dtype: np.dtype) -> Access:
    size, load_share, store_share = share.size, make_load_share(share), make_store_share(share)
    rounded = make_rounded(dtype)

    @device_function
    def add_and_store(total: Any, copy: Any, residual: Any, row: int, values: DeviceArray) -> None:
        if residual is not None:
            others = cuda.local.array(size, np.float32)
            load_share(others, residual, row, total.shape[1])
            for i in range(size):
                values[i] = rounded(values[i]) + others[i]
        store_share(total, row, values)
        if copy is not None:
            for i in range(size):
                values[i] = rounded(values[i])
            store_share(copy, row, values)

    @device_function
    def write_totals(target: tuple[Any, ...], row: int, values: DeviceArray) -> None:
        add_and_store(target[0], target[1], target[2], row, values)

    return write_totals


@cache
def make_norm_backward_and_add(share: Share, dtype: np.dtype, sum_dtypes: tuple[np.dtype, np.dtype] | None) -> Kernel:
    load_share = make_load_share(share)
    read_dy = load_share if sum_dtypes is None else make_read_sum(share, *sum_dtypes)
    return make_backward(share, read_dy, load_share, make_write_totals(share, dtype))


def norm_backward_and_add(
    totals: list[Array], dweight: Array, dy: Array, more: Array | None, slots: Array | None,
    residual: Array | None, x: Array, weight: Array, eps: float,
) -> None:  # fmt: skip
    rows, width = x.shape
    share = plan_share(rows, width, dy, x)
    kernel = make_norm_backward_and_add(share, x.dtype, None if more is None else (dy.dtype, more.dtype))
    target = totals[0], totals[1] if len(totals) > 1 else None, residual
    source = dy if more is None else (dy, more, None, slots)
    launch_backward(kernel, share, rows, dweight, target, source, x, weight, eps)
