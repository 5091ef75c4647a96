"""Experts, and the mixture of them."""

from collections.abc import Callable

from minidl import ops
from minidl.array import INT64
from minidl.layers import initial
from minidl.layers.basic import Dense
from minidl.layers.layer import Layer
from minidl.layers.router import Router
from minidl.ops import checks
from minidl.ops.activations import swiglu
from minidl.ops.routing import Plan, combine, dispatch, grouped_linear, sort_by_expert
from minidl.tensor import Tensor

# Each activation, and how many inputs it takes for each output: SwiGLU takes a gate and a value.
ACTIVATIONS: dict[str, tuple[Callable[[Tensor], Tensor], int]] = {"swiglu": (swiglu, 2), "gelu": (ops.gelu, 1)}


def look_up(layer: str, activation: str) -> tuple[Callable[[Tensor], Tensor], int]:
    if activation not in ACTIVATIONS:
        raise ValueError(f"{layer}: activation must be 'swiglu' or 'gelu', got {activation!r}")
    return ACTIVATIONS[activation]


class Expert(Layer):
    """A plain MLP: up to `hidden`, through the activation, and down again."""

    def __init__(self, width: int, hidden: int, *, activation: str = "swiglu", bias: bool = False) -> None:
        checks.counts("Expert", width=width, hidden=hidden)
        self.activate, inputs = look_up("Expert", activation)
        self.up = Dense(width, inputs * hidden, bias)
        self.down = Dense(hidden, width, bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activate(self.up(x)))


class GroupedDense(Layer):
    """A Dense for each expert, stacked in one weight (experts, outputs, inputs)."""

    def __init__(self, experts: int, inputs: int, outputs: int, bias: bool) -> None:
        self.weight = initial.uniform((experts, outputs, inputs), inputs)
        self.bias = initial.uniform((experts, outputs), inputs) if bias else None

    def forward(self, rows: Tensor, plan: Plan) -> Tensor:
        return grouped_linear(rows, self.weight, self.bias, plan)


class Experts(Layer):
    """Many of `Expert`, run together, each on its own rows."""

    def __init__(self, count: int, width: int, hidden: int, activation: str, bias: bool) -> None:
        self.activate, inputs = look_up("MoE", activation)
        self.count = count
        self.up = GroupedDense(count, width, inputs * hidden, bias)
        self.down = GroupedDense(count, hidden, width, bias)

    def __len__(self) -> int:
        return self.count

    def forward(self, rows: Tensor, plan: Plan) -> Tensor:
        return self.down(self.activate(self.up(rows, plan)), plan)


class MoE(Layer):
    """Send each token to its k best experts, and mix their answers. No token is ever dropped.

    `router` is any layer that answers as `Router` does.
    """

    def __init__(
        self,
        width: int,
        hidden: int,
        experts: int,
        k: int,
        *,
        activation: str = "swiglu",
        router: Layer | None = None,
        bias: bool = False,
    ) -> None:
        checks.counts("MoE", width=width, hidden=hidden, experts=experts, k=k)
        if isinstance(router, Router) and (router.experts, router.k) != (experts, k):
            raise ValueError(
                f"MoE: the router chooses {router.k} of {router.experts} experts, and not {k} of {experts}"
            )
        self.k = k
        self.router = Router(width, experts, k) if router is None else router
        self.experts = Experts(experts, width, hidden, activation, bias)

    def forward(self, x: Tensor) -> Tensor:
        checks.floats("MoE", x=x)
        tokens = x.reshape(-1, *x.shape[-1:])  # (tokens, width)
        weights, choices = self.router(tokens)  # (tokens, k) each
        choices = checks.beside("MoE", "the router's choices", choices, x, INT64)
        checks.shape("MoE", "the router's choices", choices, (len(tokens), self.k))
        plan = sort_by_expert(choices, len(self.experts))
        rows = dispatch(tokens, plan)  # (tokens * k, width), expert by expert
        rows = self.experts(rows, plan)  # one grouped matmul for each projection
        return combine(rows, weights, plan).reshape(x.shape)
