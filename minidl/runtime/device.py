"""A device: memory to keep arrays in, and a way to run kernels on them."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

from minidl.kernels import bounds
from minidl.kernels.contract import Contract
from minidl.runtime import faults
from minidl.runtime.array import Array
from minidl.runtime.dtypes import BFLOAT16, DTYPES, FLOAT16, HALVES
from minidl.runtime.errors import CaptureError
from minidl.runtime.first_use import made_once
from minidl.runtime.pool import Pool
from minidl.runtime.recording import current
from minidl.runtime.threads import turn

# Each is imported when it is first asked for, so that a laptop never loads CUDA.
DEVICES = {
    "cpu": ("minidl.cpu.device", "Cpu"),
    "cuda": ("minidl.cuda.device", "Cuda"),
    "emulator": ("minidl.emulator.device", "Emulator"),
}


@made_once
def get_device(name: str) -> Device:
    if name not in DEVICES:
        hint = ". For a dtype, use astype() or minidl.autocast()" if str(name) in map(str, DTYPES) else ""
        raise ValueError(f"unknown device {name!r}: choose from {', '.join(map(repr, DEVICES))}{hint}")
    module, kind = DEVICES[name]
    return getattr(import_module(module), kind)()


def from_numpy(values: np.ndarray, device: Device) -> Array:
    return Array(values.shape, values.dtype, device).write(values)


def unusable(array: Array, device: Device) -> Exception:
    """The error for an array that has no memory on `device`."""
    if array.device is not device:
        return ValueError(f"a kernel on {device.name!r} cannot use an array on {array.device.name!r}")
    return CaptureError(
        "this Tensor has no values: it was made by a call of a captured function that did not finish, or that another "
        "thread is still tracing"
    )


class Device:
    """All that minidl asks of a device. cpu/device.py, cuda/device.py and emulator/device.py each answer it."""

    name: str  # what users call it: "cpu", "cuda" or "emulator"
    backend: str  # the package that holds its kernels
    has_float64 = False
    tensor_core_dtypes: tuple[np.dtype, ...] = ()  # what its tensor cores can multiply, the better one first
    fuses = False  # whether it has the kernels of kernels/fused.py

    def __init__(self) -> None:
        self.pool = Pool(self)

    @property
    def has_tensor_cores(self) -> bool:
        """Whether they take bfloat16."""
        return BFLOAT16 in self.tensor_core_dtypes

    # Memory

    def memory(self) -> int:
        """How many bytes it has in all."""
        raise NotImplementedError

    def check_room(self, size: int, what: str) -> None:
        """Refuse beforehand: a laptop that runs out of memory freezes, or kills the program without a word."""
        if size > self.memory():
            raise MemoryError(
                f"{what} needs about {size / 1e9:,.1f} GB, but {self.name!r} has {self.memory() / 1e9:,.1f} GB"
            )

    def allocate(self, size: int) -> Any:
        """Return a new block of `size` bytes, or raise MemoryError."""
        raise NotImplementedError

    def part_of(self, block: Any, offset: int, size: int) -> Any:
        """A block that is `size` bytes of another, and keeps that from being freed."""
        raise NotImplementedError

    def free_unwanted(self) -> None:
        """Free the blocks that nothing refers to, if they were not freed at once."""

    def upload(self, array: Array, values: np.ndarray) -> None:
        """Copy contiguous `values`, of the array's shape and dtype, into it."""
        raise NotImplementedError

    def download(self, array: Array) -> np.ndarray:
        """Wait for the kernels that write an array, and return a copy of it on the host."""
        raise NotImplementedError

    def read(self, array: Array) -> np.ndarray:
        """`download`, on the user's behalf."""
        if current.recorder is not None:
            current.recorder.read_value()
        with turn:
            self.raise_faults()
            return self.download(array)

    def synchronize(self) -> None:
        """Wait for everything that has been launched."""

    # Kernels

    def run(self, contract: Contract, args: tuple[Any, ...]) -> None:
        """Run this device's kernel for a contract."""
        contract.kernels[self.backend](*args)

    def check_indices(self, ids: Array, limit: int, allowed: int, what: str) -> None:
        """Raise IndexError unless every id is in range(limit), or is `allowed`."""
        raise NotImplementedError

    def raise_faults(self) -> None:
        """Raise any error that a replay could not stop for."""

    # Replays

    def call(self, function: Callable[..., None], *args: Any) -> None:
        """Call a Python function now or, while recording, at each replay."""
        raise NotImplementedError

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Note the kernels that `work` asks for, without running them. Return a function that runs them."""
        raise NotImplementedError

    def aside(self, work: Callable[[], None]) -> None:
        """While recording: the kernels that `work` asks for may run at any time from now until `join`, in order."""
        work()

    def join(self) -> None:
        """Whatever is recorded after this waits for those."""


class Gpu(Device):
    """A device that runs the `@cuda.jit` kernels of minidl.cuda."""

    backend = "minidl.cuda"
    fuses = True
    index = 0  # which of the machine's GPUs to use, counting round again if there are fewer. Each rank takes the next
    capability: tuple[int, int]  # (7, 5) on a T4, (9, 0) on an H100
    sm_count: int  # streaming multiprocessors (SMs): a grid needs at least this many blocks to fill the GPU

    def __init__(self) -> None:
        super().__init__()
        self.faults = faults.Faults(self)

    @property
    def tensor_core_dtypes(self) -> tuple[np.dtype, ...]:  # type: ignore[override]
        return HALVES if self.capability >= (8, 0) else (FLOAT16,)

    def launch(
        self, kernel: Any, grid: int | tuple[int, ...], block: int | tuple[int, ...], *args: Any, shared_bytes: int = 0
    ) -> None:
        """What `kernel[grid, block, stream, shared_bytes](*args)` is in Numba.

        An argument is an Array on this device, a NumPy or Python number, a tuple of them, or None.
        The kernel sees a bfloat16 array as uint16.
        """
        raise NotImplementedError

    def check_indices(self, ids: Array, limit: int, allowed: int, what: str) -> None:
        if current.trace is not None:
            return self.faults.check_later(ids, limit, allowed, what)
        with turn:
            self.raise_faults()
            bounds.check_indices.reference(self.download(ids), limit, allowed, what)

    def raise_faults(self) -> None:
        self.faults.raise_any()

    @property
    def processors(self) -> int:
        """What the first release's notebooks call `sm_count`."""
        return self.sm_count
