"""minidl: a deep-learning framework that is small enough to read. Start at tensor.py, and docs/architecture.md."""

from importlib import import_module
from typing import Any

from minidl.tensor import Tensor  # first: it imports the ops, which import it

# isort: split
from minidl import layers, models, ops, optim
from minidl.creation import arange, ones, randn, zeros
from minidl.function import Function
from minidl.precision import autocast
from minidl.random import seed
from minidl.tape import no_grad
from minidl.training import train

__all__ = [
    "Function", "Tensor", "arange", "autocast", "emulator", "inspection", "layers", "models", "no_grad", "ones", "ops",
    "optim", "override", "randn", "seed", "train", "zeros",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """These are imported when they are first used, since they load Numba's compiler or matplotlib."""
    if name in ("emulator", "inspection"):
        return import_module(f"minidl.{name}")
    if name == "override":
        return import_module("minidl.inspection.overriding").override
    raise AttributeError(f"module 'minidl' has no attribute {name!r}")
