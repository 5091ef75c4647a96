"""AdamW."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from minidl import kernels
from minidl.creation import ones
from minidl.dispatch import run
from minidl.ops import checks
from minidl.ops.arrays import flat
from minidl.optim.optimizer import Optimizer
from minidl.tensor import Tensor


class AdamW(Optimizer):
    """Step each element by the running mean of its gradient, over the running root mean square of it.

    So a step is about `lr` whatever the gradient's size. Weight decay shrinks the weight directly, and does not pass
    through those means. The update is PyTorch's; its formula is in minidl/kernels/optim.py.
    """

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(parameters, lr=lr, betas=betas, eps=eps, weight_decay=weight_decay)
        self._settings: Any = None

    def step(self) -> None:
        """Update every parameter that has a gradient."""
        if any(parameter.grad is not None for parameter in self._parameters()):
            self._advance()
            self._update(ones(1, dtype=self._settings.dtype, device=self._settings.device))

    # A step is in two halves, so that a graph can replay the second while the learning rate and the count move on.

    def _advance(self) -> None:
        """Count the step, and send its settings to the device."""
        rows = []
        for group in self.param_groups:
            lr, (beta1, beta2) = group["lr"], group["betas"]
            for parameter in group["params"]:
                if parameter.grad is not None:
                    state = self.state.setdefault(parameter, {})
                    step = state["step"] = state.get("step", 0) + 1
                    # The means start from zero, so at first they are too small, by a factor of 1 - beta ** step.
                    step_size, correction = lr / (1 - beta1**step), 1 / math.sqrt(1 - beta2**step)
                    decay = 1 - lr * group["weight_decay"]
                    rows.append([decay, 1 - beta1, 1 - beta2, step_size, correction, group["eps"]])
        like = next(parameter for parameter in self._parameters() if parameter.grad is not None)
        if self._settings is not None and (len(self._settings), self._settings.device) == (len(rows), like.device):
            self._settings.array.write(np.array(rows))
        else:
            self._settings = Tensor(rows, dtype=like.dtype, device=like.device)

    def _update(self, grad_scale: Tensor) -> None:
        """Multiply the gradients by `grad_scale` and apply them, unless it is NaN."""
        grads = {p: p.grad for p in self._parameters() if p.grad is not None}
        checks.floats("AdamW", **{f"parameter {i}": p for i, p in enumerate(grads)})
        means, squares = ([flat(self._buffer(p, name)) for p in grads] for name in ("mean", "square"))
        weights, flat_grads = [flat(p) for p in grads], [flat(grad) for grad in grads.values()]
        run(kernels.adamw, weights, means, squares, flat_grads, self._settings.array, flat(grad_scale))
