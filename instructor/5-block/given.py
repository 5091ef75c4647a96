"""A block's settings and weights. You do not hand this file in, so leave it as it is."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Settings:
    width: int = 64
    hidden: int = 128  # the width inside the MLP
    heads: int = 4
    kv_heads: int = 2
    head_size: int = 16  # heads * head_size need not equal width
    rotary: int = 8  # how many of a head's features are turned
    theta: float = 10000.0
    window: int = 32
    cap: float | None = 20.0
    eps: float = 1e-6


def weight_shapes(s: Settings) -> dict[str, tuple[int, ...]]:
    """A matrix is (outputs, inputs), as in `layers.Dense`. There are no biases."""
    q_width, kv_width = s.heads * s.head_size, s.kv_heads * s.head_size
    return {
        "before_attention": (s.width,),
        "query": (q_width, s.width),
        "key": (kv_width, s.width),
        "value": (kv_width, s.width),
        "query_gain": (q_width,),
        "key_gain": (kv_width,),
        "sinks": (s.heads,),
        "head_gate": (s.heads, s.width),
        "out": (s.width, q_width),
        "after_attention": (s.width,),
        "before_mlp": (s.width,),
        "gate": (s.hidden, s.width),
        "up": (s.hidden, s.width),
        "down": (s.width, s.hidden),
        "after_mlp": (s.width,),
    }


def first_weights(s: Settings, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Where training starts: random matrices, and zeros for the gains and the sinks."""
    return {
        name: rng.normal(size=shape) / np.sqrt(shape[1]) if len(shape) == 2 else np.zeros(shape)
        for name, shape in weight_shapes(s).items()
    }
