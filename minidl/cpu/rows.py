"""Loops over one contiguous row, which several kernels share. LLVM turns each into vector instructions."""

from typing import Any

from numpy import ndarray

from minidl.cpu.jit import helper
from minidl.cpu.scalar import widen
from minidl.cpu.vector import greatest_lane, lanes, load, maximum, splat


@helper
def total(row: ndarray) -> Any:
    result = row.dtype.type(0)
    for j in range(len(row)):
        result += row[j]
    return result


@helper
def dot(a: ndarray, b: ndarray) -> Any:
    """`b` may be bfloat16."""
    result = a.dtype.type(0)
    for j in range(len(a)):
        result += a[j] * widen(b[j])
    return result


@helper
def greatest(row: ndarray) -> Any:
    """The maximum of a row that is not empty. It may pass over a NaN, so LLVM will not vectorise it for us."""
    whole = len(row) - len(row) % lanes(row)
    result = row[0]
    if whole:
        best = splat(result)
        for j in range(0, whole, lanes(row)):
            best = maximum(best, load(row[j:]))
        result = greatest_lane(best)
    for j in range(whole, len(row)):
        result = row[j] if row[j] > result else result
    return result
