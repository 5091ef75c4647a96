"""Running a lesson's kernel on an NVIDIA card, for those who have one."""

import time
from typing import Any

import numpy as np

from minidl.array import Array
from minidl.dispatch import get_device

LAUNCHES = 10


def find_card() -> Any:
    """The device "cuda", or None. It prints which card that is, or why there is none."""
    try:
        card: Any = get_device("cuda")
    except RuntimeError as error:
        print(f"This cell needs an NVIDIA card, and the rest of the lesson does not.\nWhy it was skipped: {error}")
        return None
    print(f"Running on the {card.model}, which has {card.processors} processors.")
    return card


def time_on_card(kernel: Any, grid: int | tuple[int, ...], block: int | tuple[int, ...], *args: Any) -> float:
    """Launch a `@cuda.jit` kernel on the card, changing its NumPy arrays in place as `emulator.run` does.

    Return the seconds that one launch takes, leaving out compiling and copying. Nothing is checked, and a fault can
    spoil the card's state until Python restarts, so try the kernel on the emulator first.
    """
    card: Any = get_device("cuda")
    on_card = [Array.from_numpy(arg, card) if isinstance(arg, np.ndarray) else arg for arg in args]
    card.launch(kernel, grid, block, *on_card)
    for arg, copy in zip(args, on_card, strict=True):
        if isinstance(arg, np.ndarray):
            arg[...] = copy.numpy()

    def launch_many() -> None:
        for _ in range(LAUNCHES):
            card.launch(kernel, grid, block, *on_card)

    replay = card.record(launch_many)  # as a graph, or a short kernel's time would be Python's
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        replay()
        card.synchronize()  # a launch returns at once, long before the card has finished
        seconds.append(time.perf_counter() - start)
    return min(seconds) / LAUNCHES
