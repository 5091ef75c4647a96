"""minidl.formulas for the CPU, with an exp and an erf that LLVM can turn into vector instructions.

The C library's are calls, one for each number. A polynomial is plain arithmetic, so 8 or 16 go at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy import float32

from minidl import formulas
from minidl.cpu.jit import inlined


def for_type(special: Any, special_version: Callable[[Any], Any], general: Callable[[Any], Any]) -> Any:
    """A function for kernels that is `special_version` on numbers of the type `special`, and `general` on the rest."""

    def either(x: Any) -> Any:
        raise NotImplementedError("only kernels can call this")

    either.__qualname__ = special_version.__name__
    chosen = inlined(special_version)

    @overload(either, jit_options={"forceinline": True})
    def choose(x):  # type: ignore[no-untyped-def]
        return (lambda x: chosen(x)) if x == special else (lambda x: general(x))

    return either


def polynomial_exp(x: float32) -> float32:
    """exp(x) = 2ⁿ exp(r), where n is the integer nearest to x / ln 2, which leaves |r| < 0.35 for Taylor's series."""
    # Floats of this size are spaced 1 apart, so adding it rounds to an integer, and leaves that in the lowest bits.
    rounder = float32(1.5 * 2**23)
    shifted = x * float32(1 / math.log(2)) + rounder
    n = shifted - rounder
    r = x - n * float32(355 / 512) - n * float32(math.log(2) - 355 / 512)  # in two parts, so that the first is exact
    series = float32(1 / 120) + r * (float32(1 / 720) + r * float32(1 / 5040))
    series = float32(1 / 2) + r * (float32(1 / 6) + r * (float32(1 / 24) + r * series))
    series = float32(1) + r * (float32(1) + r * series)
    half_power = np.int32((float32(shifted).view(np.int32) + 126) << 23).view(float32)  # n - 1, as a float's exponent
    result = (series + series) * half_power
    return float32(0) if x < float32(-86.5) else float32(np.inf) if x > float32(89) else result  # NaN passes both


exp = for_type(types.float32, polynomial_exp, math.exp)


def polynomial_erf(x: float32) -> Any:
    """Formula 7.1.26 of Abramowitz and Stegun's Handbook of Mathematical Functions, good to 1.5e-7."""
    t = float32(1) / (float32(1) + float32(0.3275911) * abs(x))
    series = float32(1.421413741) + t * (float32(-1.453152027) + t * float32(1.061405429))
    series = t * (float32(0.254829592) + t * (float32(-0.284496736) + t * series))
    return math.copysign(float32(1) - series * exp(-x * x), x)


def from_bfloat16(bits: np.uint16) -> float32:
    """Numba has no bfloat16, so it travels as the 16 bits that it is: the upper half of a float32."""
    return np.uint32(bits << 16).view(float32)


scalar = formulas.compile_with(inlined, exp=exp, erf=for_type(types.float32, polynomial_erf, math.erf))
widen = for_type(types.uint16, from_bfloat16, scalar.identity)
silu, silu_grad, beats, uniform = scalar.silu, scalar.silu_grad, scalar.beats, scalar.uniform
