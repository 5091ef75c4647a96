"""Matrix products."""

import math
from typing import Any

import numpy as np

from minidl import kernels
from minidl.array import BFLOAT16, FLOATS, INT64, Array, wide
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import empty
from minidl.ops.operands import as_tensor, common_dtype
from minidl.ops.shapes import broadcast, common_shape
from minidl.precision import operand_dtype, rounded
from minidl.tensor import Tensor


def operands(dtype: np.dtype, *xs: Tensor) -> list[Array]:
    """The arrays to multiply, for a product whose operands are to be of `dtype`."""
    return [rounded(x.array) if dtype == BFLOAT16 else x.array for x in xs]


class MatMul(Function):
    """c = a @ b, or a @ b.T, for a batch of matrices. Then da = dc @ b.T, and db = a.T @ dc."""

    def forward(self, a: Tensor, b: Tensor, transpose_b: bool, dtype: np.dtype, out_dtype: np.dtype) -> Tensor:
        self.save_for_backward(a, b)
        self.transpose_b, self.dtype = transpose_b, dtype
        out = empty(a, (len(a), a.shape[1], b.shape[1 if transpose_b else 2]), out_dtype)
        run(kernels.matmul, out.array, *operands(dtype, a, b), False, transpose_b)
        return out

    def backward(self, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = self.saved_tensors
        da = db = None
        if self.needs_input_grad[0]:
            da = empty(a)
            run(kernels.matmul, da.array, *operands(self.dtype, grad, b), False, not self.transpose_b)
        if self.needs_input_grad[1]:
            db = empty(b)
            left, right = (grad, a) if self.transpose_b else (a, grad)
            run(kernels.matmul, db.array, *operands(self.dtype, left, right), True, False)
        return da, db


def matmul(a: Any, b: Any) -> Tensor:
    """NumPy's `@`: a vector counts as a row on the left and a column on the right, and leading axes broadcast."""
    dtype, device = common_dtype("matmul", (a, b), at_least=INT64), (a if isinstance(a, Tensor) else b).device
    a, b = as_tensor(a, dtype, device), as_tensor(b, dtype, device)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: cannot multiply shapes {a.shape} and {b.shape}: the inner sizes must be equal")
    batch = common_shape(f"matmul of {a.shape} and {b.shape}", a.shape[:-2], b.shape[:-2])
    shape = (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ()))
    k, n = a.shape[-1], b.shape[-1] if b.ndim > 1 else 1
    if b.ndim <= 2:  # one matrix serves the whole batch, whose rows then make one tall matrix
        a, b = a.reshape(1, math.prod(a.shape[:-1]), k), b.reshape(1, k, n)
    else:
        count, m = math.prod(batch), a.shape[-2] if a.ndim > 1 else 1
        a = broadcast("matmul", a, (*batch, m, k)).reshape(count, m, k)
        b = broadcast("matmul", b, (*batch, k, n)).reshape(count, k, n)
    if dtype not in FLOATS:  # no kernel multiplies integer matrices, but the definition does
        return (a.reshape(*a.shape, 1) * b.reshape(len(b), 1, k, n)).sum(2).reshape(shape)
    return MatMul.apply(a, b, False, operand_dtype(dtype), operand_dtype(dtype)).reshape(shape)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, *, precise: bool = False) -> Tensor:
    """x (..., inputs) @ weight (outputs, inputs).T + bias. If `precise`, the result is not rounded to bfloat16."""
    dtype = operand_dtype(checks.floats("linear", x=x, weight=weight))
    if weight.ndim != 2 or x.shape[-1:] != weight.shape[1:]:
        raise ValueError(f"linear: the last axis of x {x.shape} must match the last of the weight {weight.shape}")
    tall = x.reshape(1, math.prod(x.shape[:-1]), x.shape[-1])
    out = MatMul.apply(tall, weight.reshape(1, *weight.shape), True, dtype, wide(dtype) if precise else dtype)
    out = out.reshape(*x.shape[:-1], len(weight))
    return out if bias is None else (out + bias).astype(out.dtype)
