"""Matrix products, as a ladder. Each rung adds one idea, and each serves the plain product and both grouped ones.

plain          three loops, as in the definition
loop_order     the innermost loop runs along memory
threads        each core takes a rectangle of the result
register_tile  a tile of the result stays in vector registers
packing        blocks of the operands are copied into the order in which the tile reads them
few_rows       off the ladder: with a few rows there is nothing to reuse, and the memory sets the pace
"""

import numpy as np
from numba import get_num_threads
from numpy import ndarray

from minidl.cpu.matmul import few_rows, loop_order, packing, plain, register_tile
from minidl.cpu.matmul.threads import Kernels, on_threads, rows_of_threads
from minidl.cpu.scratch import scratch

# Each rung's product for one thread, and whether there are several threads.
RUNGS = {
    "plain": (plain.product, False),
    "loop_order": (loop_order.product, False),
    "threads": (loop_order.product, True),
    "register_tile": (register_tile.product, True),
    "packing": (packing.product, True),
}
FEW_ROWS = 8  # for each matrix of weights
SMALL = 1 << 15  # multiply-adds. So few take microseconds on any rung, and the lower ones compile sooner


def choose(work: int) -> str:
    """A test or a benchmark forces another rung by replacing this function."""
    return "loop_order" if work <= SMALL else "packing"


def plan(out: ndarray, m: int, work: int) -> tuple[Kernels, ndarray, int]:
    """The kernels, a space for each thread to pack into, and the number of ways to cut the m rows."""
    product, threaded = RUNGS[choose(work)]
    count = get_num_threads() if threaded else 1
    spaces = scratch((count, *packing.space_shape(out.itemsize)), out.dtype)
    return on_threads(product), spaces, rows_of_threads(count, m, out.shape[-1])


def matmul(out: ndarray, a: ndarray, b: ndarray, transpose_a: bool, transpose_b: bool) -> None:
    batch, m, n = out.shape
    if batch == 1 and m <= FEW_ROWS and transpose_b and not transpose_a:
        return few_rows.dot_rows(out[0], a[0], b, np.array([0, m], np.int64))
    kernels, spaces, down = plan(out, batch * m, a.size * n)
    kernels.batched(out, a, b, transpose_a, transpose_b, spaces, down)


def grouped_matmul(out: ndarray, rows: ndarray, weights: ndarray, starts: ndarray, transpose: bool) -> None:
    if len(rows) <= FEW_ROWS * len(weights) and transpose:
        return few_rows.dot_rows(out, rows, weights, starts)
    kernels, spaces, down = plan(out, len(out), rows.size * out.shape[1])
    kernels.grouped(out, rows, weights, starts, transpose, spaces, down)


def grouped_outer(out: ndarray, a: ndarray, b: ndarray, starts: ndarray) -> None:
    kernels, spaces, _ = plan(out, out.shape[1], a.size * b.shape[1])
    kernels.outer(out, a, b, starts, spaces)
