"""Stochastic gradient descent."""

from collections.abc import Iterable
from typing import Any

from minidl.optim.optimizer import Optimizer
from minidl.tape import no_grad


class SGD(Optimizer):
    """Step against the gradient or, with momentum, against a decaying sum of all the gradients so far."""

    def __init__(
        self, parameters: Iterable[Any], lr: float = 1e-3, momentum: float = 0.0, *, weight_decay: float = 0.0
    ) -> None:
        super().__init__(parameters, lr=lr, momentum=momentum, weight_decay=weight_decay)

    @no_grad()
    def step(self) -> None:
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for parameter in group["params"]:
                if (grad := parameter.grad) is None:
                    continue
                if group["weight_decay"]:
                    grad = grad + group["weight_decay"] * parameter
                if group["momentum"]:
                    velocity = self._buffer(parameter, "velocity")
                    grad = velocity.copy_(group["momentum"] * velocity + grad)
                parameter -= group["lr"] * grad
