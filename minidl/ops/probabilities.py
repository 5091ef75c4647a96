"""From scores to probabilities, and from probabilities to a loss."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

from minidl import kernels
from minidl.array import INT64, wide
from minidl.creation import arange, zeros
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import empty, flat, rows
from minidl.ops.logic import where
from minidl.tensor import Tensor


def log_sum_exp(x: Tensor) -> Tensor:
    """log(sum(exp(x))) over the last axis, which is kept. The shift cancels out, but keeps exp from overflowing."""
    shift = x.detach().max(-1, keepdims=True)
    return (x - shift).exp().sum(-1, keepdims=True).log() + shift


class Softmax(Function):
    @staticmethod
    def composed(x: Tensor) -> Tensor:
        powers = (x - x.detach().max(-1, keepdims=True)).exp()
        return powers / powers.sum(-1, keepdims=True)

    def forward(self, x: Tensor) -> Tensor:
        y = empty(x)
        run(kernels.softmax, rows(y), rows(x))
        self.save_for_backward(y)
        return y

    def backward(self, grad: Tensor) -> Tensor:
        (y,) = self.saved_tensors
        dx = empty(y)
        run(kernels.softmax_backward, rows(dx), rows(grad), rows(y))
        return dx


class LogSoftmax(Function):
    @staticmethod
    def composed(x: Tensor) -> Tensor:
        shifted = x - x.detach().max(-1, keepdims=True)
        return shifted - log_sum_exp(shifted)

    def forward(self, x: Tensor) -> Tensor:
        y = empty(x)
        run(kernels.log_softmax, rows(y), rows(x))
        self.save_for_backward(x)
        return y

    def backward(self, grad: Tensor) -> Tensor:
        (x,) = self.saved_tensors
        return grad - Softmax.apply(x) * grad.sum(-1, keepdims=True)


class Hardmax(Function):
    def forward(self, x: Tensor) -> Tensor:
        if not x.size:
            return empty(x)
        return (x.argmax(-1, keepdims=True) == arange(x.shape[-1], device=x.device)).astype(x.dtype)

    def backward(self, grad: Tensor) -> Tensor:
        return zeros(
            grad.shape, dtype=grad.dtype, device=grad.device
        )  # a step function is flat wherever it has a slope


def over_axis(op: str, over_last: Callable[[Tensor], Tensor], x: Tensor, axis: int) -> Tensor:
    checks.floats(op, x=x)
    if checks.axis(op, axis, x.shape) == x.ndim - 1:
        return over_last(x)
    return over_last(x.transpose(axis, -1)).transpose(axis, -1)


def softmax(x: Tensor, axis: int = -1) -> Tensor:
    """exp(x), scaled to add up to 1 along the axis."""
    return over_axis("softmax", Softmax.apply, x, axis)


def log_softmax(x: Tensor, axis: int = -1) -> Tensor:
    """The log of `softmax`, accurate even where the probability is too small for a float."""
    return over_axis("log_softmax", LogSoftmax.apply, x, axis)


def hardmax(x: Tensor, axis: int = -1) -> Tensor:
    """1 at the first maximum along the axis, and 0 elsewhere."""
    return over_axis("hardmax", Hardmax.apply, x, axis)


class CrossEntropy(Function):
    """Each target's loss, without ever storing the probabilities."""

    @staticmethod
    def composed(logits: Tensor, targets: Tensor, ignored: int) -> Tensor:
        is_target = targets.reshape(*targets.shape, 1) == arange(logits.shape[-1], device=logits.device)
        return where(targets != ignored, where(is_target, -log_softmax(logits), 0).sum(-1), 0)

    def forward(self, logits: Tensor, targets: Tensor, ignored: int) -> Tensor:
        losses, statistics = (empty(logits, shape, wide(logits.dtype)) for shape in (targets.shape, (targets.size, 2)))
        run(kernels.cross_entropy, flat(losses), statistics.array, rows(logits), flat(targets), ignored)
        self.save_for_backward(statistics, logits, targets, ignored)
        return losses

    def backward(self, grad: Tensor) -> Tensor:
        statistics, logits, targets, ignored = self.saved_tensors
        dlogits = empty(logits)
        arrays = rows(dlogits), flat(grad), statistics.array, rows(logits), flat(targets)
        run(kernels.cross_entropy_backward, *arrays, ignored)
        return dlogits


def cross_entropy(logits: Tensor, targets: Any, ignore_index: int = -100) -> Tensor:
    """The mean of -log softmax(logits)[target], for logits (..., classes) and integer targets (...).

    Targets equal to `ignore_index` count for nothing. If that is all of them, the loss is 0.
    """
    checks.floats("cross_entropy", logits=logits)
    targets = checks.beside("cross_entropy", "targets", targets, logits, INT64)
    if not logits.ndim or not logits.shape[-1] or targets.shape != logits.shape[:-1]:
        raise ValueError(
            f"cross_entropy: logits {logits.shape} must have the shape of the targets {targets.shape}, "
            "and then an axis of classes"
        )
    if not isinstance(ignore_index, Integral):
        raise TypeError(f"cross_entropy: ignore_index must be an integer, got {ignore_index!r}")
    ignore_index = int(ignore_index)
    checks.indices("cross_entropy", "targets", targets, logits.shape[-1], ignore_index)
    counted = (targets != ignore_index).sum()
    return CrossEntropy.apply(logits, targets, ignore_index).sum() / where(counted > 0, counted, 1)
