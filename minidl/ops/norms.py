"""Normalisation over the last axis."""

import math

from minidl import kernels
from minidl.creation import zeros
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.activations import silu
from minidl.ops.arrays import empty, rows
from minidl.precision import operand_dtype
from minidl.tensor import Tensor


def normalised(x: Tensor, eps: float) -> Tensor:
    return x / ((x * x).mean(-1, keepdims=True) + eps).sqrt()


def output_for(x: Tensor, weight: Tensor) -> Tensor:
    """A norm's result goes into a matmul, so under autocast it is rounded as it is written."""
    return empty(x, dtype=operand_dtype(checks.floats("norm", x=x, weight=weight)))


class RmsNorm(Function):
    @staticmethod
    def composed(x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return normalised(x, eps) * weight

    def forward(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        self.save_for_backward(x, weight, eps)
        out = output_for(x, weight)
        run(kernels.rms_norm, rows(out), rows(x), weight.array, eps)
        return out

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, eps = self.saved_tensors
        dx, dweight = empty(x), empty(weight)
        run(kernels.rms_norm_backward, rows(dx), dweight.array, rows(grad), rows(x), weight.array, eps)
        return dx, dweight


class LayerNorm(Function):
    @staticmethod
    def composed(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        shifted = x - x[..., :1]
        return normalised(shifted - shifted.mean(-1, keepdims=True), eps) * weight + bias

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        self.save_for_backward(x, weight, eps)
        out = output_for(x, weight)
        run(kernels.layer_norm, rows(out), rows(x), weight.array, bias.array, eps)
        return out

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        x, weight, eps = self.saved_tensors
        dx, dweight = empty(x), empty(weight)
        run(kernels.layer_norm_backward, rows(dx), dweight.array, rows(grad), rows(x), weight.array, eps)
        return dx, dweight, grad.sum(tuple(range(x.ndim - 1))) if self.needs_input_grad[2] else None


class GatedRmsNorm(Function):
    @staticmethod
    def composed(x: Tensor, gate: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        return (normalised(x, eps).reshape(-1, *weight.shape) * weight + bias).reshape(x.shape) * silu(gate)

    def forward(self, x: Tensor, gate: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
        self.save_for_backward(x, gate, weight, bias)
        self.eps = eps
        out = output_for(x, weight)
        run(kernels.gated_rms_norm, *map(rows, (out, x, gate, weight, bias)), eps)
        return out

    def backward(self, grad: Tensor) -> list[Tensor]:
        inputs = self.saved_tensors
        grads = [empty(x) for x in inputs]
        run(kernels.gated_rms_norm_backward, *map(rows, (*grads, grad, *inputs)), self.eps)
        return grads


def check(op: str, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float, weight_axes: int = 1) -> float:
    checks.floats(op, x=x, weight=weight, **({} if bias is None else {"bias": bias}))
    if not x.ndim or not x.size:
        raise ValueError(f"{op}: there is nothing to normalise in shape {x.shape}")
    if not 1 <= weight.ndim <= weight_axes or weight.shape[-1] != x.shape[-1]:
        raise ValueError(
            f"{op}: the weight {weight.shape} must have one element for each of the last axis of {x.shape}"
        )
    if bias is not None:
        checks.shape(op, "the bias", bias, weight.shape)
    return checks.positive(op, "eps", eps)


def or_zeros(bias: Tensor | None, weight: Tensor) -> Tensor:
    return zeros(weight.shape, dtype=weight.dtype, device=weight.device) if bias is None else bias


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight."""
    return RmsNorm.apply(x, weight, check("rms_norm", x, weight, None, eps))


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """(x - mean) / sqrt(variance + eps) * weight + bias."""
    eps = check("layer_norm", x, weight, bias, eps)
    return LayerNorm.apply(x, weight, or_zeros(bias, weight), eps)


def rms_norm_gated(x: Tensor, gate: Tensor, weight: Tensor, bias: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """(rms-normalised x * weight + bias) * silu(gate).

    The weight is (width,), or (groups, width), and then row r of the flattened x takes group r % groups.
    """
    eps = check("rms_norm_gated", x, weight, bias, eps, weight_axes=2)
    checks.floats("rms_norm_gated", x=x, gate=gate)
    checks.shape("rms_norm_gated", "the gate", gate, x.shape)
    count, groups = math.prod(x.shape[:-1]), math.prod(weight.shape[:-1])
    if not groups or count % groups:
        raise ValueError(f"rms_norm_gated: the weight's {groups} groups do not divide the {count} rows of {x.shape}")
    return GatedRmsNorm.apply(x, gate, weight, or_zeros(bias, weight), eps)
