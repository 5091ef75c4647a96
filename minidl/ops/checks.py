"""What ops check before they run a kernel. Each error names the op and the values that it was given."""

import math
from numbers import Real
from typing import Any

import numpy as np

from minidl import kernels
from minidl.array import BOOL, DTYPES, FLOAT64, FLOATS, INT64, Array, Shape
from minidl.device import Device, made_once
from minidl.dispatch import run
from minidl.ops.arrays import flat
from minidl.tensor import Tensor


def tensors(op: str, **named: Any) -> None:
    """All are Tensors, on one device."""
    for name, value in named.items():
        if not isinstance(value, Tensor):
            raise TypeError(f"{op}: {name} must be a Tensor, got {type(value).__name__}")
    if len({value.device for value in named.values()}) > 1:
        places = ", ".join(f"{name} is on {value.device!r}" for name, value in named.items())
        raise ValueError(f"{op}: {places}. Move them to one device with .to()")


def floats(op: str, **named: Any) -> np.dtype:
    """All are floating-point Tensors on one device, and float64 is not mixed with others. Returns the widest dtype."""
    tensors(op, **named)
    for name, value in named.items():
        if value.dtype not in FLOATS:
            raise TypeError(f"{op}: {name} must be floating-point, got {value.dtype}. Use .astype('float32')")
    if len({value.dtype == FLOAT64 for value in named.values()}) > 1:
        dtypes = ", ".join(f"{name} is {value.dtype}" for name, value in named.items())
        raise TypeError(f"{op}: {dtypes}. Make all of them float64, or none")
    return max((value.dtype for value in named.values()), key=DTYPES.index)


def beside(op: str, name: str, value: Any, other: Tensor, dtype: np.dtype) -> Tensor:
    """An index or a mask for `other`, as a Tensor on its device. It may be given as a list or a NumPy array."""
    if not isinstance(value, Tensor):
        value = Tensor(value, dtype=None if np.size(value) else dtype, device=other.device)
    tensors(op, **{name: value, "the data": other})
    if value.dtype != dtype:
        raise TypeError(f"{op}: {name} must be {'booleans' if dtype == BOOL else 'integers'}, got {value.dtype}")
    return value


def shape(op: str, name: str, value: Tensor, expected: Shape) -> None:
    if value.shape != expected:
        raise ValueError(f"{op}: {name} must have shape {expected}, got {value.shape}")


def axis(op: str, axis: Any, shape: Shape, extra: int = 0) -> int:
    """The axis, counted from the front. `extra` allows for axes that the op adds."""
    ndim = len(shape) + extra
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"{op}: an axis is an integer, got {axis!r}")
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(f"{op}: there is no axis {axis} in shape {shape}")
    return int(axis) % ndim


def number(op: str, name: str, value: Any) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{op}: {name} must be a finite number, got {value!r}")
    return float(value)


def positive(op: str, name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise ValueError(f"{op}: {name} must be a finite number above 0, got {value!r}")
    return float(value)


def counts(op: str, **named: Any) -> None:
    for name, value in named.items():
        if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
            raise ValueError(f"{op}: {name} must be a whole number from 1 up, got {value!r}")


@made_once
def fault_flag(device: Device) -> Array:
    """Set to 1 by a bad index in a captured step, which cannot stop to raise an error."""
    return Array.from_numpy(np.zeros(1, INT64), device)


def indices(op: str, name: str, ids: Tensor, limit: int, allowed: int | None = None) -> None:
    """Every id is in range(limit), or is `allowed`."""
    device = ids.array.device
    flag = fault_flag(device)  # asked for in any case, so that it exists before a capture
    if device.is_capturing():
        return run(kernels.flag_bad_indices, flag, flat(ids), limit, allowed or 0)
    values = ids.numpy()
    bad = np.argwhere(((values < 0) | (values >= limit)) & (values != allowed))
    if len(bad):
        where = tuple(bad[0].tolist())
        raise IndexError(f"{op}: {name}{list(where) or ''} is {values[where]}, but must be from 0 to {limit - 1}")
