"""Two decorators around @njit: `kernel` for what Python calls, and `helper` for what kernels call."""

import os
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any

import numpy as np
from numba import njit

from minidl.cpu.cache import KernelCache

OPTIONS = {
    # Let LLVM fuse multiplies with adds and reorder sums, which it must do to use vectors. `fastmath=True` would also
    # let it assume that NaN and infinity never occur.
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",  # 1 / 0 is inf, and no exception
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so their views of arrays need no reference counts
}
ONLY_PRANGE = dict.fromkeys(["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil"], False)

# Below this many elements, waking the other threads costs more than it saves, and compiles three times as slowly.
threads_from: float = 1 << 14


def keep_to_one_thread() -> None:
    global threads_from
    threads_from = np.inf


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=keep_to_one_thread)  # OpenMP's threads do not survive a fork


def helper(function: Callable[..., Any], **options: Any) -> Any:
    return njit(function, **{**OPTIONS, "no_cpython_wrapper": True, **options})


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for the inside of a loop, which LLVM can only turn into vectors if it holds no call."""
    return helper(function, forceinline=True, fastmath={"contract"})


def renamed(function: Any, name: str) -> Any:
    """Machine code is linked by name, so each variant of a function needs a name of its own."""
    copy = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__qualname__ = name
    return copy


def compile_lazily(function: Any, name: str, source: str, **options: Any) -> Any:
    dispatcher = njit(renamed(function, name), **OPTIONS, **options)
    dispatcher._cache = KernelCache(source, name)
    return dispatcher


def kernel(function: Callable[..., None], name: str = "", source: str | None = None) -> Callable[..., None]:
    """Compile `function` on first use. Its `prange` loop is shared among the cores if any of its arrays is large.

    It is compiled again after an edit to the module `source`, by default its own, or to any that this imports.
    """
    name, source = name or function.__name__, source or function.__module__
    serial = compile_lazily(function, name, source)
    if "prange" not in function.__code__.co_names:
        return serial
    parallel = compile_lazily(function, f"{name}_threaded", source, parallel=dict(ONLY_PRANGE))

    @wraps(function)
    def call(*args: Any) -> None:
        for arg in args:
            if type(arg) is np.ndarray and arg.size >= threads_from:
                return parallel(*args)
        return serial(*args)

    call.__name__ = name
    return call


@inlined
def share(count: int, parts: int, part: int) -> tuple[int, int]:
    """The start and the end of one of `parts` nearly equal pieces of range(count)."""
    return count * part // parts, count * (part + 1) // parts
