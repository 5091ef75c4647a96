"""New tensors."""

from typing import Any

import numpy as np

from minidl import formulas, kernels, random
from minidl.array import FLOATS, Array, Shape, as_dtype, wide
from minidl.dispatch import get_device, run
from minidl.tensor import Tensor


def as_shape(op: str, sizes: tuple[Any, ...], lowest: int = 0) -> Shape:
    """A shape may be written `f(2, 3)` or `f((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], tuple | list):
        sizes = tuple(sizes[0])
    if not all(isinstance(size, int | np.integer) and size >= lowest for size in sizes):
        raise ValueError(f"{op}: {sizes} is not a shape: sizes are whole numbers, and not negative")
    return tuple(map(int, sizes))


def filled(shape: Shape, value: float, dtype: Any, device: str, requires_grad: bool = False) -> Tensor:
    array = Array.empty(shape, as_dtype(dtype), get_device(device))
    run(kernels.elementwise, array.reshape(array.size), formulas.identity, wide(array.dtype).type(value))
    tensor = Tensor.wrap(array)
    tensor.requires_grad = requires_grad
    return tensor


def zeros(*shape: Any, dtype: Any = "float32", device: str = "cpu", requires_grad: bool = False) -> Tensor:
    """`zeros(2, 3)` and `zeros((2, 3))` are the same."""
    return filled(as_shape("zeros", shape), 0, dtype, device, requires_grad)


def ones(*shape: Any, dtype: Any = "float32", device: str = "cpu", requires_grad: bool = False) -> Tensor:
    """Like `zeros`, with ones."""
    return filled(as_shape("ones", shape), 1, dtype, device, requires_grad)


def randn(*shape: Any, dtype: Any = "float32", device: str = "cpu", requires_grad: bool = False) -> Tensor:
    """Draws from the normal distribution with mean 0 and variance 1."""
    if as_dtype(dtype) not in FLOATS:
        raise TypeError(f"randn: expected a floating-point dtype, got {dtype}")
    values = random.generator.standard_normal(as_shape("randn", shape))
    return Tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: Any = None,
    device: str = "cpu",
    requires_grad: bool = False,
) -> Tensor:
    """Like `range`: int64 if every argument is an integer, and float32 if not."""
    if step == 0:
        raise ValueError("arange: the step is 0")
    values = np.arange(0, start, step) if stop is None else np.arange(start, stop, step)
    return Tensor(values, dtype=dtype, device=device, requires_grad=requires_grad)
