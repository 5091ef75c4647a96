"""A model together with its caches, so that each token goes through it only once."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from minidl import Tensor, ops
from minidl.core.capture import Captured, capture
from minidl.core.creation import zeros
from minidl.core.modes import no_grad
from minidl.core.precision import autocast
from minidl.layers import Embedding, EmbeddingWithPositions, Layer
from minidl.layers.quantized import QUANTIZED
from minidl.layers.state import tensors_in
from minidl.runtime.dtypes import FLOAT32, FLOATS, INT64

OPS = [getattr(ops, name) for name in ops.__all__]


def asks_for_capture(model: Layer) -> bool:
    """A replay runs no Python, so a learner's own layer or hook is captured only if it says that it may be."""
    for layer in model.sublayers():
        held = [item for x in vars(layer).values() for item in (x if isinstance(x, list | tuple) else [x])]
        functions = [x for x in held if callable(x) and not isinstance(x, Layer | Captured)]
        if not layer._capturable or not all(any(x is op for op in OPS) for x in functions):
            return False
    return True


def takes_caches(model: Any) -> bool:
    """An embedding of a learner's own may add positions, and it cannot know that earlier tokens have been left out."""
    embedding = getattr(model, "embedding", None)
    kinds = Embedding, EmbeddingWithPositions, QUANTIZED[Embedding], QUANTIZED[EmbeddingWithPositions]
    is_plain = type(embedding) in kinds and "forward" not in vars(embedding)
    return is_plain and {"caches", "keep"} <= inspect.signature(model.forward).parameters.keys()


class Decoder:
    """Room for `batch` sequences of `length` tokens. `key_mask` (batch, length) is false at padding, on the left.

    If any mixer keeps no cache, every step reads the whole sequence again, which is right but slow.
    """

    def __init__(self, model: Any, batch: int, length: int, key_mask: np.ndarray | None = None) -> None:
        floats = [x for x in tensors_in(model).values() if x.dtype in FLOATS]  # weights or, if quantized, scales
        weight = floats[0] if floats else zeros()
        self.model, self.length, self.device, self.key_mask = model, length, weight.device, key_mask
        # Without tensor cores, 16-bit weights are widened as they are read, and nothing else is rounded.
        self.precision = weight.dtype if weight.dtype in weight.array.device.tensor_core_dtypes else FLOAT32
        self.tokens = np.zeros((batch, length), INT64)
        self.position = 0  # how many tokens it holds
        self.past = zeros(1, dtype=INT64, device=self.device)  # the same, where the kernels can read it
        mask = None if key_mask is None else Tensor(key_mask, device=self.device)
        self.caches = [ops.Cache(self.past, length, mask) for _ in model.blocks] if takes_caches(model) else []
        self.forward = self.make_forward()

    def make_forward(self) -> Callable[..., Tensor]:
        model, caches = self.model, self.caches

        def forward(ids: np.ndarray, keep: int) -> Tensor:
            for cache in caches:
                cache.uses = {}
            return model(ids, caches=caches, keep=keep)

        # With so few tokens, choosing the kernels takes longer than running them. Even the guards would show.
        return capture(forward, check=False) if asks_for_capture(model) else forward

    def feed(self, ids: np.ndarray, keep: int = 1) -> np.ndarray:
        """Add ids (B, T) to the sequences, and return the logits (B, keep, vocabulary) after the last `keep`."""
        start, end = self.position, self.position + ids.shape[1]
        if end > self.length:
            raise ValueError(f"the cache has room for {self.length} tokens, not {end}")
        self.tokens[:, start:end], self.position = ids, end
        with no_grad(), autocast(self.precision):
            if self.caches:
                self.past.array.write(np.array([start]))
                logits = self.forward(ids, keep).numpy()
                if start or all(cache.states for cache in self.caches):
                    return logits
                self.caches = []
                if self.key_mask is None:
                    return logits  # this was the whole sequence, so no mixer has missed anything
            return self.without_caches(keep)

    def without_caches(self, keep: int) -> np.ndarray:
        """Each sequence alone, without its padding."""
        rows = []
        for row, tokens in enumerate(self.tokens[:, : self.position]):
            real = tokens if self.key_mask is None else tokens[self.key_mask[row, : self.position]]
            rows.append(self.model(Tensor(real[None], device=self.device))[0, -keep:].numpy())
        return np.stack(rows)

    def forget_after(self, position: int) -> None:
        """Take back the last tokens. A state that sums up all of them cannot, and then it forgets everything."""
        if position < self.position and not all(cache.is_by_position for cache in self.caches):
            position = 0
            for cache in self.caches:
                cache.states = {}
            self.forward = self.make_forward()
        self.position = min(self.position, position)

    def catch_up(self, tokens: list[int], keep: int = 1) -> np.ndarray:
        """For a batch of one: feed those of `tokens` that it lacks."""
        return self.feed(np.array([tokens[self.position :]]), keep)[0]
