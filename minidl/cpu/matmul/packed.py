"""Packing: copy a block of b into the order in which the register tile reads it, and reuse it for every row of a.

The copy is where a transposed or bfloat16 b is put right, so that the tile knows one layout only. The block is sized
to stay in the core's second-level cache.
"""

from numpy import ndarray

from minidl.cpu.jit import helper
from minidl.cpu.matmul.tile import ROWS, multiply_tiles
from minidl.cpu.scalar import widen
from minidl.cpu.vector import VECTOR_BYTES, lanes

DEPTH = 256  # rows of b in a block
PANELS = 1024 // VECTOR_BYTES  # panels in a block, each one Vector wide: 256 KiB in all
BAND = 4 * ROWS  # rows of a that meet every panel before the next ones do, and so stay in the first-level cache


@helper
def copy_block(to: ndarray, source: ndarray) -> None:
    """Copy `source` into the corner of `to`, reading it in the order in which it lies in memory."""
    rows, columns = source.shape
    if source.strides[1] == source.itemsize:
        for i in range(rows):
            for j in range(columns):
                to[i, j] = widen(source[i, j])
    else:
        for j in range(columns):
            for i in range(rows):
                to[i, j] = widen(source[i, j])


@helper
def product(c: ndarray, a: ndarray, b: ndarray, space: ndarray) -> None:
    """c (m, n) = a (m, k) @ b (k, n), on one thread. a and b may have any strides."""
    (m, n), k, width = c.shape, len(b), lanes(c)
    edge = space[PANELS, :BAND, :width]  # a tile is a whole Vector wide, so c's last columns are worked out here
    for left in range(0, n if m else 0, PANELS * width):
        panels = min(PANELS, -(-(n - left) // width))
        for depth in range(0, max(k, 1), DEPTH):
            for panel in range(panels):
                block = b[depth : depth + DEPTH, left + panel * width : left + (panel + 1) * width]
                if block.shape[1] < width:
                    space[panel, : len(block)] = 0
                copy_block(space[panel], block)
            for top in range(0, m, BAND):
                band = a[top : top + BAND, depth : depth + DEPTH]
                for panel in range(panels):
                    tile = c[top : top + BAND, left + panel * width : left + (panel + 1) * width]
                    if tile.shape[1] == width:
                        multiply_tiles(tile, band, space[panel], depth > 0)
                    else:
                        multiply_edge(tile, band, space[panel], depth > 0, edge)


@helper
def multiply_edge(c: ndarray, a: ndarray, panel: ndarray, add: bool, edge: ndarray) -> None:
    rows, columns = c.shape
    for i in range(rows if add else 0):
        for j in range(edge.shape[1]):
            edge[i, j] = c[i, j] if j < columns else 0
    multiply_tiles(edge[:rows], a, panel, add)
    for i in range(rows):
        for j in range(columns):
            c[i, j] = edge[i, j]
