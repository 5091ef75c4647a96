"""The Transformer: a stack of blocks that each read from a running sum, and add to it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from minidl import random
from minidl.array import INT64, Shape, wide
from minidl.dispatch import get_device
from minidl.layers import Attention, Dense, Embedding, Expert, Layer, LayerNorm, MoE, RMSNorm, Router, initial
from minidl.models import generation, saving
from minidl.models.config import Config, is_sparse, mlp_width
from minidl.models.sampling import Sampler
from minidl.ops import checks
from minidl.ops.caching import Cache
from minidl.ops.products import linear
from minidl.tensor import Tensor


def make_norm(config: Config) -> Layer:
    return {"rms": RMSNorm, "layer": LayerNorm}[config.norm](config.width, config.norm_eps)


def make_mlp(config: Config, layer: int) -> MoE | Expert:
    options: dict[str, Any] = {"activation": config.activation, "bias": config.mlp_bias}
    if not is_sparse(config, layer):
        return Expert(config.width, mlp_width(config), **options)
    router = Router(config.width, config.experts, config.k, renormalize=config.renormalize)
    return MoE(config.width, config.hidden, config.experts, config.k, router=router, **options)


def first_values(name: str, shape: Shape) -> np.ndarray:
    """Small weights, so that each block starts by changing little, and the first predictions are nearly even."""
    if name.endswith("bias") or len(shape) == 1:
        return np.full(shape, 0 if name.endswith("bias") else 1, np.float32)  # the other vectors are norms' weights
    return random.generator.standard_normal(shape, np.float32) * 0.02


def scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


class Block(Layer):
    """Attention moves information between tokens. Then an MLP, or a mixture of them, works on each token alone."""

    def __init__(self, config: Config, layer: int) -> None:
        self.attention_norm = make_norm(config)
        self.attention = Attention(
            config.width,
            config.heads,
            kv_heads=config.kv_heads,
            head_size=config.head_size,
            qk_norm=config.qk_norm,
            rope_theta=config.rope_theta,
            bias=config.attention_bias,
            scale=config.attention_scale,
            eps=config.norm_eps,
        )
        self.mlp_norm = make_norm(config)
        self.mlp = make_mlp(config, layer)
        self.scale = config.residual_scale

    def forward(self, x: Tensor, key_mask: Any = None, cache: Cache | None = None) -> Tensor:  # (B, T, width)
        x = x + scaled(self.attention(self.attention_norm(x), key_mask, cache), self.scale)
        return x + scaled(self.mlp(self.mlp_norm(x)), self.scale)


class Transformer(Layer):
    """A language model: it gives each position a score for every token that might come next."""

    def __init__(self, config: Config) -> None:
        if not isinstance(config, Config):
            raise TypeError(f"Transformer: expected a Config, such as Config.preset('tiny'), got {config!r}")
        self.config = config
        with initial.blank_parameters():
            self.embedding = Embedding(config.vocabulary, config.width)
            self.blocks = [Block(config, layer) for layer in range(config.layers)]
            self.norm = make_norm(config)
            self.head = None if config.tie_embeddings else Dense(config.width, config.vocabulary, bias=False)
        if not initial.mode.blank:
            initial.fill(self, first_values, get_device("cpu"))

    def forward(self, ids: Any, key_mask: Any = None) -> Tensor:
        """Token ids (B, T) to logits (B, T, vocabulary). `key_mask` (B, T) is false at padding."""
        return self._logits(self._features(ids, key_mask))

    def _features(self, ids: Any, key_mask: Any = None, caches: Sequence[Cache] | None = None) -> Tensor:
        ids = checks.beside("Transformer", "ids", ids, self.embedding.weight, INT64)
        if ids.ndim != 2 or not ids.size or ids.shape[1] > self.config.max_length:
            raise ValueError(
                f"Transformer: expected ids (batch, tokens) with 1 to max_length={self.config.max_length} tokens, "
                f"got shape {ids.shape}"
            )
        x = self.embedding(ids)  # (B, T, width)
        x = scaled(x.astype(wide(x.dtype)), self.config.embedding_scale)  # the running sum is never bfloat16
        for layer, block in enumerate(self.blocks):
            x = block(x, key_mask, caches[layer] if caches else None)
        return self.norm(x)

    def _logits(self, features: Tensor, precise: bool = False) -> Tensor:
        head = self.embedding if self.head is None else self.head
        return scaled(linear(features, head.weight, precise=precise), 1 / self.config.logit_divisor)

    def stream(
        self,
        ids: Iterable[int],
        max_new_tokens: int,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Iterable[int] | int | None = None,
        seed: int | None = None,
        draft: Transformer | None = None,
    ) -> Iterator[int]:
        """Yield new tokens after the prompt `ids`, up to and including the first in `stop` (default: the end tokens).

        A temperature of 0 takes the likeliest token, and 1 draws from the model's own distribution. `top_k` keeps only
        the k likeliest, and `top_p` the fewest whose probabilities add up to p. A small `draft` model can save time by
        guessing ahead: it changes neither greedy output nor the distribution of sampled output.
        """
        sampler = Sampler(temperature, top_k, top_p, seed, self.config.known_tokens)
        return generation.stream(self, ids, max_new_tokens, sampler, stop, draft)

    def generate(
        self,
        ids: Iterable[int],
        max_new_tokens: int,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Iterable[int] | int | None = None,
        seed: int | None = None,
        draft: Transformer | None = None,
    ) -> list[int]:
        """All that `stream` yields."""
        options: dict[str, Any] = {"top_k": top_k, "top_p": top_p, "stop": stop, "seed": seed, "draft": draft}
        return list(self.stream(ids, max_new_tokens, temperature, **options))

    def generate_batch(
        self,
        prompts: Iterable[Iterable[int]],
        max_new_tokens: int,
        temperature: float = 0.0,
        *,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: Iterable[int] | int | None = None,
        seed: int | None = None,
    ) -> list[list[int]]:
        """`generate` for several prompts of any lengths, which share each reading of the weights."""
        sampler = Sampler(temperature, top_k, top_p, seed, self.config.known_tokens)
        return generation.generate_batch(self, prompts, max_new_tokens, sampler, stop)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write config.json and model.safetensors, which `models.load` opens, and so does `transformers`."""
        with initial.blank_parameters():
            described = Transformer(self.config)
        ours, theirs = ({(name, p.shape) for name, p in model.named_parameters()} for model in (self, described))
        if ours != theirs:
            raise ValueError(
                f"save: {min(ours ^ theirs)[0]} is not as the model's Config describes it, so the files could not be "
                "loaded. Change the Config, or keep the arrays of state_dict() yourself"
            )
        saving.save({name: parameter.numpy() for name, parameter in self.named_parameters()}, self.config, folder)
