"""Gradient clipping: one unlucky batch must not throw the weights far away."""

from collections.abc import Iterable

from minidl import formulas, kernels, ops
from minidl.array import wide
from minidl.creation import zeros
from minidl.dispatch import run
from minidl.ops import checks
from minidl.ops.arrays import empty, flat
from minidl.tensor import Tensor


def norm_of(grads: list[Tensor]) -> Tensor:
    """The length of all of them, taken as one long vector."""
    dtype = wide(checks.floats("clip_grad_norm", **{f"gradient {i}": grad for i, grad in enumerate(grads)}))
    squared = empty(grads[0], (), dtype)
    run(kernels.squared_norm, flat(squared), [flat(grad.astype(dtype)) for grad in grads])
    return squared.sqrt()


def clipping_scale(norm: Tensor, max_norm: float) -> Tensor:
    scale = max_norm / (norm + 1e-6)
    return ops.where(scale > 1, 1, scale)


def clip_grad_norm(parameters: Iterable[Tensor] | Tensor, max_norm: float) -> Tensor:
    """Scale the gradients down together, if need be, so that their norm is at most `max_norm`. Returns the old norm."""
    if not max_norm >= 0:
        raise ValueError(f"clip_grad_norm: max_norm must not be negative, got {max_norm}")
    unique = dict.fromkeys([parameters] if isinstance(parameters, Tensor) else parameters)
    grads = [parameter.grad for parameter in unique if parameter.grad is not None]
    if not grads:
        return zeros()
    norm = norm_of(grads)
    scale = clipping_scale(norm, max_norm).numpy()[()]
    if scale != 1:
        for grad in grads:
            run(kernels.elementwise, flat(grad), formulas.multiply, flat(grad), scale)
    return norm
