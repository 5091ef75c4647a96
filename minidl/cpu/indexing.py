"""Moving elements and rows."""

import numpy as np
from numba import get_num_threads, prange
from numpy import ndarray

from minidl.cpu.jit import kernel, share

Steps = tuple[int, ...]


def copy_strided(
    out: ndarray, x: ndarray, shape: Steps, out_start: int, out_strides: Steps, x_start: int, x_strides: Steps
) -> None:
    # As an array, and not as tuples, so that one compilation serves every number of axes.
    copy_lines(out, x, np.array([shape, out_strides, x_strides], np.int64), out_start, x_start)


@kernel
def copy_lines(out: ndarray, x: ndarray, axes: ndarray, out_start: int, x_start: int) -> None:
    """Work out where each line along the last axis begins, which takes divisions, and then only step along it."""
    last = axes.shape[1] - 1
    length, out_step, x_step = axes[0, last], axes[1, last], axes[2, last]
    lines = 1
    for axis in range(last):
        lines *= axes[0, axis]
    for line in prange(lines):
        rest, to, source = np.int64(line), out_start, x_start
        for axis in range(last - 1, -1, -1):
            index = rest % axes[0, axis]
            rest, to, source = rest // axes[0, axis], to + index * axes[1, axis], source + index * axes[2, axis]
        if out_step == 1 and x_step == 1:  # the usual case, written so that it becomes vectors
            out_line, x_line = out[to:], x[source:]
            for j in range(length):
                out_line[j] = x_line[j]
        else:
            for j in range(length):
                out[to + j * out_step] = x[source + j * x_step]


@kernel
def take_rows(out: ndarray, table: ndarray, ids: ndarray) -> None:
    for i in prange(len(out)):
        row = ids[i]
        if 0 <= row < len(table):
            for j in range(out.shape[1]):
                out[i, j] = table[row, j]
        else:
            for j in range(out.shape[1]):
                out[i, j] = 0


def add_rows(table: ndarray, rows: ndarray, ids: ndarray) -> None:
    add_own_rows(table, rows, ids, get_num_threads())


@kernel
def add_own_rows(table: ndarray, rows: ndarray, ids: ndarray, parts: int) -> None:
    """Each thread owns a part of the table and reads all the ids, so that no two add to one row."""
    for part in prange(parts):
        first, end = share(len(table), parts, part)
        table[first:end] = 0
        for i in range(len(ids)):
            row = ids[i]
            if first <= row < end:
                for j in range(table.shape[1]):
                    table[row, j] += rows[i, j]


@kernel
def flag_bad_indices(flag: ndarray, ids: ndarray, limit: int, allowed: int) -> None:
    for index in ids:
        if not 0 <= index < limit and index != allowed:
            flag[0] = 1
