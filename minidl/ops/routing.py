"""Sending tokens to experts and back. A route is one token's choice of one expert, and each route gets one row."""

import itertools
from typing import NamedTuple

import numpy as np

from minidl import kernels
from minidl.array import INT64
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import empty, flat, optional, rows
from minidl.ops.indexing import TakeRows
from minidl.ops.products import linear, operands
from minidl.ops.shapes import concat
from minidl.precision import operand_dtype
from minidl.tensor import Tensor


class TopK(Function):
    """Only the chosen values get a gradient: a small change to any other changes nothing."""

    def forward(self, x: Tensor, k: int) -> tuple[Tensor, Tensor]:
        values, indices = empty(x, (*x.shape[:-1], k)), empty(x, (*x.shape[:-1], k), INT64)
        run(kernels.top_k, rows(values), rows(indices), rows(x))
        self.save_for_backward(indices)
        self.shape = x.shape
        return values, indices

    def backward(self, grad: Tensor, _: None) -> Tensor:
        (indices,) = self.saved_tensors
        dx = empty(grad, self.shape)
        run(kernels.top_k_backward, rows(dx), rows(grad), rows(indices))
        return dx


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k greatest values along the last axis, and their indices: greatest first, with ties to the lower index."""
    checks.floats("top_k", x=x)
    checks.counts("top_k", k=k)
    if not x.ndim or k > x.shape[-1]:
        raise ValueError(f"top_k: cannot take {k} from the last axis of shape {x.shape}")
    return TopK.apply(x, int(k))


def count_routes(choices: Tensor, experts: int) -> Tensor:
    """How many times each expert was chosen. A choice of -1 counts for none."""
    load = empty(choices, (experts,))
    run(kernels.count_routes, load.array, flat(choices))
    return load


class Plan(NamedTuple):
    """Which row each route has. An expert's rows are neighbours, in the order of their tokens."""

    starts: Tensor  # (experts + 1,) where each expert's run of rows begins
    slots: Tensor  # (tokens, k) the row of each route
    tokens: Tensor  # (rows,) the token of each row
    experts: Tensor  # (rows,) the expert of each row


def sort_by_expert(choices: Tensor, experts: int) -> Plan:
    """Plan the routes in `choices` (tokens, k). The counts stay on the device: every shape is known without them."""
    checks.indices("MoE", "the router's choices", choices, experts)
    plan = Plan(empty(choices, (experts + 1,)), empty(choices), *(empty(choices, (choices.size,)) for _ in range(2)))
    run(kernels.sort_routes, *(part.array for part in plan), choices.array)
    return plan


def mix(rows: Tensor, weights: Tensor | None, plan: Plan) -> Tensor:
    out = empty(rows, (len(plan.slots), rows.shape[1]))
    run(kernels.combine, out.array, rows.array, optional(weights), plan.slots.array)
    return out


class Dispatch(Function):
    """A token is copied k times, so its gradient is the plain sum of its k rows'."""

    @staticmethod
    def composed(x: Tensor, plan: Plan) -> Tensor:
        return x[plan.tokens]

    def forward(self, x: Tensor, plan: Plan) -> Tensor:
        self.plan = plan
        return TakeRows.apply(x, plan.tokens)

    def backward(self, grad: Tensor) -> Tensor:
        return mix(grad, None, self.plan)


class Combine(Function):
    @staticmethod
    def composed(rows: Tensor, weights: Tensor, plan: Plan) -> Tensor:
        return (rows[plan.slots] * weights.reshape(*weights.shape, 1)).sum(1)

    def forward(self, rows: Tensor, weights: Tensor, plan: Plan) -> Tensor:
        self.save_for_backward(rows, weights, plan.slots)
        return mix(rows, weights, plan)

    def backward(self, grad: Tensor) -> tuple[Tensor, Tensor]:
        rows, weights, slots = self.saved_tensors
        drows, dweights = empty(rows), empty(weights)
        run(kernels.combine_backward, *(x.array for x in (drows, dweights, grad, rows, weights, slots)))
        return drows, dweights


def dispatch(x: Tensor, plan: Plan) -> Tensor:
    """Copy each token of x (tokens, width) to its k rows."""
    return Dispatch.apply(x, plan)


def combine(rows: Tensor, weights: Tensor, plan: Plan) -> Tensor:
    """Add up each token's k rows, times its weights (tokens, k), in the order in which it chose them."""
    checks.floats("MoE", **{"the experts' output": rows, "the router's weights": weights})
    checks.shape("MoE", "the router's weights", weights, plan.slots.shape)
    return Combine.apply(rows, weights, plan)


class GroupedLinear(Function):
    """`linear`, for every expert in one kernel."""

    @staticmethod
    def composed(rows: Tensor, weights: Tensor, plan: Plan, dtype: np.dtype) -> Tensor:
        runs = itertools.pairwise(plan.starts.tolist())
        return concat([linear(rows[start:end], weights[expert]) for expert, (start, end) in enumerate(runs)])

    def forward(self, rows: Tensor, weights: Tensor, plan: Plan, dtype: np.dtype) -> Tensor:
        self.save_for_backward(rows, weights, plan.starts)
        self.dtype = dtype
        out = empty(rows, (len(rows), weights.shape[1]), dtype)
        run(kernels.grouped_matmul, out.array, *operands(dtype, rows, weights), plan.starts.array, True)
        return out

    def backward(self, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, weights, starts = self.saved_tensors
        drows = dweights = None
        if self.needs_input_grad[0]:
            drows = empty(rows)
            run(kernels.grouped_matmul, drows.array, *operands(self.dtype, grad, weights), starts.array, False)
        if self.needs_input_grad[1]:
            dweights = empty(weights)
            run(kernels.grouped_outer, dweights.array, *operands(self.dtype, grad, rows), starts.array)
        return drows, dweights


def grouped_linear(rows: Tensor, weights: Tensor, biases: Tensor | None, plan: Plan) -> Tensor:
    """Pass each of rows (routes, inputs) through its own expert's weight (experts, outputs, inputs) and bias."""
    dtype = operand_dtype(checks.floats("MoE", x=rows, weight=weights))
    if rows.shape[1] != weights.shape[2]:
        raise ValueError(f"MoE: the tokens are {rows.shape[1]} wide, but the experts take {weights.shape[2]}")
    out = GroupedLinear.apply(rows, weights, plan, dtype)
    return out if biases is None else (out + TakeRows.apply(biases, plan.experts)).astype(dtype)
