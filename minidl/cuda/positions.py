"""Rotary position embedding (RoPE), and the key and value cache (KV cache)."""

from functools import cache

import numpy as np
from numba import cuda

from minidl.cuda.common import ONE, DeviceArray, Kernel, Real, device_function, divide, vector_length
from minidl.cuda.ptx import load_vector, store_vector
from minidl.cuda.rows import launch_per_row, my_columns, my_row
from minidl.runtime.array import Array


@device_function
def position_of(token: int, past: DeviceArray, positions: int) -> int:
    """Which of the tables' positions belongs to this token of a sequence."""
    position = token if past is None else token + past[0]
    return min(max(position, 0), positions - 1)


@cache
def make_rope(vector: int) -> Kernel:
    @cuda.jit
    def rope_kernel(
        out: DeviceArray, x: DeviceArray, cos: DeviceArray, sin: DeviceArray, past: DeviceArray,
        length: int, heads: int, direction: Real,
    ) -> None:  # fmt: skip
        """x is (B * T * H, D): a row is one head of one token."""
        row, half = my_row(), cos.shape[1]
        if row >= len(x):
            return
        position = position_of(divide(divide(row, heads)[0], length)[1], past, len(cos))
        new_firsts, new_seconds = cuda.local.array(vector, np.float32), cuda.local.array(vector, np.float32)
        for column in my_columns(half, vector):
            firsts, seconds = load_vector(x, (row, column), vector), load_vector(x, (row, half + column), vector)
            cosines, sines = load_vector(cos, (position, column), vector), load_vector(sin, (position, column), vector)
            for i in range(vector):
                new_firsts[i] = firsts[i] * cosines[i] - seconds[i] * (direction * sines[i])
                new_seconds[i] = seconds[i] * cosines[i] + firsts[i] * (direction * sines[i])
            store_vector(out, (row, column), new_firsts, vector)
            store_vector(out, (row, half + column), new_seconds, vector)

    return rope_kernel


def rope(out: Array, x: Array, cos: Array, sin: Array, past: Array | None, backwards: bool) -> None:
    batch, length, heads, size = x.shape
    rows, vector = batch * length * heads, vector_length(size // 2, out, x)
    args = out.reshape(rows, size), x.reshape(rows, size), cos, sin, past, length, heads, -ONE if backwards else ONE
    launch_per_row(make_rope(vector), rows, size // 2 // vector, *args)


@cache
def make_write_cache(vector: int) -> Kernel:
    @cuda.jit
    def write_cache_kernel(cache: DeviceArray, x: DeviceArray, past: DeviceArray) -> None:
        batch, length, width = x.shape
        sequence, token = divide(my_row(), length)
        position = past[0] + token
        if sequence < batch and 0 <= position < cache.shape[1]:
            for column in my_columns(width, vector):
                values = load_vector(x, (sequence, token, column), vector)
                store_vector(cache, (sequence, position, column), values, vector)

    return write_cache_kernel


def write_cache(cache: Array, x: Array, past: Array) -> None:
    batch, length, width = x.shape
    if length:
        vector = vector_length(width, x)
        launch_per_row(make_write_cache(vector), batch * length, width // vector, cache, x, past)
