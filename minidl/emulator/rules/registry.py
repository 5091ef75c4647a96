"""The table of rules. A key is a Python function, such as `math.exp`, or a name, such as "cuda.syncthreads"."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from minidl.emulator.compiler.program import Builder, Value
from minidl.emulator.compiler.types import Constant
from minidl.emulator.errors import CompileError
from minidl.emulator.rules.refusals import refusal, spelling

Rule = TypeVar("Rule", bound=Callable[..., Value])
RULES: dict[Any, Callable[..., Value]] = {}
signature_of = cache(inspect.signature)


def rule(*keys: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def apply(b: Builder, key: Any, /, *args: Value, **keywords: Value) -> Value:
    if key not in RULES:
        raise refusal(key)
    try:
        signature_of(RULES[key]).bind(b, *args, **keywords)
    except TypeError as error:
        raise CompileError(f"{spelling(key)}(): {error}") from None
    return RULES[key](b, *args, **keywords)


def constant_integer(value: Value, what: str) -> int:
    if not (isinstance(value.type, Constant) and isinstance(value.type.value, int)):
        raise CompileError(
            f"{what} must be fixed when the kernel is compiled: write a number, or the name of a global that holds a"
            " Python int. Even `TILE + 1` must be worked out outside the kernel"
        )
    return value.type.value
