"""Windows: a start and strides that pick elements out of a contiguous array.

Element (i, j) of a window is at `start + i * strides[0] + j * strides[1]`. Slicing, transposing and broadcasting differ
only in the window that they copy.
"""

import math
from typing import NamedTuple

from minidl import kernels
from minidl.array import Shape
from minidl.dispatch import run
from minidl.ops.arrays import empty, flat
from minidl.tensor import Tensor


class Window(NamedTuple):
    shape: Shape
    start: int
    strides: tuple[int, ...]


def whole(shape: Shape) -> Window:
    return Window(shape, 0, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def along(shape: Shape, axis: int, start: int, length: int) -> Window:
    strides = whole(shape).strides
    return Window((*shape[:axis], length, *shape[axis + 1 :]), start * strides[axis], strides)


def copy(out: Tensor, to: Window, x: Tensor, source: Window) -> None:
    if 0 in to.shape:
        return
    # Two axes that follow on from each other on both sides are one longer axis, which is faster to walk.
    axes = [(1, 1, 1)]
    for size, out_stride, x_stride in reversed(list(zip(to.shape, to.strides, source.strides, strict=True))):
        inner, out_step, x_step = axes[0]
        if inner == 1:
            axes[0] = size, out_stride, x_stride
        elif (out_stride, x_stride) == (inner * out_step, inner * x_step):
            axes[0] = size * inner, out_step, x_step
        elif size > 1:
            axes.insert(0, (size, out_stride, x_stride))
    shape, out_strides, x_strides = zip(*axes, strict=True)
    run(kernels.copy_strided, flat(out), flat(x), shape, to.start, out_strides, source.start, x_strides)


def read(x: Tensor, window: Window) -> Tensor:
    out = empty(x, window.shape)
    copy(out, whole(window.shape), x, window)
    return out


def write(out: Tensor, window: Window, x: Tensor) -> None:
    copy(out, window, x, whole(window.shape))
