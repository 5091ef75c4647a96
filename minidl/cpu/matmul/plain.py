"""The definition: each element of the result is a row of a, times a column of b."""

from numpy import ndarray

from minidl.cpu.jit import helper
from minidl.cpu.scalar import widen


@helper
def product(c: ndarray, a: ndarray, b: ndarray, space: ndarray) -> None:
    """c (m, n) = a (m, k) @ b (k, n). Going down a column of b uses one number from each cache line that it fetches."""
    for i in range(c.shape[0]):
        for j in range(c.shape[1]):
            total = c.dtype.type(0)
            for p in range(len(b)):
                total += a[i, p] * widen(b[p, j])
            c[i, j] = total
