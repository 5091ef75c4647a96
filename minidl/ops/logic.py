"""Making masks, and choosing by them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidl import formulas
from minidl.array import BOOL, wide
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import compute
from minidl.ops.operands import NUMBERS, OPERANDS, align, as_tensor, common_dtype
from minidl.ops.shapes import broadcast, common_shape
from minidl.tape import no_grad
from minidl.tensor import Tensor


@no_grad()
def compare(formula: Callable, a: Any, b: Any) -> Any:
    if not isinstance(a, OPERANDS) or not isinstance(b, OPERANDS):
        return NotImplemented  # Python takes it from here: `t == None` is False, and `t < None` an error
    _, a, b = align(formula.__name__, a, b)
    return compute(formula, a, b, dtype=BOOL)


def on_masks(op: str, formula: Callable, a: Any, b: Any) -> Tensor:
    dtype, a, b = align(op, a, b)
    if dtype != BOOL:
        raise TypeError(f"{op}: expected booleans, got {dtype}")
    return compute(formula, a, b)


class Where(Function):
    def forward(self, mask: Tensor, a: Any, b: Any, dtype: np.dtype) -> Tensor:
        self.save_for_backward(mask)
        return compute(formulas.where, mask, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> tuple[Tensor | None, ...]:
        (mask,), (_, for_a, for_b, _) = self.saved_tensors, self.needs_input_grad
        return None, where(mask, grad, 0) if for_a else None, where(mask, 0, grad) if for_b else None


def where(mask: Any, a: Any, b: Any) -> Tensor:
    """`a` where the mask is true and `b` where it is false. All three broadcast."""
    leader = next((x for x in (a, b, mask) if isinstance(x, Tensor)), None)
    if leader is None:
        raise TypeError("where: at least one of mask, a and b must be a Tensor")
    mask = checks.beside("where", "mask", mask, leader, BOOL)
    dtype = common_dtype("where", (mask, a, b))
    a, b = (wide(dtype).type(x) if isinstance(x, NUMBERS) else as_tensor(x, dtype, mask.device) for x in (a, b))
    shape = common_shape("where", mask.shape, a.shape, b.shape)
    return Where.apply(*(broadcast("where", x, shape) if isinstance(x, Tensor) else x for x in (mask, a, b)), dtype)
