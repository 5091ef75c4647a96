"""Sums and maxima over axes."""

import math
from typing import Any

import numpy as np

from minidl import kernels
from minidl.array import BOOL, INT64, Shape, wide
from minidl.dispatch import run
from minidl.function import Function
from minidl.kernels.contract import Contract
from minidl.ops import checks
from minidl.ops.arrays import empty
from minidl.ops.shapes import broadcast
from minidl.tensor import Tensor


def axes_of(op: str, x: Tensor, axis: Any) -> Shape:
    if axis is None:
        return tuple(range(x.ndim))
    axes = [checks.axis(op, one, x.shape) for one in (axis if isinstance(axis, tuple | list) else [axis])]
    if len(set(axes)) < len(axes):
        raise ValueError(f"{op}: axes {axis} name one axis twice")
    return tuple(sorted(axes))


def reduce(kernel: Contract, x: Tensor, axes: Shape, dtype: np.dtype) -> Tensor:
    """Reduce the axes to size 1. Each run of neighbouring axes is the middle of an (outer, n, inner), and one call."""
    if not axes:
        return x.clone().astype(dtype)
    for first in (axis for axis in axes if axis - 1 not in axes):
        end = next(axis for axis in range(first, x.ndim + 1) if axis not in axes)
        before, after = x.shape[:first], x.shape[end:]
        outer, n, inner = math.prod(before), math.prod(x.shape[first:end]), math.prod(after)
        out = empty(x, (*before, *[1] * (end - first), *after), dtype)
        run(kernel, out.array.reshape(outer, inner), x.array.reshape(outer, n, inner))
        x = out
    return x


def drop(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    return x if keepdims else x.reshape([size for axis, size in enumerate(x.shape) if axis not in axes])


def numeric(x: Tensor) -> Tensor:
    return x.astype(INT64) if x.dtype == BOOL else x


class Sum(Function):
    def forward(self, x: Tensor, axes: Shape) -> Tensor:
        self.shape = x.shape
        return reduce(kernels.reduce_sum, x, axes, wide(x.dtype))

    def backward(self, grad: Tensor) -> Tensor:
        return broadcast("sum", grad, self.shape)


class Max(Function):
    def forward(self, x: Tensor, axes: Shape) -> Tensor:
        greatest = reduce(kernels.reduce_max, x, axes, x.dtype)
        self.save_for_backward(x, greatest)
        self.axes = axes
        return greatest

    def backward(self, grad: Tensor) -> Tensor:
        x, greatest = self.saved_tensors
        winners = (x == greatest).astype(x.dtype)
        return winners * (grad / winners.sum(self.axes, keepdims=True))  # ties share the gradient


def total(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = axes_of("sum", x, axis)
    return drop(Sum.apply(numeric(x), axes), axes, keepdims)


def mean(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = axes_of("mean", x, axis)
    return total(x, axes, keepdims) / math.prod(x.shape[axis] for axis in axes)


def refuse_empty(op: str, x: Tensor, axes: Shape) -> None:
    if any(x.shape[axis] == 0 for axis in axes):
        raise ValueError(f"{op}: there is no maximum along an empty axis of shape {x.shape}")


def maximum(x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = axes_of("max", x, axis)
    refuse_empty("max", x, axes)
    return drop(Max.apply(numeric(x), axes), axes, keepdims).astype(x.dtype)


def argmax(x: Tensor, axis: int | None, keepdims: bool) -> Tensor:
    if axis is None:
        return argmax(x.reshape(x.size), 0, False).reshape([1] * x.ndim if keepdims else [])
    axes = (checks.axis("argmax", axis, x.shape),)
    refuse_empty("argmax", x, axes)
    return drop(reduce(kernels.reduce_argmax, numeric(x), axes, INT64), axes, keepdims)
