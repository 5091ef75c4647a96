"""@njit, with the options that all of minidl's CPU code shares."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

from numba import njit

from minidl.cpu.cache import KernelCache
from minidl.cpu.pipeline import Pipeline
from minidl.runtime.compile_cache import claim, without_collecting

OPTIONS = {
    # Let LLVM fuse multiplies with adds and reorder sums, which it must do to use vectors. `fastmath=True` would also
    # let it assume that NaN and infinity never occur.
    "fastmath": {"contract", "reassoc"},
    "error_model": "numpy",  # 1 / 0 is inf, and no exception
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so their views of arrays need no reference counts
}


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """A function that only compiled code calls."""
    return njit(function, pipeline_class=Pipeline, **{**OPTIONS, "no_cpython_wrapper": True, **options})


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for the inside of a loop, which LLVM can only turn into vectors if it holds no call."""
    return helper(function, forceinline=True, fastmath={"contract"})


def pasted(function: Callable[..., Any]) -> Any:
    """A helper that Numba copies into its caller. Compiled alone, it and all that it calls would be optimised twice."""
    return helper(function, inline="always")


def renamed(function: Any, name: str) -> Any:
    """Machine code is linked by name, so each variant of a function needs a name of its own."""
    copy = FunctionType(function.__code__, function.__globals__, name, None, function.__closure__)
    copy.__qualname__ = name
    return copy


def compile_lazily(function: Any, name: str, source: str) -> Any:
    """A function that Python calls. It is kept on disk until the module `source`, or one that it imports, is edited."""
    dispatcher = njit(renamed(function, name), pipeline_class=Pipeline, **OPTIONS)
    dispatcher._cache = cache = KernelCache(source, name)
    load_or_compile = dispatcher.compile

    def compile_once(arguments: Any) -> Any:
        with claim(cache.path(arguments, dispatcher.targetctx.codegen().magic_tuple())), without_collecting():
            return load_or_compile(arguments)

    dispatcher.compile = compile_once
    return dispatcher
