"""Kernels that visit every parameter.

Most parameters are too small to be worth a launch. So a launch takes a tuple of arrays, and each block works out which
of them its chunk lies in.
"""

import math
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from numba import cuda

from minidl.cuda.common import ONE, THREADS, ZERO, DeviceArray, Real, device_function, scratch
from minidl.cuda.ptx import load, store
from minidl.cuda.reduce import reduce_sum
from minidl.cuda.rows import group_sum
from minidl.kernels.sizes import ceil_div
from minidl.runtime.array import Array

ARRAYS = 16  # in a launch. AdamW's four tuples of 16 nearly fill the 4 KB that a kernel's arguments may take
PER_THREAD = 8
CHUNK = THREADS * PER_THREAD  # the elements that a block takes

Several = tuple[DeviceArray, ...]


def batches(arrays: list[Array]) -> Iterator[tuple[int, tuple[int, ...]]]:
    """For each launch, yield the number of its first array, and the block at which each of its arrays ends."""
    for first in range(0, len(arrays), ARRAYS):
        blocks = [ceil_div(array.size, CHUNK) for array in arrays[first : first + ARRAYS]]
        if any(blocks):
            yield first, tuple(accumulate(blocks + [0] * (ARRAYS - len(blocks))))


def several(arrays: list[Array], first: int) -> tuple[Array, ...]:
    """A tuple of another length would be compiled anew, so the last is filled up with arrays that get no blocks."""
    return tuple(arrays[min(first + i, len(arrays) - 1)] for i in range(ARRAYS))


@device_function
def my_chunk(ends: tuple[int, ...]) -> tuple[int, int]:
    """Which array this block works on, and this thread's first element in it."""
    which, first_block = 0, 0
    for end in ends:
        if end <= cuda.blockIdx.x:
            which, first_block = which + 1, end
    return which, (cuda.blockIdx.x - first_block) * CHUNK + cuda.threadIdx.x


@device_function
def load_chunk(values: DeviceArray, array: DeviceArray, start: int) -> None:
    """All the loads come first, so that they wait for the memory together."""
    for step in range(PER_THREAD):
        i = start + step * THREADS
        values[step] = load(array, i) if i < len(array) else ZERO


@device_function
def store_chunk(array: DeviceArray, start: int, values: DeviceArray, scale: Real) -> None:
    for step in range(PER_THREAD):
        i = start + step * THREADS
        if i < len(array):
            store(array, i, values[step] * scale)


@cuda.jit
def squares_kernel(sums: DeviceArray, done: int, ends: tuple[int, ...], arrays: Several) -> None:
    which, start = my_chunk(ends)
    values, total = cuda.local.array(PER_THREAD, np.float32), ZERO
    load_chunk(values, arrays[which], start)
    for step in range(PER_THREAD):
        total += values[step] * values[step]
    total = group_sum(total)
    if cuda.threadIdx.x == 0:
        sums[done + cuda.blockIdx.x] = total


def squared_norm(out: Array, arrays: list[Array]) -> None:
    sums = scratch(out, sum(ceil_div(array.size, CHUNK) for array in arrays))
    done = 0
    for first, ends in batches(arrays):
        out.device.launch(squares_kernel, ends[-1], THREADS, sums, done, ends, several(arrays, first))
        done += ends[-1]
    reduce_sum(out, sums.reshape(1, sums.size, 1))


@cuda.jit
def scale_kernel(arrays: Several, factor: DeviceArray, ends: tuple[int, ...]) -> None:
    scale = factor[0]
    if scale == ONE:  # most steps clip nothing, and then no gradient needs to be read or written
        return
    which, start = my_chunk(ends)
    array = arrays[which]
    values = cuda.local.array(PER_THREAD, np.float32)
    load_chunk(values, array, start)
    store_chunk(array, start, values, scale)


def scale_all(arrays: list[Array], factor: Array) -> None:
    for first, ends in batches(arrays):
        factor.device.launch(scale_kernel, ends[-1], THREADS, several(arrays, first), factor, ends)


@cuda.jit
def convert_kernel(outs: Several, arrays: Several, ends: tuple[int, ...]) -> None:
    which, start = my_chunk(ends)
    values = cuda.local.array(PER_THREAD, np.float32)
    load_chunk(values, arrays[which], start)
    store_chunk(outs[which], start, values, ONE)


def convert_all(outs: list[Array], arrays: list[Array]) -> None:
    for first, ends in batches(arrays):
        outs[0].device.launch(convert_kernel, ends[-1], THREADS, several(outs, first), several(arrays, first), ends)


@cuda.jit
def adamw_kernel(
    weights: Several, means: Several, squares: Several, grads: Several,
    settings: DeviceArray, grad_scale: DeviceArray, clipping: DeviceArray, first: int, ends: tuple[int, ...],
) -> None:  # fmt: skip
    """`clipping` is None, or the factor of a `scale_all` that capture has fused with this."""
    scale, factor = grad_scale[0], ONE if clipping is None else clipping[0]
    which, start = my_chunk(ends)
    value, grad = cuda.local.array(PER_THREAD, np.float32), cuda.local.array(PER_THREAD, np.float32)
    mean, square = cuda.local.array(PER_THREAD, np.float32), cuda.local.array(PER_THREAD, np.float32)
    load_chunk(value, weights[which], start)
    load_chunk(grad, grads[which], start)
    load_chunk(mean, means[which], start)
    load_chunk(square, squares[which], start)
    if factor != ONE:
        store_chunk(grads[which], start, grad, factor)
    if math.isnan(scale):
        return
    row = first + which
    decay, mean_rate, square_rate = settings[row, 0], settings[row, 1], settings[row, 2]
    step_size, correction, eps = settings[row, 3], settings[row, 4], settings[row, 5]
    for i in range(PER_THREAD):
        scaled = grad[i] * factor * scale
        mean[i] += mean_rate * (scaled - mean[i])
        square[i] += square_rate * (scaled * scaled - square[i])
        value[i] = value[i] * decay - step_size * mean[i] / (math.sqrt(square[i]) * correction + eps)
    store_chunk(means[which], start, mean, ONE)
    store_chunk(squares[which], start, square, ONE)
    store_chunk(weights[which], start, value, ONE)


def clip_and_adamw(
    weights: list[Array], means: list[Array], squares: list[Array], grads: list[Array],
    settings: Array, grad_scale: Array, factor: Array | None = None,
) -> None:  # fmt: skip
    for first, ends in batches(weights):
        tuples = [several(arrays, first) for arrays in (weights, means, squares, grads)]
        settings.device.launch(adamw_kernel, ends[-1], THREADS, *tuples, settings, grad_scale, factor, first, ends)


adamw = clip_and_adamw  # with no factor
