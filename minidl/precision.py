"""Mixed precision.

Parameters, optimizer state, norm statistics, router scores and sums are always float32 (or float64). Under
`autocast("bfloat16")`, the operands of matmuls and attention are rounded, which is what tensor cores want.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from minidl import formulas, kernels
from minidl.array import BFLOAT16, FLOAT32, Array, as_dtype
from minidl.device import turn
from minidl.dispatch import run


class Mode(threading.local):
    rounding = False


mode = Mode()


@contextmanager
def autocast(dtype: Any = "bfloat16") -> Iterator[None]:
    """Inside this block, matmuls, attention and the norms that feed them give `dtype`: bfloat16, or float32."""
    if as_dtype(dtype) not in (BFLOAT16, FLOAT32):
        raise ValueError(f"autocast: expected bfloat16 or float32, got {dtype}")
    before, mode.rounding = mode.rounding, as_dtype(dtype) == BFLOAT16
    try:
        yield
    finally:
        mode.rounding = before


def operand_dtype(dtype: np.dtype) -> np.dtype:
    return BFLOAT16 if mode.rounding and dtype == FLOAT32 else dtype


def rounded(array: Array) -> Array:
    """The array in bfloat16. The copy is kept until the array is written to, so a weight is rounded once a step."""
    if array.dtype == BFLOAT16:
        return array
    storage = array.storage
    with turn:
        now = storage.version, array.device.epoch
        copy, made = storage.rounded or (Array.empty((array.size,), BFLOAT16, array.device), None)
        if made != now:
            run(kernels.elementwise, copy, formulas.identity, array.reshape(array.size))
            storage.rounded = copy, now
    return copy.reshape(*array.shape)
