"""Choosing experts, and carrying tokens to them and back."""

from functools import cache

import numpy as np
from numba import cuda

from minidl.cuda.common import (
    INFINITY,
    ONE,
    THREADS,
    ZERO,
    DeviceArray,
    Kernel,
    beats,
    blocks_for,
    device_function,
    divide,
    scratch,
    vector_length,
)
from minidl.cuda.ptx import load, load_vector, store, store_vector
from minidl.cuda.reduce import outranks
from minidl.cuda.rows import group_count, group_first, group_max, group_sum, launch_per_row, my_columns, my_row
from minidl.cuda.sort import first_at_least, sort
from minidl.runtime.array import Array
from minidl.runtime.dtypes import INT64


@device_function
def top_k_of_row(values: DeviceArray, indices: DeviceArray, x: DeviceArray, row: int) -> None:
    """Each round finds the best of what ranks below the last round's winner, so nothing has to be crossed out."""
    winner, winner_column, width = ZERO, -1, x.shape[1]
    for rank in range(values.shape[1]):
        best, best_column = -INFINITY, -1
        for column in my_columns(width, 1):
            value = load(x, (row, column))
            eligible = rank == 0 or outranks(winner, winner_column, value, column)
            if eligible and outranks(value, column, best, best_column):
                best, best_column = value, column
        winner = group_max(best)
        tied = best_column >= 0 and not beats(winner, best)
        winner_column = group_first(best_column if tied else width)
        if best_column == winner_column:
            store(values, (row, rank), best)
            indices[row, rank] = best_column


@cuda.jit
def top_k_kernel(values: DeviceArray, indices: DeviceArray, x: DeviceArray) -> None:
    if my_row() < len(x):
        top_k_of_row(values, indices, x, my_row())


def top_k(values: Array, indices: Array, x: Array) -> None:
    launch_per_row(top_k_kernel, x.shape[0], x.shape[1], values, indices, x)


@cuda.jit
def top_k_backward_kernel(dx: DeviceArray, dvalues: DeviceArray, indices: DeviceArray) -> None:
    row, column = divide(cuda.grid(1), dx.shape[1])
    if row >= len(dx):
        return
    gradient = ZERO
    for rank in range(indices.shape[1]):
        if indices[row, rank] == column:
            gradient = load(dvalues, (row, rank))
    store(dx, (row, column), gradient)


def top_k_backward(dx: Array, dvalues: Array, indices: Array) -> None:
    dx.device.launch(top_k_backward_kernel, blocks_for(dx.size), THREADS, dx, dvalues, indices)


@cuda.jit
def count_routes_kernel(counts: DeviceArray, choices: DeviceArray) -> None:
    expert = my_row()
    if expert >= len(counts):
        return
    count = 0
    for route in my_columns(len(choices), 1):
        count += 1 if load(choices, route) == expert else 0
    count = group_count(count)
    if cuda.threadIdx.x == 0:
        counts[expert] = count


def count_routes(load: Array, choices: Array) -> None:
    launch_per_row(count_routes_kernel, load.size, choices.size, load, choices)


@cuda.jit
def describe_routes_kernel(
    starts: DeviceArray, slots: DeviceArray, tokens: DeviceArray, experts: DeviceArray, order: DeviceArray
) -> None:
    i = cuda.grid(1)
    if i < len(starts):
        starts[i] = first_at_least(experts, i)
    if i < len(order):
        token, choice = divide(order[i], slots.shape[1])
        tokens[i] = token
        slots[token, choice] = i


def sort_routes(starts: Array, slots: Array, tokens: Array, experts: Array, choices: Array) -> None:
    order = scratch(starts, choices.size, dtype=INT64)
    sort(experts, order, choices.reshape(choices.size), 0, starts.size - 2)
    grid = blocks_for(max(starts.size, order.size))
    starts.device.launch(describe_routes_kernel, grid, THREADS, starts, slots, tokens, experts, order)


@cache
def make_combine(vector: int) -> Kernel:
    @cuda.jit
    def combine_kernel(out: DeviceArray, rows: DeviceArray, weights: DeviceArray, slots: DeviceArray) -> None:
        token, (tokens, width) = my_row(), out.shape
        if token >= tokens:
            return
        totals = cuda.local.array(vector, np.float32)
        for column in my_columns(width, vector):
            for i in range(vector):
                totals[i] = ZERO
            for choice in range(slots.shape[1]):
                slot = load(slots, (token, choice))
                if 0 <= slot < len(rows):
                    weight = ONE if weights is None else load(weights, (token, choice))
                    values = load_vector(rows, (slot, column), vector)
                    for i in range(vector):
                        totals[i] += weight * values[i]
            store_vector(out, (token, column), totals, vector)

    return combine_kernel


def combine(out: Array, rows: Array, weights: Array | None, slots: Array) -> None:
    tokens, width = out.shape
    vector = vector_length(width, rows)
    launch_per_row(make_combine(vector), tokens, width // vector, out, rows, weights, slots)


@cache
def make_combine_backward(vector: int) -> Kernel:
    @cuda.jit
    def combine_backward_kernel(
        drows: DeviceArray, dweights: DeviceArray,
        dout: DeviceArray, rows: DeviceArray, weights: DeviceArray, slots: DeviceArray,
    ) -> None:  # fmt: skip
        token, choice = divide(my_row(), slots.shape[1])
        if token >= len(slots):
            return
        slot, weight = slots[token, choice], load(weights, (token, choice))
        width = rows.shape[1] if 0 <= slot < len(rows) else 0
        results = cuda.local.array(vector, np.float32)
        dweight = ZERO
        for column in my_columns(width, vector):
            douts, values = load_vector(dout, (token, column), vector), load_vector(rows, (slot, column), vector)
            for i in range(vector):
                results[i] = weight * douts[i]
                dweight += values[i] * douts[i]
            store_vector(drows, (slot, column), results, vector)
        dweight = group_sum(dweight)
        if cuda.threadIdx.x == 0:
            store(dweights, (token, choice), dweight)

    return combine_backward_kernel


def combine_backward(drows: Array, dweights: Array, dout: Array, rows: Array, weights: Array, slots: Array) -> None:
    width = rows.shape[1]
    vector = vector_length(width, drows, rows)
    args = drows, dweights, dout, rows, weights, slots
    launch_per_row(make_combine_backward(vector), slots.size, width // vector, *args)
