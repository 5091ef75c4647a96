"""Putting your own code into the real model."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from minidl import dispatch
from minidl.array import Array, wide
from minidl.device import Device
from minidl.function import Function
from minidl.inspection.hooks import around, op_name
from minidl.kernels.contract import Contract
from minidl.tape import mode
from minidl.tensor import Tensor

# Each op that can be replaced, and the arguments of its Function that a replacement is given.
OPS = {
    **dict.fromkeys(["relu", "sigmoid", "silu", "gelu", "exp", "log", "sqrt", "tanh"], slice(1)),
    **dict.fromkeys(["add", "subtract", "multiply", "divide"], slice(1, 3)),
    **dict.fromkeys(["softmax", "log_softmax", "swiglu", "rms_norm", "layer_norm", "rms_norm_gated"], slice(None)),
    **dict.fromkeys(["attention", "cross_entropy", "top_k"], slice(None)),
    "rope": slice(3),
}
# A fused op, and the ops and kernels that its composed form is made of.
MADE_OF = {
    "attention": {"softmax", "softmax_backward", "matmul"},
    "grouped_linear": {"matmul"},
    "swiglu": {"silu"},
    "rms_norm_gated": {"silu"},
    "cross_entropy": {"log_softmax"},
}
KERNELS = [
    "matmul", "grouped_matmul", "grouped_outer", "attention", "attention_backward", "softmax", "softmax_backward",
    "rms_norm", "rms_norm_backward", "layer_norm", "layer_norm_backward", "swiglu", "swiglu_backward", "reduce_sum",
    "take_rows", "add_rows", "top_k", "sort_routes", "combine", "combine_backward", "adamw",
]  # fmt: skip
TARGETS = [*OPS, *(f"{name}.backward" for name in OPS), *(f"kernels.{name}" for name in KERNELS)]


@contextmanager
def override(target: str, replacement: Callable[..., Any]) -> Iterator[None]:
    """Inside the `with`, use `replacement` for an op ("softmax"), a backward ("softmax.backward") or a kernel
    ("kernels.softmax"). docs/inspection.md says what each is given.

    A fused op that would have passed it by runs in its composed form. If it is never called, there is a warning.
    """
    if target not in TARGETS:
        raise ValueError(f"override: there is no target {target!r}. Choose from {', '.join(TARGETS)}")
    if not callable(replacement):
        raise TypeError(f"override: the replacement must be a function, got {type(replacement).__name__}")
    mine, name = Replacement(target, replacement), target.removeprefix("kernels.").removesuffix(".backward")

    def on_op(apply: Callable[..., Any], kind: Any, *args: Any) -> Any:
        op = op_name(kind, args) if kind.__module__.startswith("minidl.") else None
        if mine.running or op is None:
            return apply(kind, *args)  # so that a replacement may itself use what it replaces
        if op == name and not target.startswith("kernels."):
            if target.endswith(".backward"):
                return as_backward(mine, apply, kind, args, OPS[name])
            return as_op(mine, args, OPS[name])
        return kind.composed(*args) if name in MADE_OF.get(op, ()) else apply(kind, *args)

    def on_kernel(launch: Callable[..., None], contract: Contract, device: Device, args: tuple[Any, ...]) -> None:
        if contract.name != name or mine.running:
            return launch(contract, device, args)
        as_kernel(mine, contract, args)

    with ExitStack() as hooks:
        hooks.enter_context(around(Function, "apply", on_op))
        if target.startswith("kernels."):
            hooks.enter_context(around(dispatch, "launch", on_kernel))
        yield
    if not mine.calls:
        hint = " Both the forward pass and backward() belong inside the `with`." * ("backward" in target)
        warnings.warn(f"override: nothing called your {target}, so it has not been tried.{hint}", stacklevel=3)


class Replacement:
    def __init__(self, target: str, function: Callable[..., Any]) -> None:
        self.target, self.function, self.calls, self.running = target, function, 0, False

    def __call__(self, *args: Any) -> Any:
        self.calls, self.running = self.calls + 1, True
        try:
            return self.function(*args)
        finally:
            self.running = False


def arguments(mine: Replacement, args: tuple[Any, ...], given: slice) -> tuple[Any, ...]:
    if mine.target.startswith("rope"):  # of the tables, just the rows for these tokens
        x, cos, sin, past = args
        start = 0 if past is None else past.item()
        return x, cos[start : start + x.shape[1]], sin[start : start + x.shape[1]]
    return args[given]


def as_op(mine: Replacement, args: tuple[Any, ...], given: slice) -> Any:
    result = mine(*arguments(mine, args, given))
    first = result[0] if isinstance(result, tuple) else result
    if not isinstance(first, Tensor):
        raise TypeError(f"your {mine.target} must return a Tensor, but returned {type(first).__name__}")
    if not first.requires_grad and mode.recording and any(getattr(x, "requires_grad", False) for x in args):
        raise RuntimeError(
            f"your {mine.target} returned a Tensor that is not on the tape, so no gradient would pass through it. "
            "Build it from Tensor ops, or make it a minidl.Function"
        )
    return result


def as_backward(mine: Replacement, apply: Callable[..., Any], kind: Any, args: tuple[Any, ...], given: slice) -> Any:
    """The op's own forward. The replacement is given the output's gradient and the inputs, in NumPy."""

    def backward(node: Function, grad: Tensor, *_: None) -> list[Tensor | None]:
        results = mine(*map(on_host, (grad, *arguments(mine, args, given))))
        results = list(results) if isinstance(results, tuple | list) else [results]
        grads = [None if x is None else Tensor(x, dtype=grad.dtype, device=grad.device) for x in results]
        return [None] * (given.start or 0) + grads

    return apply(type(kind.__name__, (kind,), {"backward": backward, "__module__": "yours"}), *args)


def on_host(value: Any) -> Any:
    if isinstance(value, list):
        return [on_host(item) for item in value]
    return value.numpy().astype(wide(value.dtype), copy=False) if isinstance(value, Array | Tensor) else value


def as_kernel(mine: Replacement, contract: Contract, args: tuple[Any, ...]) -> None:
    """The replacement gets NumPy copies, wherever the arrays are, and what it writes is copied back."""
    copies = [on_host(arg) for arg in args]
    pairs = [
        pair
        for arrays, values in zip(args[: contract.outputs], copies, strict=False)
        for pair in (zip(arrays, values, strict=True) if isinstance(arrays, list) else [(arrays, values)])
    ]
    if contract.name != "adamw":  # which reads what it writes
        for _, values in pairs:
            values[...] = np.nan if values.dtype.kind == "f" else -1  # so that an element that it forgets shows
    if mine(*copies) is not None:
        raise TypeError(f"your {mine.target} returned a value. A kernel writes into its first arguments: out[:] = ...")
    for array, values in pairs:
        array.write(values)
