"""The table of rules. A key is a Python function, such as `math.exp`, or a name, such as "cuda.syncthreads"."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from minidl.emulator.compiler.program import Builder, Value
from minidl.emulator.compiler.types import Constant
from minidl.emulator.errors import CompileError

Rule = TypeVar("Rule", bound=Callable[..., Value])
RULES: dict[Any, Callable[..., Value]] = {}
signature_of = cache(inspect.signature)


def rule(*keys: Any) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, function))
        return function

    return register


def apply(b: Builder, key: Any, /, *args: Value, **keywords: Value) -> Value:
    name = getattr(key, "__name__", key)
    if key not in RULES:
        module = {"numpy": "np.", "math": "math."}.get(getattr(key, "__module__", ""), "")
        if isinstance(key, str) and key.startswith("cuda."):
            raise CompileError(f"the emulator has no model of `{key}`")
        raise CompileError(
            f"`{module}{name}` cannot be used in a kernel. A thread works on single numbers, with loops, `math` and"
            " `cuda`, and cannot allocate memory"
        )
    try:
        signature_of(RULES[key]).bind(b, *args, **keywords)
    except TypeError as error:
        raise CompileError(f"{name}(): {error}") from None
    return RULES[key](b, *args, **keywords)


def constant_integer(value: Value, what: str) -> int:
    if not (isinstance(value.type, Constant) and isinstance(value.type.value, int)):
        raise CompileError(
            f"{what} must be fixed when the kernel is compiled: write a number, or the name of a global that holds a"
            " Python int. Even `TILE + 1` must be worked out outside the kernel"
        )
    return value.type.value
