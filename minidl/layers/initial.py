"""The values that parameters start from."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

from minidl import random
from minidl.array import FLOAT32, Array, Shape, Storage
from minidl.dispatch import get_device
from minidl.layers.layer import Parameter


class Mode(threading.local):
    blank = False
    deviation: float | None = None


mode = Mode()


@contextmanager
def setting(name: str, value: Any) -> Iterator[None]:
    before = getattr(mode, name)
    setattr(mode, name, value)
    try:
        yield
    finally:
        setattr(mode, name, before)


def blank_parameters() -> AbstractContextManager[None]:
    """Layers made in this block get parameters with a shape but no memory, for the caller to give arrays to.

    Drawing a billion numbers only to overwrite them with a checkpoint's would take longer than reading it.
    """
    return setting("blank", True)


def small_weights(deviation: float) -> AbstractContextManager[None]:
    """Layers made in this block start as a transformer's do: with normal weights of this deviation, and zero biases."""
    return setting("deviation", deviation)


def blank(shape: Shape) -> Parameter:
    parameter = Parameter(0.0)
    parameter.array = Array(Storage(0, get_device("cpu")), shape, FLOAT32)
    return parameter


def constant(shape: Shape, value: float) -> Parameter:
    return blank(shape) if mode.blank else Parameter(np.full(shape, value, np.float32))


def normal(shape: Shape) -> Parameter:
    if mode.blank:
        return blank(shape)
    return Parameter(random.generator.standard_normal(shape, np.float32) * (mode.deviation or 1))


def uniform(shape: Shape, inputs: int) -> Parameter:
    """Within ±1 / sqrt(inputs), so that a sum over the inputs is of the same size however many there are."""
    return blank(shape) if mode.blank else Parameter(random.generator.uniform(-1, 1, shape) / np.sqrt(inputs))


def weight(shape: Shape) -> Parameter:
    """For a matrix (..., outputs, inputs)."""
    return normal(shape) if mode.deviation else uniform(shape, shape[-1])


def bias(shape: Shape, inputs: int) -> Parameter:
    return constant(shape, 0) if mode.deviation else uniform(shape, inputs)
