"""Elementwise arithmetic. By the time a Function sees its operands, `align` has broadcast them to one shape.

`align` also settles the result's dtype, which comes first among the arguments. It has no gradient: hence each `None`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from minidl import formulas
from minidl.array import BOOL, FLOAT32, FLOATS, INT64, wide
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import compute
from minidl.ops.operands import align
from minidl.tensor import Tensor

Grads = tuple[Tensor | None, ...]


class Add(Function):
    def forward(self, dtype: np.dtype, a: Any, b: Any) -> Tensor:
        return compute(formulas.add, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> Grads:
        return None, grad, grad


class Subtract(Function):
    def forward(self, dtype: np.dtype, a: Any, b: Any) -> Tensor:
        return compute(formulas.subtract, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> Grads:
        return None, grad, -grad if self.needs_input_grad[2] else None


class Multiply(Function):
    def forward(self, dtype: np.dtype, a: Any, b: Any) -> Tensor:
        _, for_a, for_b = self.needs_input_grad
        self.save_for_backward(a if for_b else None, b if for_a else None)
        return compute(formulas.multiply, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> Grads:
        a, b = self.saved_tensors
        return None, None if b is None else grad * b, None if a is None else grad * a


class Divide(Function):
    def forward(self, dtype: np.dtype, a: Any, b: Any) -> Tensor:
        self.save_for_backward(a if self.needs_input_grad[2] else None, b)
        return compute(formulas.divide, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> Grads:
        (a, b), (_, for_a, for_b) = self.saved_tensors, self.needs_input_grad
        return None, grad / b if for_a else None, compute(formulas.divisor_grad, grad, a, b) if for_b else None


class Power(Function):
    def forward(self, dtype: np.dtype, a: Any, b: Any) -> Tensor:
        self.save_for_backward(a, b)
        return compute(formulas.power, a, b, dtype=dtype)

    def backward(self, grad: Tensor) -> Grads:
        (a, b), (_, for_a, for_b) = self.saved_tensors, self.needs_input_grad
        da = compute(formulas.base_grad, grad, a, b) if for_a else None
        db = compute(formulas.exponent_grad, grad, a, b) if for_b else None
        return None, da, db


def add(a: Any, b: Any) -> Tensor:
    return Add.apply(*align("add", a, b))


def subtract(a: Any, b: Any) -> Tensor:
    return Subtract.apply(*align("subtract", a, b, at_least=INT64))


def multiply(a: Any, b: Any) -> Tensor:
    return Multiply.apply(*align("multiply", a, b))


def divide(a: Any, b: Any) -> Tensor:
    return Divide.apply(*align("divide", a, b, at_least=FLOAT32))


def power(a: Any, b: Any) -> Tensor:
    dtype, a, b = align("power", a, b, at_least=INT64)
    if dtype == INT64 and np.any(np.asarray(b) < 0):
        raise ValueError(f"power: integers cannot be raised to {np.asarray(b).min()}. Use .astype('float32')")
    if not isinstance(b, Tensor) and b == 2:  # the commonest power, and a general one costs fifty multiplications
        return a * a
    return Power.apply(dtype, a, b)


class Unary(Function):
    """A formula of x and some constants, whose gradient is a formula of dy, x and the first of the constants."""

    def forward(self, x: Tensor, formula: Callable, grad_formula: Callable, *constants: np.generic) -> Tensor:
        self.name = formula.__name__
        self.save_for_backward(x, *constants[:1])
        self.grad_formula = grad_formula
        return compute(formula, x, *constants)

    def backward(self, grad: Tensor) -> Tensor:
        return compute(self.grad_formula, grad, *self.saved_tensors)


def unary(op: str, x: Tensor, formula: Callable, grad_formula: Callable, **constants: float) -> Tensor:
    checks.tensors(op, x=x)
    x = x if x.dtype in FLOATS else x.astype(FLOAT32)
    numbers = (wide(x.dtype).type(checks.number(op, name, value)) for name, value in constants.items())
    return Unary.apply(x, formula, grad_formula, *numbers)


class Negative(Function):
    def forward(self, x: Tensor) -> Tensor:
        return compute(formulas.negative, x)

    def backward(self, grad: Tensor) -> Tensor:
        return -grad


def negative(x: Tensor) -> Tensor:
    if x.dtype == BOOL:
        raise TypeError("negative: a bool has no negative. Use ~ to invert a mask")
    return Negative.apply(x)


def absolute(x: Tensor) -> Tensor:
    return x.clone() if x.dtype == BOOL else Unary.apply(x, formulas.absolute, formulas.absolute_grad)


def exp(x: Tensor) -> Tensor:
    return unary("exp", x, formulas.exponential, formulas.exponential_grad)


def log(x: Tensor) -> Tensor:
    return unary("log", x, formulas.logarithm, formulas.divide)


def sqrt(x: Tensor) -> Tensor:
    return unary("sqrt", x, formulas.square_root, formulas.square_root_grad)


def tanh(x: Tensor) -> Tensor:
    return unary("tanh", x, formulas.hyperbolic_tangent, formulas.hyperbolic_tangent_grad)
