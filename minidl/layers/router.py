"""The router, which chooses each token's experts, and the losses that keep its choices healthy."""

import warnings
from typing import Any, NamedTuple

from minidl import ops
from minidl.array import BOOL
from minidl.creation import zeros
from minidl.layers.basic import Dense
from minidl.layers.layer import Layer
from minidl.ops import checks
from minidl.ops.probabilities import log_sum_exp
from minidl.ops.products import linear
from minidl.ops.routing import count_routes
from minidl.tensor import Tensor


class Pass(NamedTuple):
    logits: Tensor  # (tokens, experts)
    probabilities: Tensor
    choices: Tensor  # (tokens, k)
    mask: Tensor | None  # (tokens, 1)
    tokens: Any  # how many count, and at least 1


class Router(Layer):
    """Score every expert for each token, and return the k best as (weights, choices), each (..., k).

    A choice has no gradient. The router learns through the weights: the task raises those of experts that helped.
    """

    def __init__(self, width: int, experts: int, k: int, *, renormalize: bool = True, bias: bool = False) -> None:
        checks.counts("Router", width=width, experts=experts, k=k)
        if k > experts:
            raise ValueError(f"Router: cannot choose k={k} of {experts} experts")
        if k == 1 and renormalize:
            warnings.warn(
                "Router: with k=1, renormalizing makes every weight 1, so the task teaches the router nothing. "
                "Use Router(..., renormalize=False), which a MoE takes as its `router`.",
                stacklevel=2,
            )
        self.experts, self.k, self.renormalize = experts, k, renormalize
        self.scores = Dense(width, experts, bias)
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = linear(x, self.scores.weight, self.scores.bias, precise=True)  # in bfloat16, scores would often tie
        probabilities = ops.softmax(logits)  # (..., experts)
        weights, choices = ops.top_k(probabilities, self.k)
        self._last = logits, probabilities, choices
        return weights / weights.sum(-1, keepdims=True) if self.renormalize else weights, choices

    def _last_pass(self, mask: Any = None) -> Pass:
        """One row for each token. Where `mask` is false, a token has no probabilities and makes no choices."""
        if self._last is None:
            raise RuntimeError("Router: its `forward` has not run yet. A subclass must call super().forward(x)")
        logits, probabilities, choices = (x.reshape(-1, x.shape[-1]) for x in self._last)
        if mask is None:
            return Pass(logits, probabilities, choices, None, max(len(logits), 1))
        mask = checks.beside("router_losses", "mask", mask, logits, BOOL)
        if mask.size != len(logits):
            raise ValueError(f"router_losses: a mask of shape {mask.shape} does not fit {len(logits)} tokens")
        mask, tokens = mask.reshape(-1, 1), mask.sum()
        probabilities, choices = ops.where(mask, probabilities, 0), ops.where(mask, choices, -1)
        return Pass(logits, probabilities, choices, mask, ops.where(tokens > 0, tokens, 1))

    @property
    def load(self) -> Tensor:
        """(experts,) how many routes went to each expert in the last forward pass."""
        return count_routes(self._last_pass().choices, self.experts)


def routers_in(net: Layer) -> list[Router]:
    return [layer for layer in net.sublayers() if isinstance(layer, Router)]


def balance_loss(routers: list[Router], loads: list[Tensor], mask: Any = None) -> Tensor:
    """The load says which experts are busy, and their probabilities give the gradient a way to lower it."""
    terms = []
    for router, load in zip(routers, loads, strict=True):
        last = router._last_pass(mask)
        factor = router.experts / (last.tokens * last.tokens * len(routers))
        terms.append(last.probabilities.sum(0) * load * factor)
    return ops.concat(terms).sum()


def z_loss(routers: list[Router], mask: Any = None) -> Tensor:
    terms = []
    for router in routers:
        last = router._last_pass(mask)
        squares = log_sum_exp(last.logits) ** 2  # (tokens, 1)
        terms.append((squares if last.mask is None else ops.where(last.mask, squares, 0)).sum() / last.tokens)
    return ops.stack(terms).mean()


def router_losses(net: Layer, mask: Any = None) -> tuple[Tensor, Tensor]:
    """(balance, z) for the last forward pass, each averaged over the routers in `net`. With none, both are 0.

    balance = E Σ f P, where f is an expert's routes per token and P its mean probability. It is k when the load is
    even, and E when the router has collapsed. z = mean(logsumexp(logits)²) keeps the logits small.
    `mask` is false for the tokens that are padding.
    """
    named = [vars(layer).get("router") for layer in net.sublayers()]
    if any(isinstance(router, Layer) and not routers_in(router) for router in named):
        warnings.warn("router_losses: a router that is not a Router is left out, so nothing balances it", stacklevel=2)
    if routers := routers_in(net):
        loads = [count_routes(router._last_pass(mask).choices, router.experts) for router in routers]
        return balance_loss(routers, loads, mask), z_loss(routers, mask)
    zero = zeros(device=next((parameter.device for parameter in net.parameters()), "cpu"))
    return zero, zero.clone()
