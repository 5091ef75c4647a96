"""Differentiable operations: how a forward and a backward get onto the tape."""

from __future__ import annotations

from typing import Any

from minidl import tape
from minidl.array import FLOATS, Array
from minidl.creation import ones, zeros
from minidl.tape import Node, Source
from minidl.tensor import Tensor


class Function(Node):
    """An operation with a gradient. Subclass it, and call it with `apply`:

        class Square(Function):
            def forward(self, x):
                self.save_for_backward(x)
                return x * x

            def backward(self, grad):
                (x,) = self.saved_tensors
                return 2 * x * grad

        y = Square.apply(x)

    `forward` returns a Tensor, or a tuple of them. `backward` is given a gradient for each, and returns one for each
    of forward's arguments: None where `self.needs_input_grad` is false, which may be left off the end. Neither is
    recorded. They may also be static methods that take `ctx`, as in PyTorch.
    """

    forward: Any
    backward: Any
    needs_input_grad: tuple[bool, ...]
    _inputs: list[Any]  # the shape and dtype of each
    _outputs: list[Any]
    _saved: tuple[Any, ...] = ()
    _spent = False

    @classmethod
    def apply(cls, *args: Any) -> Any:
        """Run `forward` and, if any argument needs a gradient, put the call on the tape."""
        node = cls()
        recording = tape.mode.recording
        sources = [source_of(arg) if recording else None for arg in args]
        node.needs_input_grad = tuple(source is not None for source in sources)
        with tape.no_grad():
            result = cls.forward(node, *args)
        outputs = result if isinstance(result, tuple) else (result,)
        for output in outputs:
            if not isinstance(output, Tensor):
                raise TypeError(f"{cls.__name__}.forward must return Tensors, but returned {type(output).__name__}")
        outputs = tuple(output.detach() for output in outputs)  # forward may have returned one of its inputs
        if any(node.needs_input_grad):
            node.record(sources)
            node._inputs = [(arg.shape, arg.dtype) if isinstance(arg, Tensor) else None for arg in args]
            node._outputs = [(output.shape, output.dtype, output.device) for output in outputs]
            for position, output in enumerate(outputs):
                if output.dtype in FLOATS:
                    output.source = Source(node, position)
        return outputs if isinstance(result, tuple) else outputs[0]

    def save_for_backward(self, *values: Any) -> None:
        """Keep Tensors for `backward`, with their versions. Numbers and None pass through."""
        # Arrays and not Tensors: a saved output would point back at this node, and the loop would keep both alive.
        self._saved = tuple((v.array, v.array.storage.version) if isinstance(v, Tensor) else (v, None) for v in values)
        for value in values:
            if isinstance(value, Tensor):
                value.array.storage.shared = True  # backward might return it as a gradient

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """What `forward` saved. It is an error if any of it has been changed since."""
        for value, version in self._saved:
            if version is not None and value.storage.version != version:
                raise RuntimeError(
                    f"backward: {type(self).__name__} needs a tensor of shape {value.shape} that has been changed in "
                    "place since the forward pass. Call backward before optimizer.step() or any other write."
                )
        return tuple(Tensor.wrap(value) if isinstance(value, Array) else value for value, _ in self._saved)

    def pass_back(self, grads: dict[int, Tensor]) -> list[Tensor | None]:
        name = type(self).__name__
        if self._spent:
            raise RuntimeError(
                f"backward: this {name} was freed by an earlier backward. Compute the value again, add the losses up "
                "and call backward once, or detach() a tensor that is carried over from one step to the next."
            )
        for position, (shape, dtype, device) in enumerate(self._outputs):
            if position not in grads and dtype in FLOATS:  # an output that the loss did not use
                grads[position] = zeros(shape, dtype=dtype, device=device)
        result = type(self).backward(self, *map(grads.get, range(len(self._outputs))))
        results = list(result) if isinstance(result, tuple | list) else [result]
        if len(results) > len(self.sources) or any(self.needs_input_grad[len(results) :]):
            raise RuntimeError(f"{name}.backward returned {len(results)} gradients for {len(self.sources)} inputs")
        results += [None] * (len(self.sources) - len(results))
        for position, grad in enumerate(results):
            if grad is not None and self.needs_input_grad[position]:
                shape, dtype = self._inputs[position]
                if not isinstance(grad, Tensor) or grad.shape != shape:
                    got = f"shape {grad.shape}" if isinstance(grad, Tensor) else type(grad).__name__
                    raise RuntimeError(f"{name}.backward: input {position} needs a Tensor of shape {shape}, got {got}")
                results[position] = grad.astype(dtype)
        self._saved, self.sources, self._spent = (), [], True
        return results


class Leaf(Node):
    """The end of the line: it adds the gradient to the `grad` of a tensor that the user made."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self.record([])

    def pass_back(self, grads: dict[int, Tensor]) -> list[Tensor | None]:
        grad = grads[0]
        if self.tensor.grad is not None:
            grad = self.tensor.grad + grad
        elif grad.array.storage.shared:  # a + b hands one gradient to both, and clipping must not scale it twice
            grad = grad.clone()
        grad.array.storage.shared = True
        self.tensor.grad = grad
        return []


def source_of(value: Any) -> Source | None:
    """Where a gradient for this argument should be sent, if it needs one."""
    if not isinstance(value, Tensor) or not value.requires_grad:
        return None
    return value.source or Source(Leaf(value), 0)


def backward(root: Tensor, grad: Any) -> None:
    source = source_of(root)
    if source is None:
        raise RuntimeError(
            "backward: this tensor was not computed from any with requires_grad=True, or was computed under no_grad()"
        )
    if grad is None:
        if root.size != 1:
            raise ValueError(f"backward: shape {root.shape} is not one number. Take its sum() or mean(), or pass grad")
        grad = ones(root.shape, dtype=root.dtype, device=root.device)
    elif isinstance(grad, Tensor):
        if grad.device != root.device:
            raise ValueError(f"backward: the gradient is on {grad.device!r}, but the tensor is on {root.device!r}")
        grad = grad.detach().astype(root.dtype).clone()
    else:
        grad = Tensor(grad, dtype=root.dtype, device=root.device)
    if grad.shape != root.shape:
        raise ValueError(f"backward: the gradient has shape {grad.shape}, but the tensor has shape {root.shape}")
    tape.backward(source, grad)
