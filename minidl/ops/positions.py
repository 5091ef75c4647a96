"""Rotary positions: turn each query and key by an angle that grows with its position.

The dot product of two turned vectors depends on the difference of their angles, and so on how far apart they stand.
"""

from functools import lru_cache

import numpy as np

from minidl import kernels
from minidl.array import wide
from minidl.dispatch import run
from minidl.function import Function
from minidl.ops import checks
from minidl.ops.arrays import empty, optional
from minidl.ops.caching import Cache
from minidl.ops.shapes import concat, split
from minidl.tensor import Tensor


@lru_cache(maxsize=16)
def rope_table(length: int, size: int, theta: float, dtype: np.dtype, device: str) -> tuple[Tensor, Tensor]:
    """The cosines and the sines (length, size / 2), which all the layers share."""
    # The angles are rounded to float32, as they were when published models were trained.
    frequencies = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
    angles = (np.arange(length, dtype=np.float32)[:, None] * frequencies).astype(np.float64)
    return Tensor(np.cos(angles), dtype=dtype, device=device), Tensor(np.sin(angles), dtype=dtype, device=device)


class Rope(Function):
    """A rotation's gradient is the rotation back."""

    @staticmethod
    def composed(x: Tensor, cos: Tensor, sin: Tensor, past: Tensor | None) -> Tensor:
        positions = np.arange(x.shape[1])[:, None] + (0 if past is None else past.item())
        cos, sin = cos[positions], sin[positions]  # (T, 1, D / 2)
        first, second = split(x, [x.shape[3] // 2] * 2, axis=3)
        return concat([first * cos - second * sin, second * cos + first * sin], axis=3)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, past: Tensor | None) -> Tensor:
        self.save_for_backward(cos, sin, past)
        return self.turn(x, backwards=False)

    def backward(self, grad: Tensor) -> Tensor:
        return self.turn(grad, backwards=True)

    def turn(self, x: Tensor, backwards: bool) -> Tensor:
        out = empty(x)
        run(kernels.rope, out.array, x.array, *map(optional, self.saved_tensors), backwards)
        return out


def rope(x: Tensor, theta: float, cache: Cache | None = None) -> Tensor:
    """Turn the pairs (x[d], x[d + D / 2]) of x (B, T, H, D). Positions count from 0, or from the cache's past."""
    checks.floats("rope", x=x)
    if x.ndim != 4 or x.shape[3] % 2:
        raise ValueError(f"rope: expected (B, T, H, D) with D even, got {x.shape}")
    longest = max(cache.keys.shape[1] if cache else x.shape[1], 256)
    length = 1 << (longest - 1).bit_length()  # a power of two, so that a few tables serve every length
    return Rope.apply(x, *rope_table(length, x.shape[3], theta, wide(x.dtype), x.device), cache.past if cache else None)
