"""Self-attention."""

from typing import Any

from minidl import ops
from minidl.layers.basic import Dense
from minidl.layers.layer import Layer
from minidl.layers.norms import RMSNorm
from minidl.ops import checks
from minidl.ops.caching import Cache, cached_attention
from minidl.ops.positions import rope
from minidl.ops.shapes import split
from minidl.tensor import Tensor


class Attention(Layer):
    """Let each token gather from the others: with rotary positions, unless `rope_theta` is None.

    Several query heads may share one key and value head (`kv_heads`), which shrinks the cache when generating.
    `qk_norm` passes each head's query and key through an RMSNorm, which keeps the scores from growing in training.
    """

    def __init__(
        self,
        width: int,
        heads: int,
        *,
        kv_heads: int | None = None,
        head_size: int | None = None,
        qk_norm: bool = False,
        rope_theta: float | None = 10000.0,
        causal: bool = True,
        bias: bool = False,
        scale: float | None = None,
        eps: float = 1e-6,
    ) -> None:
        checks.counts("Attention", width=width, heads=heads)
        if head_size is None and width % heads:
            raise ValueError(f"Attention: {heads} heads do not divide a width of {width}. Give a head_size")
        kv_heads, head_size = (
            heads if kv_heads is None else kv_heads,
            width // heads if head_size is None else head_size,
        )
        checks.counts("Attention", kv_heads=kv_heads, head_size=head_size)
        if heads % kv_heads:
            raise ValueError(f"Attention: {kv_heads} kv_heads do not divide {heads} heads")
        if rope_theta is not None and head_size % 2:
            raise ValueError(f"Attention: rotary positions turn pairs, so head_size must be even, got {head_size}")
        self.heads, self.kv_heads, self.head_size, self.causal = heads, kv_heads, head_size, causal
        self.rope_theta = None if rope_theta is None else checks.positive("Attention", "rope_theta", rope_theta)
        self.scale = head_size**-0.5 if scale is None else scale
        self.qkv = Dense(width, (heads + 2 * kv_heads) * head_size, bias)  # one large matmul beats three small ones
        self.q_norm = RMSNorm(head_size, eps) if qk_norm else None
        self.k_norm = RMSNorm(head_size, eps) if qk_norm else None
        self.out = Dense(heads * head_size, width, bias)

    def forward(self, x: Tensor, key_mask: Any = None, cache: Cache | None = None) -> Tensor:
        """x is (B, T, width). `key_mask` (B, T) is false at padding."""
        checks.tensors("Attention", x=x)
        if x.ndim != 3:
            raise ValueError(f"Attention: expected (batch, tokens, width), got shape {x.shape}")
        B, T, _ = x.shape
        H, Hkv, D = self.heads, self.kv_heads, self.head_size
        q, k, v = split(self.qkv(x).reshape(B, T, H + 2 * Hkv, D), [H, Hkv, Hkv], axis=2)  # (B, T, H or Hkv, D)
        if self.q_norm and self.k_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        if self.rope_theta:
            q, k = rope(q, self.rope_theta, cache), rope(k, self.rope_theta, cache)
        if cache is None:
            y = ops.attention(q, k, v, causal=self.causal, key_mask=key_mask, scale=self.scale)
        else:
            y = cached_attention(q, k, v, cache, self.scale)
        return self.out(y.reshape(B, T, H * D))  # (B, T, width)
