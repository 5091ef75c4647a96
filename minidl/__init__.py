"""minidl: a deep-learning framework that is small enough to read. Start at tensor.py, and docs/architecture.md."""

from minidl.tensor import Tensor  # first: it imports the ops, which import it

# isort: split
from minidl import ops
from minidl.creation import arange, ones, randn, zeros
from minidl.function import Function
from minidl.precision import autocast
from minidl.random import seed
from minidl.tape import no_grad

__all__ = ["Function", "Tensor", "arange", "autocast", "no_grad", "ones", "ops", "randn", "seed", "zeros"]
