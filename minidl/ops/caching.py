"""The key and value cache. Earlier tokens' keys and values never change, so generating need not work them out again."""

from typing import NamedTuple

from minidl import kernels
from minidl.dispatch import run
from minidl.ops.attending import attend
from minidl.tensor import Tensor


class Cache(NamedTuple):
    """One layer's. It never grows, and its fill is counted on the device, so that every step runs the same kernels."""

    keys: Tensor  # (B, length, Hkv, D)
    values: Tensor
    key_mask: Tensor | None  # (B, length), false at padding
    past: Tensor  # (1,) how many positions are filled


def cached_attention(q: Tensor, k: Tensor, v: Tensor, cache: Cache, scale: float) -> Tensor:
    """Add the new keys and values after the past, and attend to all of them, causally. There is no gradient.

    The same kernels serve a whole prompt, one new token, and several.
    """
    for stored, new in (cache.keys, k), (cache.values, v):
        to, source = (
            x.array.reshape(*x.shape[:2], x.shape[2] * x.shape[3]) for x in (stored, new.astype(stored.dtype))
        )
        run(kernels.write_cache, to, source, cache.past.array)
    return attend(q.astype(cache.keys.dtype), *cache, causal=True, scale=scale)[0]
