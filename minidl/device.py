"""A device: memory to keep arrays in, and a way to run kernels on them."""

from __future__ import annotations

import os
import threading
from collections import defaultdict
from collections.abc import Callable
from functools import cache, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import psutil

if TYPE_CHECKING:
    from minidl.array import Array, Storage

Made = TypeVar("Made")
Pool = defaultdict[int, list[Any]]  # size in bytes -> the blocks of that size that nothing is using

# Python threads take turns at the devices. A capture is one long turn, or it would swallow another thread's kernels.
# And one of Numba's threading layers aborts if two Python threads enter it.
turn = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit it from a thread that it does not have
    os.register_at_fork(before=turn.acquire, after_in_parent=turn.release, after_in_child=turn.release)


def made_once(make: Callable[[Any], Made]) -> Callable[[Any], Made]:
    """For what there must be only one of. With `cache` alone, two threads that ask together each make their own."""
    cached = cache(make)

    @wraps(make)
    def ask(key: Any) -> Made:
        with turn:
            return cached(key)

    return ask


def aligned_bytes(size: int) -> np.ndarray:
    """Memory that starts on a cache line, because a vector load that straddles two lines costs double."""
    spare = np.empty(size + 64, np.uint8)
    start = -spare.ctypes.data % 64
    return spare[start : start + size]


class Device:
    """A device whose memory is the computer's own. A graphics card overrides the methods that touch memory."""

    name: str  # what users call it: "cpu", "cuda" or "emulator"
    backend: str  # the package that holds its kernels
    has_float64 = False
    has_tensor_cores = False
    can_capture = True  # false while steps talk to other processes in a way that a replay could not repeat

    def __init__(self) -> None:
        self.pool: Pool = defaultdict(list)
        self.epoch = 0  # goes up whenever a graph may have written to arrays without their versions knowing
        self.captured: set[Storage] | None = None  # while a graph is being captured, the older storages that it uses
        self.capture_began = 0  # the serial number of the first storage that the capture made
        self._calls: list[tuple[Callable[..., None], tuple[Any, ...]]] | None = None

    # Memory

    def memory(self) -> int:
        """How many bytes it has in all."""
        return psutil.virtual_memory().total

    def check_room(self, size: int, what: str) -> None:
        """Refuse beforehand: a laptop that runs out of memory freezes, or kills the program without a word."""
        if size > self.memory():
            raise MemoryError(
                f"{what} needs about {size / 1e9:,.1f} GB, but {self.name!r} has {self.memory() / 1e9:,.1f} GB"
            )

    def allocate(self, size: int) -> Any:
        """Return a new block of `size` bytes, or raise MemoryError."""
        return aligned_bytes(size)

    def take(self, size: int) -> Any:
        """Return a block from the pool if there is one: fresh memory costs several times more than used memory."""
        try:
            return self.pool[size].pop()
        except IndexError:
            pass
        try:
            return self.allocate(size)
        except MemoryError:
            for spare in self.pool.values():
                spare.clear()
            return self.allocate(size)

    def view(self, array: Array) -> np.ndarray:
        """The array's own memory, as NumPy sees it."""
        return np.ndarray(array.shape, array.dtype, array.storage.block)

    def upload(self, array: Array, values: np.ndarray) -> None:
        """Copy contiguous `values`, of the array's shape and dtype, into it."""
        self.view(array)[...] = values

    def download(self, array: Array) -> np.ndarray:
        """Wait for the kernels that write the array, and return a copy of it."""
        return self.view(array).copy()

    # Kernels

    def run(self, kernel: Callable[..., None], args: tuple[Any, ...], outputs: int) -> None:
        """Run one of the backend's kernels. The first `outputs` arguments are the ones that it writes."""
        kernel(*args)

    def call(self, function: Callable[..., None], *args: Any) -> None:
        """Call `function` now or, while recording, at each replay."""
        if self._calls is None:
            function(*args)
        else:
            self._calls.append((function, args))

    def is_capturing(self) -> bool:
        """Whether this thread is. If another is, wait until it has finished."""
        with turn:
            return self.captured is not None

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """Note the kernels that `work` asks for, without running them. Return a function that runs them."""
        calls = self._calls = []
        try:
            work()
        finally:
            self._calls = None

        def replay() -> None:
            for function, args in calls:
                function(*args)

        return replay


class Gpu(Device):
    """A device that runs the `@cuda.jit` kernels of minidl.cuda."""

    backend = "minidl.cuda"
    card = 0  # which of the machine's to use, counting round again if there are fewer. Each MPI rank takes the next
    capability: tuple[int, int]  # (7, 5) on a T4, (9, 0) on an H100
    processors: int  # streaming multiprocessors: a grid needs at least this many blocks to fill the card

    def launch(
        self, kernel: Any, grid: int | tuple[int, ...], block: int | tuple[int, ...], *args: Any, shared_bytes: int = 0
    ) -> None:
        """What `kernel[grid, block, stream, shared_bytes](*args)` is in Numba.

        An argument is an Array on this device, a NumPy or Python number, a tuple of them, or None.
        The kernel sees a bfloat16 array as uint16.
        """
        raise NotImplementedError
