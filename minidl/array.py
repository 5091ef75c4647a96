"""Arrays: contiguous numbers on a device. They know nothing of gradients."""

from __future__ import annotations

import contextlib
import itertools
import math
from typing import Any, ClassVar

import ml_dtypes
import numpy as np

from minidl.device import Device, turn

FLOAT32 = np.dtype("float32")
FLOAT64 = np.dtype("float64")
BFLOAT16 = np.dtype(ml_dtypes.bfloat16)  # the upper half of a float32: the same range, with 3 digits in place of 7
INT64 = np.dtype("int64")
BOOL = np.dtype("bool")
FLOATS = (BFLOAT16, FLOAT32, FLOAT64)
DTYPES = (BOOL, INT64, *FLOATS)  # where two meet in an operation, the later one wins

Shape = tuple[int, ...]

serial_numbers = itertools.count()


def as_dtype(name: Any) -> np.dtype:
    for dtype in DTYPES:
        with contextlib.suppress(TypeError):
            if name is not None and dtype == name:
                return dtype
    raise TypeError(f"unknown dtype {name!r}: choose from {', '.join(map(str, DTYPES))}")


def wide(dtype: np.dtype) -> np.dtype:
    """The dtype in which arithmetic on `dtype` is done."""
    return FLOAT32 if dtype == BFLOAT16 else dtype


def block_size(size: int) -> int:
    """Round up by at most an eighth, so that arrays of nearly the same size can use one another's blocks."""
    step = max(256, 1 << max(size.bit_length() - 4, 0))
    return max(step, -(-size // step) * step)


class Storage:
    """A block of a device's memory, which goes back to the pool when its last array is gone."""

    __slots__ = ("block", "device", "home", "rounded", "serial", "shared", "version")
    # Blocks in use, by serial. Without this, the garbage collector would free one whose storage died in a cycle.
    lent: ClassVar[dict[int, Any]] = {}

    def __init__(self, size: int, device: Device) -> None:
        size = block_size(size)
        with turn:
            self.block = device.take(size)
            self.home = device.pool[size]
            self.serial = next(serial_numbers)  # tells which of two storages is the older
        self.device = device
        self.lent[self.serial] = self.block
        self.version = 0  # counts the writes, so that the tape can tell when a saved value has changed
        self.shared = False  # once true, it must be copied before it can become a tensor's `grad`
        self.rounded: tuple[Array, tuple[int, int]] | None = None  # a bfloat16 copy, and when it was made

    def __del__(self) -> None:
        if hasattr(self, "home"):  # it has none if the memory ran out
            self.home.append(self.lent.pop(self.serial))


class Array:
    """A shape and a dtype laid over a storage, in row-major order with no gaps."""

    __slots__ = ("device", "dtype", "shape", "size", "storage")

    def __init__(self, storage: Storage, shape: Shape, dtype: np.dtype) -> None:
        self.storage = storage
        self.device: Any = storage.device
        self.shape = shape
        self.size = math.prod(shape)
        self.dtype = dtype

    @staticmethod
    def empty(shape: Shape, dtype: np.dtype, device: Device) -> Array:
        """An array that holds whatever its block held last."""
        if dtype == FLOAT64 and not device.has_float64:
            raise TypeError(f"float64 is for the CPU only: use float32 on {device.name!r}")
        return Array(Storage(math.prod(shape) * dtype.itemsize, device), shape, dtype)

    @staticmethod
    def from_numpy(values: np.ndarray, device: Device) -> Array:
        array = Array.empty(values.shape, values.dtype, device)
        array.write(values)
        return array

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: int) -> Array:
        """Another view of the same storage."""
        assert math.prod(shape) == self.size, f"{self.shape} cannot be viewed as {shape}"
        return Array(self.storage, shape, self.dtype)

    def write(self, values: np.ndarray) -> None:
        """Copy values from the host into the array."""
        with turn:
            self._refuse_in_capture()
            self.storage.version += 1
            self.device.upload(self, np.ascontiguousarray(values, self.dtype).reshape(self.shape))

    def numpy(self) -> np.ndarray:
        """Copy the array to the host."""
        with turn:
            self._refuse_in_capture()
            return self.device.download(self)

    def _refuse_in_capture(self) -> None:
        if self.device.captured is not None:
            raise RuntimeError("a captured step cannot copy values to or from the host: a replay would not repeat it")
