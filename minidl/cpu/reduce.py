"""Reductions over the middle axis of (outer, n, inner)."""

import numpy as np
from numba import prange
from numpy import ndarray

from minidl.cpu.jit import kernel
from minidl.cpu.scalar import beats
from minidl.cpu.scratch import scratch

COLUMNS = 256  # that a thread sums side by side


def reduce_sum(out: ndarray, x: ndarray) -> None:
    # A float32 total stops growing once it is 16 million times the next term. A float64 one has digits to spare.
    totals = scratch(out.shape, np.float64 if x.dtype.kind == "f" else np.int64)
    totals.fill(0)
    add_along(totals, x)
    with np.errstate(over="ignore"):
        out[:] = totals


@kernel
def add_along(totals: ndarray, x: ndarray) -> None:
    outer, n, inner = x.shape
    bands = -(-inner // COLUMNS)
    for task in prange(outer * bands):
        block, first = task // bands, task % bands * COLUMNS
        band = totals[block, first : first + COLUMNS]
        if inner == 1:  # the terms are neighbours: use vectors along them
            total = band[0]
            for i in range(n):
                total += x[block, i, 0]
            band[0] = total
        else:  # the sums are neighbours: use vectors across them
            for i in range(n):
                terms = x[block, i, first:]
                for j in range(len(band)):
                    band[j] += terms[j]


@kernel
def reduce_argmax(out: ndarray, x: ndarray) -> None:
    outer, n, inner = x.shape
    for task in prange(outer * inner):
        line = x[task // inner, :, task % inner]
        best, greatest = 0, line[0]
        for i in range(n):
            if beats(line[i], greatest):
                best, greatest = i, line[i]
        out[task // inner, task % inner] = best


def reduce_max(out: ndarray, x: ndarray) -> None:
    where = scratch(out.shape, np.int64)
    reduce_argmax(where, x)
    out[:] = np.take_along_axis(x, where[:, None], axis=1)[:, 0]
