"""The register tile: the loop in which a CPU spends most of a training step.

A plain matmul loads two numbers for each multiply-add, and waits for them. Here six rows of the result stay in
registers from the first term to the last. Each Vector loaded from b serves six rows, and each number loaded from a
serves a whole Vector, so that the arithmetic units are never left waiting.
"""

from numpy import ndarray

from minidl.cpu.jit import helper
from minidl.cpu.vector import load, multiply_add, splat, store

ROWS = 6


@helper
def multiply_tiles(c: ndarray, a: ndarray, panel: ndarray, add: bool) -> None:
    """c (m, lanes) = a (m, k) @ panel (k, lanes), plus what c held if `add`. Only `a` may have any strides."""
    last = len(c) - 1
    for i0 in range(0, len(c), ROWS):
        # Past the bottom edge, do the last row again: it writes the same numbers twice, and needs no special case.
        i1, i2, i3, i4, i5 = (
            min(i0 + 1, last),
            min(i0 + 2, last),
            min(i0 + 3, last),
            min(i0 + 4, last),
            min(i0 + 5, last),
        )
        a0, a1, a2, a3, a4, a5 = a[i0], a[i1], a[i2], a[i3], a[i4], a[i5]
        if add:
            c0, c1, c2, c3, c4, c5 = load(c[i0]), load(c[i1]), load(c[i2]), load(c[i3]), load(c[i4]), load(c[i5])
        else:
            c0 = c1 = c2 = c3 = c4 = c5 = splat(c.dtype.type(0))
        for p in range(a.shape[1]):
            b = load(panel[p])
            c0 = multiply_add(splat(a0[p]), b, c0)
            c1 = multiply_add(splat(a1[p]), b, c1)
            c2 = multiply_add(splat(a2[p]), b, c2)
            c3 = multiply_add(splat(a3[p]), b, c3)
            c4 = multiply_add(splat(a4[p]), b, c4)
            c5 = multiply_add(splat(a5[p]), b, c5)
        store(c[i0], c0)
        store(c[i1], c1)
        store(c[i2], c2)
        store(c[i3], c3)
        store(c[i4], c4)
        store(c[i5], c5)
