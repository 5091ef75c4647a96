"""Activations. Their formulas and derivatives are side by side in minidl.formulas."""

from typing import Any

import numpy as np

from minidl import formulas, kernels, random
from minidl.array import FLOAT32
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arithmetic import unary
from minidl.ops.arrays import compute, empty, flat, rows
from minidl.ops.operands import align
from minidl.ops.shapes import split
from minidl.tensor import Tensor


def relu(x: Tensor) -> Tensor:
    """max(x, 0)."""
    return unary("relu", x, formulas.relu, formulas.relu_grad)


def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return unary("sigmoid", x, formulas.sigmoid, formulas.sigmoid_grad)


def silu(x: Tensor) -> Tensor:
    """x * sigmoid(x)."""
    return unary("silu", x, formulas.silu, formulas.silu_grad)


def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """x times the chance that a normal draw is below x: exactly, or by the `"tanh"` approximation."""
    if approximate == "none":
        return unary("gelu", x, formulas.gelu, formulas.gelu_grad)
    if approximate == "tanh":
        return unary("gelu", x, formulas.gelu_tanh, formulas.gelu_tanh_grad)
    raise ValueError(f"gelu: approximate must be 'none' or 'tanh', got {approximate!r}")


def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """x where x > alpha, and 0 elsewhere."""
    return unary("thresholded_relu", x, formulas.thresholded_relu, formulas.thresholded_relu_grad, alpha=alpha)


def shrink(x: Tensor, lambd: float = 0.5, bias: float = 0.0) -> Tensor:
    """x - bias above lambd, x + bias below -lambd, and 0 between."""
    if checks.number("shrink", "lambd", lambd) < 0:
        raise ValueError(f"shrink: lambd must not be negative, got {lambd}")
    return unary("shrink", x, formulas.shrink, formulas.shrink_grad, lambd=lambd, bias=bias)


class PRelu(Function):
    def forward(self, x: Tensor, slope: Any, dtype: Any) -> Tensor:
        self.save_for_backward(x, slope)
        return compute(formulas.prelu, x, slope, dtype=dtype)

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        x, slope = self.saved_tensors
        dslope = compute(formulas.prelu_slope_grad, grad, x) if self.needs_input_grad[1] else None
        return compute(formulas.prelu_grad, grad, x, slope), dslope


def prelu(x: Tensor, slope: Any) -> Tensor:
    """x where x >= 0, and slope * x elsewhere. `slope` broadcasts to x."""
    checks.tensors("prelu", x=x)
    dtype, widened, repeated = align("prelu", x, slope, at_least=FLOAT32)
    if widened.shape != x.shape:
        raise ValueError(f"prelu: a slope of shape {np.shape(slope)} does not broadcast to x's shape {x.shape}")
    return PRelu.apply(widened, repeated, dtype)


class SwiGlu(Function):
    @staticmethod
    def composed(x: Tensor) -> Tensor:
        gate, value = split(x, [x.shape[-1] // 2] * 2, axis=-1)
        return silu(gate) * value

    def forward(self, x: Tensor) -> Tensor:
        self.save_for_backward(x)
        out = empty(x, (*x.shape[:-1], x.shape[-1] // 2))
        run(kernels.swiglu, rows(out), rows(x))
        return out

    def backward(self, grad: Tensor) -> Tensor:
        (x,) = self.saved_tensors
        dx = empty(x)
        run(kernels.swiglu_backward, rows(dx), rows(grad), rows(x))
        return dx


def swiglu(x: Tensor) -> Tensor:
    """silu(gate) * value, where the gate is the first half of the last axis and the value is the second."""
    checks.floats("swiglu", x=x)
    if not x.ndim or x.shape[-1] % 2:
        raise ValueError(f"swiglu: the last axis must be even, got shape {x.shape}")
    return SwiGlu.apply(x)


class Dropout(Function):
    """The mask is not stored. Backward draws it again from the same key."""

    def forward(self, x: Tensor, probability: float) -> Tensor:
        self.key, self.probability = random.next_key(x.array.device), probability
        return self.backward(x)

    def backward(self, grad: Tensor) -> Tensor:
        out = empty(grad)
        run(kernels.dropout, flat(out), flat(grad), self.key, self.probability)
        return out


def dropout(x: Tensor, probability: float) -> Tensor:
    """Zero each element with this probability, and scale up the rest so that the mean stays where it was."""
    checks.floats("dropout", x=x)
    if not 0 <= checks.number("dropout", "the probability", probability) <= 1:
        raise ValueError(f"dropout: the probability must be from 0 to 1, got {probability}")
    return x if probability == 0 else x * 0 if probability == 1 else Dropout.apply(x, float(probability))
