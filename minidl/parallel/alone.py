"""A team of one. This is all that training asks of a team, and team.py answers it for several ranks."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from minidl.device import Device
from minidl.layers.initial import Values, fill
from minidl.models import Config, Transformer
from minidl.optim.clipping import norm_of
from minidl.tensor import Tensor

Result = TypeVar("Result")


class Alone:
    rank, size = 0, 1
    neighbours = 1  # the ranks on this machine, this one included
    parts = 1  # that a batch is cut into. If there are more ranks than that, several work on each part

    def check(self, config: Config, batch_size: int = 0, slices: int = 1) -> None:
        """Refuse sizes that the ranks cannot share out."""

    def share_out(self, model: Transformer) -> int:
        """Prepare a model with blank parameters to be one rank's. Returns how many numbers that rank will hold."""
        return sum(parameter.size for parameter in model.parameters())

    def fill(self, model: Transformer, values: Values, device: Device) -> None:
        """Give each blank parameter this rank's part of its values."""
        fill(model, lambda name, shape: self.part(name, values(name, shape)), device)

    def part(self, name: str, whole: np.ndarray) -> np.ndarray:
        """This rank's part of the named parameter, or of anything shaped like it."""
        return whole

    def whole(self, name: str, part: Tensor) -> np.ndarray:
        """The opposite. All ranks call it, and the first gets the answer."""
        return part.numpy()

    def rows(self, batch: np.ndarray) -> np.ndarray:
        """This rank's sequences."""
        return batch

    def sum(self, x: Tensor) -> Tensor:
        return x

    def mean(self, x: Tensor) -> Tensor:
        return x

    def finish_gradients(self, model: Transformer) -> Tensor:
        """Make each gradient that of the whole loss, and return the norm of the whole model's."""
        return norm_of([p.grad for p in model.parameters() if p.grad is not None])

    def gather(self, value: Any) -> list[Any]:
        """Each rank's value, on every rank."""
        return [value]

    def on_first(self, function: Callable[[], Result]) -> Result:
        """Call `function` on the first rank alone. All the ranks get its result, or its exception."""
        return function()
