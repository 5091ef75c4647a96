"""Picking elements out: by slices, which are windows, or by arrays of indices, which are rows of a table."""

import math
import operator
from typing import Any

import numpy as np

from minidl import kernels
from minidl.array import INT64, Shape
from minidl.creation import zeros
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks, windows
from minidl.ops.arrays import empty, flat, rows
from minidl.ops.windows import Window
from minidl.tensor import Tensor


class Slice(Function):
    def forward(self, x: Tensor, window: Window) -> Tensor:
        self.shape, self.window = x.shape, window
        return windows.read(x, window)

    def backward(self, grad: Tensor) -> Tensor:
        dx = zeros(self.shape, dtype=grad.dtype, device=grad.device)
        windows.write(dx, self.window, grad)
        return dx


class TakeRows(Function):
    """A row that is taken several times gets the sum of their gradients."""

    def forward(self, table: Tensor, ids: Tensor) -> Tensor:
        self.save_for_backward(ids)
        self.shape = table.shape
        out = empty(table, (*ids.shape, table.shape[1]))
        run(kernels.take_rows, rows(out), table.array, flat(ids))
        return out

    def backward(self, grad: Tensor) -> Tensor:
        (ids,) = self.saved_tensors
        dtable = empty(grad, self.shape)
        run(kernels.add_rows, dtable.array, rows(grad), flat(ids))
        return dtable


def as_index(index: Any) -> tuple[Any, ...]:
    """One item for each part of `x[a, b, ...]`, with lists and Tensors as NumPy arrays."""
    items = index if isinstance(index, tuple) else (index,)
    return tuple(
        np.asarray(item, None if np.size(item) else INT64) if isinstance(item, list) else
        item.numpy() if isinstance(item, Tensor) else item
        for item in items
    )  # fmt: skip


def through_numpy(ghost: np.ndarray, index: tuple[Any, ...], shape: Shape) -> np.ndarray:
    """Index an array that stands in for the tensor. NumPy knows the rules, and words the errors."""
    try:
        return np.asarray(ghost[index])
    except (IndexError, TypeError, ValueError) as error:
        raise type(error)(f"indexing a tensor of shape {shape}: {error}") from None


def window_of(shape: Shape, index: tuple[Any, ...]) -> Window | None:
    """The window that integers, slices, None and `...` describe. None if the index has an array or a bool in it."""
    if any(isinstance(item, np.ndarray | bool | np.bool_ | tuple | range) for item in index):
        return None
    result = through_numpy(np.broadcast_to(0, shape), index, shape).shape
    named = sum(item is not None and item is not ... for item in index)
    at = index.index(...) if ... in index else len(index)
    axes = zip(shape, windows.whole(shape).strides, strict=True)
    start, strides = 0, []
    for item in (*index[:at], *[slice(None)] * (len(shape) - named), *index[at + 1 :]):
        size, stride = (1, 0) if item is None else next(axes)
        if item is None or isinstance(item, slice):
            first, _, step = (item or slice(None)).indices(size)
            start += first * stride
            strides.append(step * stride)
        else:
            start += operator.index(item) % size * stride
    return Window(result, start, tuple(strides))


def positions_of(shape: Shape, index: tuple[Any, ...]) -> np.ndarray:
    """Where in a flat tensor each selected element lies. The work grows with the selection, not with the tensor."""
    positions = through_numpy(np.broadcast_to(np.int64(0), shape), index, shape)
    for coordinates, stride in zip(np.indices(shape, sparse=True), windows.whole(shape).strides, strict=True):
        positions = positions + stride * through_numpy(np.broadcast_to(coordinates, shape), index, shape)
    return positions


def take(x: Tensor, axes: int, positions: np.ndarray) -> Tensor:
    """Index the first `axes` axes of x, flattened."""
    rest = x.shape[axes:]
    table = x.reshape(math.prod(x.shape[:axes]), math.prod(rest))
    return TakeRows.apply(table, Tensor(positions, device=x.device)).reshape(*positions.shape, *rest)


def select(x: Tensor, index: Any) -> Tensor:
    index = as_index(index)
    if window := window_of(x.shape, index):
        return Slice.apply(x, window)
    axes = x.ndim
    if all(isinstance(item, np.ndarray) and item.dtype.kind in "iu" for item in index):
        axes = min(len(index), axes)  # the remaining axes come along whole
    return take(x, axes, positions_of(x.shape[:axes], index))


def embedding(ids: Any, table: Tensor) -> Tensor:
    """The rows of `table` (vocabulary, width) that `ids` name: (*ids.shape, width)."""
    checks.floats("embedding", table=table)
    ids = checks.beside("embedding", "ids", ids, table, INT64)
    if table.ndim != 2:
        raise ValueError(f"embedding: the table must be (vocabulary, width), got shape {table.shape}")
    checks.indices("embedding", "ids", ids, len(table))
    return TakeRows.apply(table, ids)


def gather(x: Tensor, axis: int, index: Any) -> Tensor:
    """For axis 1, out[i, j] = x[i, index[i, j]], and likewise for the others. The result has `index`'s shape."""
    checks.tensors("gather", x=x)
    axis, index = checks.axis("gather", axis, x.shape), checks.beside("gather", "index", index, x, INT64)
    if index.ndim != x.ndim or any(index.shape[i] > x.shape[i] for i in range(x.ndim) if i != axis):
        raise ValueError(f"gather: an index of shape {index.shape} does not fit shape {x.shape} beside axis {axis}")
    checks.indices("gather", "index", index, x.shape[axis])
    coordinates = list(np.indices(index.shape, sparse=True))
    coordinates[axis] = index.numpy()
    return x[tuple(coordinates)]
