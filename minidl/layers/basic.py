"""The layers that every network is made of."""

from collections.abc import Callable, Iterator
from typing import Any

from minidl import ops
from minidl.layers import initial
from minidl.layers.layer import Layer
from minidl.ops import checks
from minidl.ops.activations import dropout
from minidl.ops.products import linear
from minidl.tensor import Tensor


class Sequential(Layer):
    """Pass the input through each layer in turn."""

    def __init__(self, *layers: Callable[[Any], Any]) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer) or isinstance(layer, type):
                raise TypeError(f"Sequential: argument {position} is {layer!r}. Write Sequential(Dense(2, 3), GELU())")
        self.layers = list(layers)

    def forward(self, x: Any) -> Any:
        for layer in self.layers:
            x = layer(x)
        return x

    def __getitem__(self, position: int) -> Any:
        return self.layers[position]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.layers)

    def __len__(self) -> int:
        return len(self.layers)


class Residual(Layer):
    """x + layer(x). The gradient has a way past the layer, so that a deep network can still learn."""

    def __init__(self, layer: Callable[[Tensor], Tensor]) -> None:
        self.layer = layer

    def forward(self, x: Tensor) -> Tensor:
        change = self.layer(x)
        checks.shape("Residual", "the layer's output", change, x.shape)
        return x + change


class Dense(Layer):
    """x @ weight.T + bias, over the last axis. The weight is (outputs, inputs)."""

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        checks.counts("Dense", inputs=inputs, outputs=outputs)
        self.weight = initial.uniform((outputs, inputs), inputs)
        self.bias = initial.uniform((outputs,), inputs) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


class Embedding(Layer):
    """A learned row for each id."""

    def __init__(self, vocabulary: int, width: int) -> None:
        checks.counts("Embedding", vocabulary=vocabulary, width=width)
        self.weight = initial.normal((vocabulary, width))

    def forward(self, ids: Any) -> Tensor:
        return ops.embedding(ids, self.weight)


class Dropout(Layer):
    """While training, zero each element with probability p."""

    def __init__(self, p: float = 0.5) -> None:
        if not 0 <= checks.number("Dropout", "p", p) <= 1:
            raise ValueError(f"Dropout: p must be from 0 to 1, got {p}")
        self.p = p

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


class ReLU(Layer):
    """See `ops.relu`."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.relu(x)


class SiLU(Layer):
    """See `ops.silu`."""

    def forward(self, x: Tensor) -> Tensor:
        return ops.silu(x)


class GELU(Layer):
    """See `ops.gelu`."""

    def __init__(self, approximate: str = "none") -> None:
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return ops.gelu(x, self.approximate)


class PReLU(Layer):
    """A ReLU that learns its slope below zero: one for all, or one for each element of the last axis."""

    def __init__(self, width: int = 1, init: float = 0.25) -> None:
        checks.counts("PReLU", width=width)
        self.weight = initial.constant((width,), checks.number("PReLU", "init", init))

    def forward(self, x: Tensor) -> Tensor:
        return ops.prelu(x, self.weight)


class Softmax(Layer):
    """See `ops.softmax`."""

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def forward(self, x: Tensor) -> Tensor:
        return ops.softmax(x, self.axis)
