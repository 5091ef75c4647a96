"""Scalar formulas and their derivatives, written once and compiled for every device.

`name_grad(dy, x)` is the chain rule for `name`: given the gradient `dy` of its result, it returns the gradient of `x`.

A bare `0.5` is a float64, which would drag float32 arithmetic up to twice the width and a fraction of the speed.
So constants are written `type(x)(0.5)`. Comparisons are arranged so that a NaN comes out as a NaN.
"""

from collections.abc import Callable
from math import erf, exp, log, sqrt, tanh
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

Number = Any  # a float32, float64, int64 or bool


def compile_with(jit: Callable[[Any], Any], **replacements: Any) -> SimpleNamespace:
    """Return every formula, passed through `jit`. They call each other's compiled forms, and `replacements`."""
    scope = dict(globals())
    for name, value in globals().items():
        if isinstance(value, FunctionType) and value.__module__ == __name__ and value is not compile_with:
            scope[name] = jit(FunctionType(value.__code__, scope, name))
    scope.update(replacements)
    return SimpleNamespace(**scope)


# Arithmetic


def identity(x: Number) -> Number:
    return x


def add(x: Number, y: Number) -> Number:
    return x + y


def subtract(x: Number, y: Number) -> Number:
    return x - y


def multiply(x: Number, y: Number) -> Number:
    return x * y


def divide(x: Number, y: Number) -> Number:
    return x / y


def divisor_grad(dy: Number, x: Number, y: Number) -> Number:
    return -dy * (x / y) / y


def power(x: Number, y: Number) -> Number:
    return x**y


def base_grad(dy: Number, x: Number, y: Number) -> Number:
    return type(x)(0) if y == 0 else dy * y * x ** (y - type(y)(1))


def exponent_grad(dy: Number, x: Number, y: Number) -> Number:
    return type(x)(0) if x == 0 and y >= 0 else dy * x**y * log(x)


def negative(x: Number) -> Number:
    return -x


def absolute(x: Number) -> Number:
    return abs(x)


def absolute_grad(dy: Number, x: Number) -> Number:
    return dy if x > 0 else -dy if x < 0 else dy * x


def exponential(x: Number) -> Number:
    return exp(x)


def exponential_grad(dy: Number, x: Number) -> Number:
    return dy * exp(x)


def logarithm(x: Number) -> Number:
    return log(x)


def square_root(x: Number) -> Number:
    return sqrt(x)


def square_root_grad(dy: Number, x: Number) -> Number:
    return dy * type(x)(0.5) / sqrt(x)


# Comparing and choosing


def equal(x: Number, y: Number) -> Number:
    return x == y


def not_equal(x: Number, y: Number) -> Number:
    return x != y


def less(x: Number, y: Number) -> Number:
    return x < y


def less_or_equal(x: Number, y: Number) -> Number:
    return x <= y


def where(mask: Number, x: Number, y: Number) -> Number:
    return x if mask else y


def beats(x: Number, y: Number) -> Number:
    """Whether x is the greater, where NaN is greater than any number: a maximum must not hide a NaN."""
    return x > y or (x != x and y == y)


# Activations


def hyperbolic_tangent(x: Number) -> Number:
    return tanh(x)


def hyperbolic_tangent_grad(dy: Number, x: Number) -> Number:
    y = tanh(x)
    return dy * (type(x)(1) - y * y)


def sigmoid(x: Number) -> Number:
    one = type(x)(1)
    return one / (one + exp(-x))


def sigmoid_grad(dy: Number, x: Number) -> Number:
    y = sigmoid(x)
    return dy * y * (type(x)(1) - y)


def silu(x: Number) -> Number:
    return x * sigmoid(x)


def silu_grad(dy: Number, x: Number) -> Number:
    one, gate = type(x)(1), sigmoid(x)
    return dy * gate * (one + x * (one - gate))


def normal_cdf(x: Number) -> Number:
    real = type(x)
    return real(0.5) * (real(1) + erf(x * real(0.7071067811865476)))  # 1 / sqrt(2)


def gelu(x: Number) -> Number:
    return x * normal_cdf(x)


def gelu_grad(dy: Number, x: Number) -> Number:
    real = type(x)
    density = real(0.3989422804014327) * exp(real(-0.5) * x * x)  # 1 / sqrt(2 pi)
    return dy * (normal_cdf(x) + x * density)


def gelu_tanh(x: Number) -> Number:
    """0.5 x (1 + tanh(u)), which is x sigmoid(2u), for u = sqrt(2 / pi) (x + 0.044715 x³)."""
    real = type(x)
    return x * sigmoid(real(1.5957691216057308) * x * (real(1) + real(0.044715) * x * x))


def gelu_tanh_grad(dy: Number, x: Number) -> Number:
    real = type(x)
    gate = sigmoid(real(1.5957691216057308) * x * (real(1) + real(0.044715) * x * x))
    slope = real(1.5957691216057308) * (real(1) + real(3 * 0.044715) * x * x)
    return dy * (gate + x * gate * (real(1) - gate) * slope)


def relu(x: Number) -> Number:
    return type(x)(0) if x <= 0 else x


def relu_grad(dy: Number, x: Number) -> Number:
    return type(dy)(0) if x <= 0 else dy


def prelu(x: Number, slope: Number) -> Number:
    return slope * x if x < 0 else x


def prelu_grad(dy: Number, x: Number, slope: Number) -> Number:
    return slope * dy if x < 0 else dy


def prelu_slope_grad(dy: Number, x: Number) -> Number:
    return type(x)(0) if x >= 0 else dy * x


def thresholded_relu(x: Number, alpha: Number) -> Number:
    return type(x)(0) if x <= alpha else x


def thresholded_relu_grad(dy: Number, x: Number, alpha: Number) -> Number:
    return type(dy)(0) if x <= alpha else dy


def shrink(x: Number, lambd: Number, bias: Number) -> Number:
    return type(x)(0) if abs(x) <= lambd else x - bias if x > 0 else x + bias


def shrink_grad(dy: Number, x: Number, lambd: Number) -> Number:
    return type(dy)(0) if abs(x) <= lambd else dy


# Random numbers


def uniform(key: Number, index: Number) -> Number:
    """The random float32 in [0, 1) at `index` of the stream `key`.

    It is a hash (SplitMix64's) with no state, so threads can draw in any order, and every device draws the same.
    """
    bits = np.uint64(key) + np.uint64(index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.float32(bits >> np.uint64(40)) * np.float32(2.0**-24)
