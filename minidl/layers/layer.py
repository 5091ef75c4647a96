"""Layers hold parameters and other layers as plain attributes, and find them again by looking."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np

from minidl.tape import no_grad
from minidl.tensor import Tensor

AnyLayer = TypeVar("AnyLayer", bound="Layer")


class Parameter(Tensor):
    """A Tensor that a layer learns."""

    def __init__(self, data: Any, *, dtype: Any = None, device: str | None = None, requires_grad: bool = True) -> None:
        if isinstance(data, Tensor):
            dtype, device = dtype or data.dtype, device or data.device
        super().__init__(data, dtype=dtype, device=device or "cpu", requires_grad=requires_grad)


def walk(name: str, value: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """Every layer and parameter in `value`, with its dotted name. One that is shared comes only once."""
    if id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, Layer | Parameter):
        yield name, value
    children: Any = ()
    if isinstance(value, Layer):
        children = vars(value).items()
    elif isinstance(value, dict):
        children = value.items()
    elif isinstance(value, list | tuple):
        children = enumerate(value)
    for key, child in children:
        yield from walk(f"{name}.{key}" if name else str(key), child, seen)


class Layer:
    """A piece of a network. Subclass it, set attributes in `__init__`, and write `forward`."""

    forward: Any
    training = True

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self.forward(*args, **options)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{type(self).__name__}.{name} is a Parameter, and nothing else in its place would be learned or "
                "saved. Write into it under no_grad(), with -= or copy_(), or assign a Parameter"
            )
        super().__setattr__(name, value)

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        """Each parameter once, with the attributes that lead to it joined by dots."""
        return [(name, value) for name, value in walk("", self, set()) if isinstance(value, Parameter)]

    def parameters(self) -> list[Parameter]:
        """The parameters of this layer and of all inside it, each once."""
        return [parameter for _, parameter in self.named_parameters()]

    def sublayers(self) -> list[Layer]:
        """This layer, and all the layers inside it."""
        return [value for _, value in walk("", self, set()) if isinstance(value, Layer)]

    def state_dict(self) -> dict[str, Tensor]:
        """The parameters by name, off the tape. They are not copies: `clone()` them to keep today's values."""
        return {name: parameter.detach() for name, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy in Tensors or arrays. Nothing changes unless every name and shape is right."""
        own = dict(self.named_parameters())
        problems = [f"{name} is missing" for name in own if name not in state]
        for name, values in state.items():
            if name not in own:
                problems.append(f"{name} is not a parameter")
            elif np.shape(values) != own[name].shape:
                problems.append(f"{name} has shape {np.shape(values)}, not {own[name].shape}")
        if problems:
            raise ValueError(f"load_state_dict: {'; '.join(problems)}")
        for name, parameter in own.items():
            parameter.array.write(np.asarray(state[name]))

    def to(self: AnyLayer, device: str) -> AnyLayer:
        """Move the parameters, and their gradients. They stay the same objects, so an optimizer keeps hold of them."""
        with no_grad():
            for parameter in self.parameters():
                grad, parameter.array = parameter.grad, parameter.to(device).array
                parameter.grad = None if grad is None else grad.to(device)
        return self

    def train(self: AnyLayer, mode: bool = True) -> AnyLayer:
        """Switch Dropout on, here and in every layer inside."""
        for layer in self.sublayers():
            layer.training = mode
        return self

    def eval(self: AnyLayer) -> AnyLayer:
        """Switch Dropout off. It does not stop the tape: `minidl.no_grad()` does that."""
        return self.train(False)

    def __repr__(self) -> str:
        lines = [
            "  " * name.count(".") + f"  {name.rpartition('.')[2]}: "
            + (type(value).__name__ if isinstance(value, Layer) else str(value.shape))
            for name, value in walk("", self, set()) if name
        ]  # fmt: skip
        count = sum(parameter.size for parameter in self.parameters())
        return "\n".join([f"{type(self).__name__} with {count:,} parameters", *lines])
