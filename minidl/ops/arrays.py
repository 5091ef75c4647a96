"""Between Tensors, which ops take, and the flat or two-dimensional Arrays that kernels take."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from minidl import kernels
from minidl.array import Array, Shape
from minidl.dispatch import run
from minidl.tensor import Tensor


def empty(like: Tensor, shape: Shape | None = None, dtype: np.dtype | None = None) -> Tensor:
    """An output for a kernel to fill, on the device of `like`, and by default of its shape and dtype."""
    shape, dtype = like.shape if shape is None else shape, like.dtype if dtype is None else dtype
    return Tensor.wrap(Array.empty(shape, dtype, like.array.device))


def flat(x: Tensor) -> Array:
    return x.array.reshape(x.size)


def rows(x: Tensor) -> Array:
    """(..., n) seen as (rows, n)."""
    return x.array.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def optional(x: Tensor | None) -> Array | None:
    return None if x is None else x.array


def compute(formula: Callable, *operands: Any, dtype: np.dtype | None = None) -> Tensor:
    """A formula of Tensors of one shape and NumPy scalars, off the tape. By default, in the first Tensor's dtype."""
    out = empty(next(x for x in operands if isinstance(x, Tensor)), dtype=dtype)
    run(kernels.elementwise, flat(out), formula, *(flat(x) if isinstance(x, Tensor) else x for x in operands))
    return out
