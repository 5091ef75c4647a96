"""minidl: a deep-learning framework that is small enough to read. Start at tensor.py, and docs/architecture.md."""

from importlib import import_module
from types import ModuleType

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
    "Function", "Tensor", "arange", "autocast", "emulator", "layers", "models", "no_grad", "ones", "ops", "optim",
    "randn", "seed", "train", "zeros",
]  # fmt: skip


def __getattr__(name: str) -> ModuleType:
    """`minidl.emulator` is imported when it is first used, since it loads Numba's compiler."""
    if name == "emulator":
        return import_module("minidl.emulator")
    raise AttributeError(f"module 'minidl' has no attribute {name!r}")
