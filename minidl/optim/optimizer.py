"""What all optimizers share: groups of parameters, their settings, and a state for each parameter."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from minidl.array import wide
from minidl.creation import zeros
from minidl.tensor import Tensor


class Optimizer:
    """`parameters` is Tensors, or groups of them: dicts with "params", and any settings that differ for those."""

    def __init__(self, parameters: Iterable[Any], **defaults: Any) -> None:
        name = type(self).__name__
        if isinstance(parameters, Tensor) or not isinstance(parameters, Iterable):
            raise TypeError(f"{name}: expected a list such as net.parameters(), got a {type(parameters).__name__}")
        items = list(parameters)
        groups = items if items and isinstance(items[0], dict) else [{"params": items}]
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[Tensor, dict[str, Any]] = {}
        for group in groups:
            if "params" not in group or set(group) - {"params", *defaults}:
                raise ValueError(f"{name}: a group has 'params', and any of {list(defaults)}. Got {list(group)}")
            members = [group["params"]] if isinstance(group["params"], Tensor) else list(group["params"])
            for parameter in members:
                if not isinstance(parameter, Tensor) or parameter.source is not None:
                    raise TypeError(f"{name}: a parameter must be a Tensor that was not computed from others")
                parameter.array = parameter.detach().astype(wide(parameter.dtype)).array  # bfloat16 loses small steps
            self.param_groups.append({**defaults, **group, "params": list(dict.fromkeys(members))})
        everything = self._parameters()
        if not everything:
            raise ValueError(f"{name}: there are no parameters to optimize")
        if len(set(everything)) < len(everything):
            raise ValueError(f"{name}: a parameter is in more than one group")
        self._check_settings()

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def _check_settings(self) -> None:
        for group in self.param_groups:
            for key, value in group.items():
                limit = 1 if key == "betas" else math.inf
                if key != "params" and not all(0 <= number < limit for number in np.ravel(value)):
                    raise ValueError(f"{type(self).__name__}: {key} must be at least 0 and below {limit}, got {value}")

    def _buffer(self, parameter: Tensor, name: str) -> Tensor:
        """A Tensor of the parameter's state, which starts as zeros and follows it from device to device."""
        state = self.state.setdefault(parameter, {})
        if name not in state:
            state[name] = zeros(parameter.shape, dtype=parameter.dtype, device=parameter.device)
        state[name] = state[name].to(parameter.device)
        return state[name]

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        if not 0 <= lr < math.inf:
            raise ValueError(f"{type(self).__name__}: lr must be finite and not negative, got {lr}")
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self) -> None:
        """Forget the gradients. Until this is called, each `backward` adds to them: that is gradient accumulation."""
        for parameter in self._parameters():
            parameter.grad = None

    def state_dict(self) -> dict[str, Any]:
        """The settings and the state, with each parameter as its position. The Tensors are not copies."""
        position = {parameter: i for i, parameter in enumerate(self._parameters())}
        return {
            "state": {position[parameter]: dict(state) for parameter, state in self.state.items()},
            "param_groups": [
                {**group, "params": [position[p] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """Copy in what `state_dict` gave."""
        ours, theirs = (
            [(len(g["params"]), *sorted(g)) for g in gs] for gs in (self.param_groups, saved["param_groups"])
        )
        if ours != theirs:
            raise ValueError(f"load_state_dict: the saved groups have the sizes and keys {theirs}, but ours {ours}")
        parameters, state = self._parameters(), {}
        for position, entries in saved["state"].items():
            parameter = parameters[position]
            state[parameter] = entries = dict(entries)
            for name in entries.keys() - {"step"}:
                entries[name] = Tensor(entries[name], dtype=parameter.dtype, device=parameter.device)
                if entries[name].shape != parameter.shape:
                    raise ValueError(
                        f"load_state_dict: parameter {position} is {parameter.shape}, its {name} {entries[name].shape}"
                    )
        self.state = state
        for group, saved_group in zip(self.param_groups, saved["param_groups"], strict=True):
            group.update(saved_group, params=group["params"])
