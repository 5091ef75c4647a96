"""Ops that rearrange elements. The gradient of each is the same rearrangement, undone."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from minidl.array import DTYPES, Shape
from minidl.creation import as_shape
from minidl.function import Function
from minidl.ops import checks, windows
from minidl.ops.arrays import empty
from minidl.ops.windows import Window
from minidl.tensor import Tensor


class Reshape(Function):
    def forward(self, x: Tensor, shape: Shape) -> Tensor:
        self.shape = x.shape
        return Tensor.wrap(x.array.reshape(*shape))

    def backward(self, grad: Tensor) -> Tensor:
        return grad.reshape(self.shape)


def reshape(x: Tensor, sizes: tuple[Any, ...]) -> Tensor:
    shape = asked = as_shape("reshape", sizes, lowest=-1)
    if shape.count(-1) == 1 and 0 not in shape:
        shape = tuple(x.size // -math.prod(asked) if size == -1 else size for size in asked)
    if -1 in shape or math.prod(shape) != x.size:
        raise ValueError(f"reshape: cannot give shape {asked} to the {x.size} elements of shape {x.shape}")
    return x if shape == x.shape else Reshape.apply(x, shape)


class Permute(Function):
    def forward(self, x: Tensor, order: tuple[int, ...]) -> Tensor:
        self.order = order
        strides = windows.whole(x.shape).strides
        return windows.read(x, Window(tuple(x.shape[i] for i in order), 0, tuple(strides[i] for i in order)))

    def backward(self, grad: Tensor) -> Tensor:
        return Permute.apply(grad, tuple(map(self.order.index, range(grad.ndim))))


def transpose(x: Tensor, a: int, b: int) -> Tensor:
    a, b = checks.axis("transpose", a, x.shape), checks.axis("transpose", b, x.shape)
    return Permute.apply(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


class Broadcast(Function):
    """An element that is repeated gets the sum of its copies' gradients."""

    def forward(self, x: Tensor, shape: Shape) -> Tensor:
        self.shape = x.shape
        padded = (1,) * (len(shape) - x.ndim) + x.shape
        self.repeated = tuple(axis for axis, size in enumerate(padded) if size != shape[axis])
        strides = tuple(0 if axis in self.repeated else s for axis, s in enumerate(windows.whole(padded).strides))
        return windows.read(x, Window(shape, 0, strides))

    def backward(self, grad: Tensor) -> Tensor:
        return grad.sum(self.repeated).reshape(self.shape)


def common_shape(op: str, *shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(
            f"{op}: shapes {' and '.join(map(str, shapes))} do not broadcast: "
            "counting from the last axis, sizes must be equal, or 1"
        ) from None


def broadcast(op: str, x: Tensor, shape: Shape) -> Tensor:
    if x.shape == shape:
        return x
    if common_shape(op, x.shape, shape) != shape:
        raise ValueError(f"{op}: shape {x.shape} does not broadcast to {shape}")
    return x.reshape(shape) if x.size == math.prod(shape) else Broadcast.apply(x, shape)


def parts(shape: Shape, axis: int, sizes: Sequence[int]) -> list[Window]:
    starts = itertools.accumulate(sizes, initial=0)
    return [windows.along(shape, axis, start, size) for start, size in zip(starts, sizes, strict=False)]


class Concat(Function):
    def forward(self, axis: int, *xs: Tensor) -> Tensor:
        self.axis, self.sizes = axis, [x.shape[axis] for x in xs]
        out = empty(xs[0], (*xs[0].shape[:axis], sum(self.sizes), *xs[0].shape[axis + 1 :]))
        for x, part in zip(xs, parts(out.shape, axis, self.sizes), strict=True):
            windows.write(out, part, x)
        return out

    def backward(self, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *Split.apply(grad, self.axis, self.sizes)


class Split(Function):
    def forward(self, x: Tensor, axis: int, sizes: Sequence[int]) -> tuple[Tensor, ...]:
        self.axis = axis
        return tuple(windows.read(x, part) for part in parts(x.shape, axis, sizes))

    def backward(self, *grads: Tensor) -> Tensor:
        return Concat.apply(self.axis, *grads)


def listed(op: str, xs: Sequence[Tensor]) -> list[Tensor]:
    xs = list(xs)
    if not xs:
        raise ValueError(f"{op}: the list of tensors is empty")
    checks.tensors(op, **{f"xs[{i}]": x for i, x in enumerate(xs)})
    return xs


def concat(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors along an axis that they have."""
    xs = listed("concat", xs)
    axis = checks.axis("concat", axis, xs[0].shape)
    if len({(x.ndim, x.shape[:axis], x.shape[axis + 1 :]) for x in xs}) > 1:
        raise ValueError(f"concat: shapes {[x.shape for x in xs]} may differ only on axis {axis}")
    dtype = max((x.dtype for x in xs), key=DTYPES.index)
    return Concat.apply(axis, *(x.astype(dtype) for x in xs))


def stack(xs: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    xs = listed("stack", xs)
    shape = xs[0].shape
    if any(x.shape != shape for x in xs):
        raise ValueError(f"stack: shapes {[x.shape for x in xs]} must be equal")
    axis = checks.axis("stack", axis, shape, extra=1)
    return concat([x.reshape(*shape[:axis], 1, *shape[axis:]) for x in xs], axis)


def split(x: Tensor, sizes: Sequence[int], axis: int) -> tuple[Tensor, ...]:
    """The opposite of `concat`."""
    axis = checks.axis("split", axis, x.shape)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"split: sizes {list(sizes)} do not add up to axis {axis} of shape {x.shape}")
    return Split.apply(x, axis, sizes)
