"""The same numbers in another dtype, or on another device."""

import numpy as np

from minidl import formulas
from minidl.array import Array
from minidl.dispatch import get_device
from minidl.function import Function
from minidl.ops.arrays import compute
from minidl.tensor import Tensor


class Convert(Function):
    def forward(self, x: Tensor, dtype: np.dtype) -> Tensor:
        return compute(formulas.identity, x, dtype=dtype)

    def backward(self, grad: Tensor) -> Tensor:
        return grad  # every gradient is converted to its input's dtype on the way back


class Move(Function):
    def forward(self, x: Tensor, device: str) -> Tensor:
        self.home = x.device
        return Tensor.wrap(Array.from_numpy(x.numpy(), get_device(device)))

    def backward(self, grad: Tensor) -> Tensor:
        return grad.to(self.home)


def astype(x: Tensor, dtype: np.dtype) -> Tensor:
    return x if x.dtype == dtype else Convert.apply(x, dtype)


def to_device(x: Tensor, device: str) -> Tensor:
    return x if x.device == device else Move.apply(x, device)
