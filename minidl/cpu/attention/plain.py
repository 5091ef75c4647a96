"""Attention one query at a time: a row of scores, its softmax, and a weighted sum. Decoding uses it."""

import math

import numpy as np
from numba import prange
from numpy import ndarray

from minidl.cpu.jit import kernel, share
from minidl.cpu.rows import dot, greatest, total
from minidl.cpu.scalar import exp


@kernel
def one_query_at_a_time(
    out: ndarray, log_totals: ndarray, q: ndarray, k: ndarray, v: ndarray,
    visible: ndarray, keys: int, causal: bool, scale: float, spaces: ndarray,
) -> None:  # fmt: skip
    batch, queries, heads, size = q.shape
    real = q.dtype.type
    for thread in prange(len(spaces)):
        first, end = share(batch * heads * queries, len(spaces), thread)
        for task in range(first, end):
            b, h, i = task // queries // heads, task // queries % heads, task % queries
            kv_head = h // (heads // k.shape[2])
            scores = spaces[thread, : max(keys - queries + i + 1, 0) if causal else keys]
            for j in range(len(scores)):
                scores[j] = dot(q[b, i, h], k[b, j, kv_head]) * real(scale) if visible[b, j] else -np.inf
            largest = greatest(scores) if len(scores) else real(0)
            largest = largest if largest > -np.inf else real(0)  # -inf less -inf would be NaN
            for j in range(len(scores)):
                scores[j] = exp(scores[j] - largest)
            divisor = total(scores)
            log_totals[b, h, i] = np.inf if divisor == 0 else largest + math.log(divisor)
            out[b, i, h] = 0
            for j in range(0 if divisor == 0 else len(scores)):
                weight = scores[j] / divisor
                for d in range(size):
                    out[b, i, h, d] += weight * v[b, j, kv_head, d]
