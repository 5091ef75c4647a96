"""The CPU as a device. It hands NumPy views to the kernels, and spares most of them from knowing about bfloat16."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import prange

from minidl.array import BFLOAT16, FLOAT32, Array
from minidl.cpu.jit import kernel
from minidl.cpu.scalar import widen
from minidl.device import Device

# The arguments that a kernel takes as raw bfloat16: those that it only moves, and weights, which are too large to copy.
TAKES_BFLOAT16 = {
    "copy_strided": (0, 1),
    "take_rows": (0, 1),
    "write_cache": (0, 1),
    "matmul": (2,),
    "grouped_matmul": (2,),
}


@kernel
def widen_all(out: np.ndarray, bits: np.ndarray) -> None:
    for i in prange(len(out)):
        out[i] = widen(bits[i])


@kernel
def round_all(out: np.ndarray, x: np.ndarray) -> None:
    """Keep the upper 16 bits of each float32, rounding to the nearest, and ties to even."""
    for i in prange(len(out)):
        bits = np.int64(np.float32(x[i]).view(np.uint32))
        out[i] = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16 if x[i] == x[i] else 0x7FC0


class Cpu(Device):
    name = "cpu"
    backend = "minidl.cpu"
    has_float64 = True

    def run(self, kernel: Callable[..., None], args: tuple[Any, ...], outputs: int) -> None:
        widened = list(args)
        to_round = []
        for i, arg in enumerate(args):
            if type(arg) is Array and arg.dtype == BFLOAT16 and i not in TAKES_BFLOAT16.get(kernel.__name__, ()):
                widened[i] = Array.empty(arg.shape, FLOAT32, self)
                if i < outputs:
                    to_round.append((arg, widened[i]))
                else:
                    self.convert(widen_all, widened[i], arg)
        self.call(kernel, *map(self.unwrap, widened))
        for out, result in to_round:
            self.convert(round_all, out, result)

    def convert(self, kernel: Callable[..., None], out: Array, x: Array) -> None:
        self.call(kernel, self.unwrap(out).reshape(-1), self.unwrap(x).reshape(-1))

    def unwrap(self, arg: Any) -> Any:
        if type(arg) is Array:
            return self.view(arg).view(np.uint16) if arg.dtype == BFLOAT16 else self.view(arg)
        return [self.unwrap(item) for item in arg] if type(arg) is list else arg
