"""A model together with its cache of keys and values, so that each token goes through it only once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from minidl.array import BFLOAT16, FLOAT32, INT64, Shape, wide
from minidl.creation import zeros
from minidl.graph import Graph
from minidl.ops.caching import Cache
from minidl.precision import autocast
from minidl.tape import no_grad
from minidl.tensor import Tensor

if TYPE_CHECKING:
    from minidl.models.transformer import Transformer


class Decoder:
    """Room for `batch` sequences of `length` tokens, made once. `key_mask` (batch, length) is false at padding."""

    def __init__(self, model: Transformer, batch: int, length: int, key_mask: np.ndarray | None = None) -> None:
        attention, weight = model.blocks[0].attention, model.embedding.weight
        self.model, self.length, self.device = model, length, weight.array.device
        # Without tensor cores, bfloat16 weights are widened as they are read, and nothing else is rounded.
        self.precision = BFLOAT16 if weight.dtype == BFLOAT16 and self.device.has_tensor_cores else FLOAT32
        dtype = BFLOAT16 if self.precision == BFLOAT16 else wide(weight.dtype)
        self.position = 0  # how many tokens the cache holds. To forget the last few, lower it
        self.past = zeros(1, dtype=INT64, device=weight.device)  # the same, where the kernels can read it
        mask = None if key_mask is None else Tensor(key_mask, device=weight.device)

        def room() -> Tensor:
            return zeros(batch, length, attention.kv_heads, attention.head_size, dtype=dtype, device=weight.device)

        self.caches = [Cache(room(), room(), mask, self.past) for _ in model.blocks]
        # A replay runs no Python, so a learner's own layer or hook would silently stop being called.
        parts = [part for layer in model.sublayers() for part in (layer, *vars(layer).values()) if callable(part)]
        self.replayable = self.device.can_capture and all(
            getattr(part, "__module__", "").startswith("minidl.") for part in parts
        )
        self.inputs: dict[tuple[Shape, int], Tensor] = {}
        self.graphs: dict[tuple[Shape, int], Graph[Tensor]] = {}

    def feed(self, ids: np.ndarray, keep: int = 1) -> np.ndarray:
        """Add ids (B, T) to the sequences, and return the logits (B, keep, vocabulary) after the last `keep` of them.

        With so few tokens, choosing the kernels takes longer than running them. So when a shape comes a second time,
        its kernels are captured, and from then on a step is a replay that allocates nothing.
        """
        if self.position + ids.shape[1] > self.length:
            raise ValueError(f"the cache has room for {self.length} tokens, not {self.position + ids.shape[1]}")
        self.past.array.write(np.array([self.position]))
        key = ids.shape, keep
        if key not in self.inputs or not self.replayable:
            self.inputs[key] = Tensor(ids, device=self.device.name)
            logits = self.forward(self.inputs[key], keep)
        else:
            if key not in self.graphs:
                self.graphs[key] = Graph(lambda: self.forward(self.inputs[key], keep), self.device)
            self.inputs[key].array.write(ids)
            logits = self.graphs[key]()
        self.position += ids.shape[1]
        return logits.numpy()

    def forward(self, ids: Tensor, keep: int) -> Tensor:
        with no_grad(), autocast(self.precision):
            features = self.model._features(ids, caches=self.caches)  # (B, T, width)
            return self.model._logits(features[:, -keep:], precise=True)

    def catch_up(self, tokens: list[int], keep: int = 1) -> np.ndarray:
        """For a batch of one: feed those of `tokens` that the cache lacks."""
        return self.feed(np.array([tokens[self.position :]]), keep)[0]
