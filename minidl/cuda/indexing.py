"""Kernels that move elements from place to place."""

import math
from functools import cache

from numba import cuda

from minidl.cuda.common import (
    THREADS,
    DeviceArray,
    Kernel,
    blocks_for,
    device_function,
    divide,
    number_type,
    scratch,
    vector_length,
)
from minidl.cuda.ptx import load_vector, store_vector
from minidl.cuda.rows import launch_per_row, my_columns, my_row
from minidl.cuda.sort import first_at_least, sort
from minidl.runtime.array import Array
from minidl.runtime.dtypes import INT64, WIDE

Steps = tuple[int, ...]


@cache
def make_copy_strided(vector: int) -> Kernel:
    @cuda.jit
    def copy_strided_kernel(
        out: DeviceArray, x: DeviceArray, shape: Steps, out_at: int, out_strides: Steps, x_at: int, x_strides: Steps
    ) -> None:
        rest = cuda.grid(1) * vector
        for axis in range(len(shape) - 1, 0, -1):
            rest, index = divide(rest, shape[axis])
            out_at += index * out_strides[axis]
            x_at += index * x_strides[axis]
        if rest < shape[0]:
            store_vector(
                out, out_at + rest * out_strides[0], load_vector(x, x_at + rest * x_strides[0], vector), vector
            )

    return copy_strided_kernel


def copy_strided(
    out: Array, x: Array, shape: Steps, out_start: int, out_strides: Steps, x_start: int, x_strides: Steps
) -> None:
    vector = 1
    if out_strides[-1] == x_strides[-1] == 1:  # the windows are made of runs, and every run must start on a vector
        vector = vector_length(math.gcd(shape[-1], out_start, x_start, *out_strides[:-1], *x_strides[:-1]), x)
    args = out, x, shape, out_start, out_strides, x_start, x_strides
    out.device.launch(make_copy_strided(vector), blocks_for(math.prod(shape) // vector), THREADS, *args)


@cache
def make_take_rows(dtype: type, vector: int) -> Kernel:
    zeros = (dtype(0),) * vector

    @cuda.jit
    def take_rows_kernel(out: DeviceArray, table: DeviceArray, ids: DeviceArray) -> None:
        row, (rows, width) = my_row(), out.shape
        if row >= rows:
            return
        source = ids[row]
        for column in my_columns(width, vector):
            values = load_vector(table, (source, column), vector) if 0 <= source < len(table) else zeros
            store_vector(out, (row, column), values, vector)

    return take_rows_kernel


def take_rows(out: Array, table: Array, ids: Array) -> None:
    rows, width = out.shape
    vector = vector_length(width, out)
    launch_per_row(make_take_rows(number_type(out), vector), rows, width // vector, out, table, ids)


@cuda.jit
def find_runs_kernel(starts: DeviceArray, sorted_ids: DeviceArray) -> None:
    i = cuda.grid(1)
    if i < len(starts):
        starts[i] = first_at_least(sorted_ids, i)


@cache
def make_add_rows(dtype: type, vector: int) -> tuple[Kernel, Kernel]:
    @device_function
    def add_run(totals: DeviceArray, rows: DeviceArray, order: DeviceArray, run: range, column: int) -> None:
        for i in run:
            values = load_vector(rows, (i if order is None else order[i], column), vector)
            for j in range(vector):
                totals[j] += values[j]

    @cuda.jit
    def add_bundles_kernel(
        bundles: DeviceArray, rows: DeviceArray, ids: DeviceArray, order: DeviceArray, size: int
    ) -> None:
        bundle, column = divide(cuda.grid(1) * vector, rows.shape[1])
        start = bundle * size
        if bundle >= len(bundles) or ids[start] != ids[start + size - 1]:
            return
        totals = cuda.local.array(vector, dtype)
        for j in range(vector):
            totals[j] = 0
        add_run(totals, rows, order, range(start, start + size), column)
        store_vector(bundles, (bundle, column), totals, vector)

    @cuda.jit
    def add_rows_kernel(
        table: DeviceArray, bundles: DeviceArray, rows: DeviceArray, starts: DeviceArray, order: DeviceArray, size: int
    ) -> None:
        row, column = divide(cuda.grid(1) * vector, table.shape[1])
        if row >= len(table):
            return
        start, end = starts[row], starts[row + 1]
        # The run is some single rows, then the bundles from `first` up to `last`, then some more single rows.
        first, last = divide(start + size - 1, size)[0], divide(end, size)[0]
        head_end = min(first * size, end)
        totals = cuda.local.array(vector, dtype)
        for j in range(vector):
            totals[j] = 0
        add_run(totals, rows, order, range(start, head_end), column)
        add_run(totals, bundles, None, range(first, last), column)
        add_run(totals, rows, order, range(max(last * size, head_end), end), column)
        store_vector(table, (row, column), totals, vector)

    return add_bundles_kernel, add_rows_kernel


def add_rows(table: Array, rows: Array, ids: Array) -> None:
    """Sort the ids, so that each row of the table has one run of rows to add up.

    A thread finds one vector of the table. A common token's run would keep its threads busy long after the rest had
    finished. So the sorted rows are cut into bundles, and every bundle that has a single id is added up beforehand.
    """
    count, width = rows.shape
    sorted_ids, order = scratch(table, count, dtype=INT64), scratch(table, count, dtype=INT64)
    sort(sorted_ids, order, ids, -1, table.shape[0])  # ids outside the table go to either end
    size = max(8, math.isqrt(count) // 8)
    bundles = scratch(table, count // size, width, dtype=WIDE[table.dtype])
    vector = vector_length(width, bundles)
    bundles_kernel, rows_kernel = make_add_rows(number_type(table), vector)
    starts, launch = scratch(table, table.shape[0] + 1, dtype=INT64), table.device.launch
    launch(find_runs_kernel, blocks_for(starts.size), THREADS, starts, sorted_ids)
    launch(bundles_kernel, blocks_for(bundles.size // vector), THREADS, bundles, rows, sorted_ids, order, size)
    launch(rows_kernel, blocks_for(table.size // vector), THREADS, table, bundles, rows, starts, order, size)


@cuda.jit
def flag_bad_indices_kernel(flag: DeviceArray, ids: DeviceArray, limit: int, allowed: int) -> None:
    i = cuda.grid(1)
    if i < len(ids) and not 0 <= ids[i] < limit and ids[i] != allowed:
        cuda.atomic.exch(flag, 0, 1)  # several threads may get here at once


def flag_bad_indices(flag: Array, ids: Array, limit: int, allowed: int) -> None:
    flag.device.launch(flag_bad_indices_kernel, blocks_for(ids.size), THREADS, flag, ids, limit, allowed)
