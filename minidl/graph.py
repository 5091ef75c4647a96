"""Record the kernels of one step, then run them again and again without the Python that chose them."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from minidl.array import Storage, serial_numbers
from minidl.device import Device, turn

Result = TypeVar("Result")


class Graph(Generic[Result]):
    """The kernels that `step` asks for: a CUDA graph on a card, a list of calls elsewhere.

    Capturing runs no kernel. Each replay uses the same addresses, so new inputs are written into the arrays that the
    step read, and the outputs appear in the arrays that it returned. Run the step once in the ordinary way first, so
    that whatever it makes on first use exists.
    """

    def __init__(self, step: Callable[[], Result], device: Device) -> None:
        self._device = device
        with turn:
            self._capture(step, device)

    def _capture(self, step: Callable[[], Result], device: Device) -> None:
        def work() -> None:
            self._result = step()

        # Every replay writes to the blocks that the step used, so nothing else may ever be given them. The graph takes
        # the pool's spare blocks for its own, and holds on to the older storages that its kernels touch.
        shared_pool = device.pool
        self._pool = device.pool = defaultdict(list, {size: spare.copy() for size, spare in shared_pool.items()})
        for spare in shared_pool.values():
            spare.clear()
        self._storages: set[Storage] = set()
        device.captured, device.capture_began = self._storages, next(serial_numbers)
        device.epoch += 1
        try:
            self._replay = device.record(work)
        finally:
            device.pool, device.captured = shared_pool, None
            device.epoch += 1

    def __call__(self) -> Result:
        with turn:
            self._replay()
            self._device.epoch += 1
        return self._result
