"""Matrix products. Read tile.py, then packed.py, then threads.py: each wraps the one before it in one more idea."""

import numpy as np
from numba import get_num_threads
from numpy import ndarray

from minidl.cpu.matmul import few_rows, threads
from minidl.cpu.matmul.packed import DEPTH, PANELS
from minidl.cpu.scratch import scratch
from minidl.cpu.vector import VECTOR_BYTES

FEW_ROWS = 8  # for each matrix of weights


def plan(out: ndarray, m: int) -> tuple[ndarray, int]:
    """A space for each thread to pack into, and the number of ways to cut the rows."""
    count = get_num_threads()
    spaces = scratch((count, PANELS + 1, DEPTH, VECTOR_BYTES // out.itemsize), out.dtype)
    return spaces, threads.rows_of_threads(count, m, out.shape[-1])


def matmul(out: ndarray, a: ndarray, b: ndarray, transpose_a: bool, transpose_b: bool) -> None:
    batch, m, _ = out.shape
    if batch == 1 and m <= FEW_ROWS and transpose_b and not transpose_a:
        few_rows.dot_rows(out[0], a[0], b, np.array([0, m], np.int64))
    else:
        threads.batched(out, a, b, transpose_a, transpose_b, *plan(out, batch * m))


def grouped_matmul(out: ndarray, rows: ndarray, weights: ndarray, starts: ndarray, transpose: bool) -> None:
    if len(rows) <= FEW_ROWS * len(weights) and transpose:
        few_rows.dot_rows(out, rows, weights, starts)
    else:
        threads.grouped(out, rows, weights, starts, transpose, *plan(out, len(out) // len(weights)))


def grouped_outer(out: ndarray, a: ndarray, b: ndarray, starts: ndarray) -> None:
    threads.outer(out, a, b, starts, *plan(out, out.shape[1]))
