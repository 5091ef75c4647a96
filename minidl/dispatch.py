"""From a kernel's contract and a device to the function that does the work."""

from collections.abc import Callable, Iterator
from functools import cache
from importlib import import_module
from typing import Any

from minidl.array import Array
from minidl.device import Device, made_once, turn
from minidl.kernels.contract import Contract

# Each is imported when it is first asked for, so that a laptop never loads CUDA.
DEVICES = {
    "cpu": ("minidl.cpu.device", "Cpu"),
    "cuda": ("minidl.cuda.device", "Cuda"),
    "emulator": ("minidl.emulator.device", "Emulator"),
}


@made_once
def get_device(name: str) -> Device:
    if name not in DEVICES:
        raise ValueError(f"unknown device {name!r}: choose from {', '.join(map(repr, DEVICES))}")
    module, kind = DEVICES[name]
    return getattr(import_module(module), kind)()


@cache
def find_kernel(contract: Contract, backend: str) -> Callable[..., None]:
    """The contract `softmax` in kernels/softmax.py is met by `softmax` in cpu/softmax.py and in cuda/softmax.py."""
    return getattr(import_module(f"{backend}.{contract.family}"), contract.name)


def arrays_in(args: tuple[Any, ...] | list[Any]) -> Iterator[Array]:
    for arg in args:
        if isinstance(arg, Array):
            yield arg
        elif isinstance(arg, list):
            yield from arrays_in(arg)


def run(contract: Contract, *args: Any) -> None:
    """Run a kernel on the device that holds its arrays."""
    outputs = list(arrays_in(args[: contract.outputs]))
    if not any(output.size for output in outputs):
        return
    device = outputs[0].device
    with turn:
        for array in arrays_in(args):
            if array.device is not device:
                raise ValueError(f"{contract.name}: got arrays on both {device.name!r} and {array.device.name!r}")
            if device.captured is not None and array.storage.serial < device.capture_began:
                device.captured.add(array.storage)
        for output in outputs:
            output.storage.version += 1
        launch(contract, device, args)


def launch(contract: Contract, device: Device, args: tuple[Any, ...]) -> None:
    """Every kernel passes through here, which is where `override` and the profiler step in."""
    device.run(find_kernel(contract, device.backend), args, contract.outputs)
