"""Choosing experts, sorting the routes, and mixing the experts' answers."""

import numpy as np
from numba import prange
from numpy import ndarray

from minidl.cpu.jit import kernel
from minidl.cpu.rows import dot
from minidl.cpu.scalar import beats


@kernel
def top_k(values: ndarray, indices: ndarray, x: ndarray) -> None:
    """An insertion sort that keeps k: a later element passes only those that it beats, so ties keep their order."""
    k = values.shape[1]
    for i in prange(len(x)):
        for j in range(x.shape[1]):
            place = min(j, k)
            while place > 0 and beats(x[i, j], values[i, place - 1]):
                if place < k:
                    values[i, place], indices[i, place] = values[i, place - 1], indices[i, place - 1]
                place -= 1
            if place < k:
                values[i, place], indices[i, place] = x[i, j], j


@kernel
def top_k_backward(dx: ndarray, dvalues: ndarray, indices: ndarray) -> None:
    for i in prange(len(dx)):
        dx[i] = 0
        for j in range(indices.shape[1]):
            if 0 <= indices[i, j] < dx.shape[1]:
                dx[i, indices[i, j]] = dvalues[i, j]


@kernel
def count_routes(load: ndarray, choices: ndarray) -> None:
    load[:] = 0
    for expert in choices:
        if 0 <= expert < len(load):
            load[expert] += 1


@kernel
def sort_routes(starts: ndarray, slots: ndarray, tokens: ndarray, experts: ndarray, choices: ndarray) -> None:
    """A counting sort, on one thread: there are few routes, and their order matters."""
    last = len(starts) - 2
    starts[:] = 0
    for token in range(len(choices)):  # count
        for j in range(choices.shape[1]):
            starts[min(max(choices[token, j], 0), last)] += 1
    for expert in range(1, len(starts)):  # prefix-sum, which gives where each run ends
        starts[expert] += starts[expert - 1]
    for token in range(len(choices) - 1, -1, -1):  # fill each run from its end, which leaves where it starts
        for j in range(choices.shape[1] - 1, -1, -1):
            expert = min(max(choices[token, j], 0), last)
            starts[expert] -= 1
            row = starts[expert]
            slots[token, j], tokens[row], experts[row] = row, token, expert


def combine(out: ndarray, rows: ndarray, weights: ndarray | None, slots: ndarray) -> None:
    weighted_sums(out, rows, np.ones(slots.shape, out.dtype) if weights is None else weights, slots)


@kernel
def weighted_sums(out: ndarray, rows: ndarray, weights: ndarray, slots: ndarray) -> None:
    for token in prange(len(out)):
        out[token] = 0
        for j in range(slots.shape[1]):
            row, weight = slots[token, j], weights[token, j]
            if 0 <= row < len(rows):
                for d in range(out.shape[1]):
                    out[token, d] += weight * rows[row, d]


@kernel
def combine_backward(
    drows: ndarray, dweights: ndarray, dout: ndarray, rows: ndarray, weights: ndarray, slots: ndarray
) -> None:
    for token in prange(len(dout)):
        for j in range(slots.shape[1]):
            row, weight = slots[token, j], weights[token, j]
            if 0 <= row < len(rows):
                dweights[token, j] = dot(dout[token], rows[row])
                for d in range(dout.shape[1]):
                    drows[row, d] = weight * dout[token, d]
