"""Random numbers. New tensors are drawn on the host, and dropout's masks on the device that needs them."""

import numpy as np

from minidl import formulas, kernels
from minidl.array import INT64, Array
from minidl.device import Device
from minidl.dispatch import run

generator = np.random.default_rng()
first_key = generator.integers(1 << 62, size=1)
counters: dict[Device, Array] = {}  # each device's next key. It lives there, so that each replay of a graph moves on.


def checked_seed(value: int) -> int:
    if not isinstance(value, int | np.integer) or value < 0:
        raise ValueError(f"seed: expected a whole number from 0 up, got {value!r}")
    return int(value)


def seed(value: int) -> None:
    """Make every random number from here on repeatable. They are the same on every device."""
    generator.bit_generator.state = np.random.PCG64(checked_seed(value)).state
    first_key[:] = generator.integers(1 << 62)
    for counter in counters.values():
        counter.write(first_key)


def next_key(device: Device) -> Array:
    """A key (1,) that names a stream of `formulas.uniform` that nothing has used."""
    if device not in counters:
        counters[device] = Array.from_numpy(first_key, device)
    key = Array.empty((1,), INT64, device)
    run(kernels.elementwise, key, formulas.identity, counters[device])
    run(kernels.elementwise, counters[device], formulas.add, key, np.int64(1))
    return key
