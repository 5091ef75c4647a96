"""Flash attention: a tile of queries meets the keys a tile at a time, so the scores never leave the cache.

Tiles are held transposed, with one query in each lane of a Vector. Then the products are the matmul's register tile,
and the softmax's maximum and sum run down the keys for all the queries at once, never across the lanes.
It is an online softmax: what has been added up is scaled down whenever a larger score turns up.
"""

import math
from typing import Any

import numpy as np
from numba import get_thread_id, prange
from numpy import ndarray

from minidl.cpu.copying import copy_block
from minidl.cpu.jit import helper, kernel, pasted
from minidl.cpu.matmul.register_tile import multiply_tiles
from minidl.cpu.rows import dot
from minidl.cpu.scalar import exp
from minidl.cpu.vector import contiguous, lanes, load, maximum, multiply, store

KEYS = 48  # in a tile


@helper
def fill_tile(tile: ndarray, source: ndarray) -> None:
    """Copy `source` into a tile, with zeros in the lanes that it does not reach."""
    if source.shape[1] < lanes(tile):
        tile[: len(source)] = 0
    copy_block(tile[:, 0:], source[:, 0:])


@helper
def scale_tile(tile: ndarray, factors: ndarray) -> None:
    """Multiply each lane by its own factor."""
    for j in range(len(tile)):
        store(tile[j], multiply(load(tile[j]), load(factors)))


@helper
def score_tile(scores: ndarray, keys: ndarray, q_tile: ndarray, visible: ndarray, ahead: int) -> None:
    """scores (keys, lanes) = keys @ q_tile, but -inf where masked. Key j is hidden from the first j + ahead queries."""
    multiply_tiles(scores, keys, q_tile, False)
    for j in range(len(keys)):
        hidden = j + ahead if visible[j] else lanes(scores)
        if hidden > 0:
            for i in range(lanes(scores)):
                scores[j, i] = -np.inf if i < hidden else scores[j, i]


@pasted
def forward_head(
    out: ndarray, log_totals: ndarray, q: ndarray, k: ndarray, v: ndarray,
    visible: ndarray, causal: bool, scale: Any, space: ndarray,
) -> None:  # fmt: skip
    """One head of one sequence: q and out are (Tq, D), and k and v (Tk, D)."""
    (queries, size), real, width = q.shape, q.dtype.type, lanes(q)
    q_tile, out_tile = space[0, :size], space[1, :size]  # (D, lanes)
    largest, totals, peak, shrink = space[3, 0], space[3, 1], space[3, 2], space[3, 3]  # (lanes,)
    for top in range(0, queries, width):
        count = min(width, queries - top)
        position = top + len(k) - queries if causal else len(k)  # of the tile's first query, among the keys
        fill_tile(q_tile, q[top : top + count].T)
        shrink[:] = scale
        scale_tile(q_tile, shrink)
        out_tile[:], totals[:] = 0, 0
        largest[:] = np.finfo(real).min  # and not -inf, because -inf less -inf would be NaN
        seen = min(position + count, len(k))
        for left in range(0, seen, KEYS):
            right = min(left + KEYS, seen)
            scores = space[2, : right - left]  # (keys, lanes)
            score_tile(scores, k[left:right], q_tile, visible[left:right], left - position)
            # The online softmax: when the maximum rises, what was summed under the old one shrinks to match.
            best = load(largest)
            for j in range(len(scores)):
                best = maximum(load(scores[j]), best)
            store(peak, best)
            for i in range(width):
                shrink[i] = exp(largest[i] - peak[i])
                largest[i], totals[i] = peak[i], totals[i] * shrink[i]
            for j in range(len(scores)):
                for i in range(width):
                    scores[j, i] = exp(scores[j, i] - peak[i])
                    totals[i] += scores[j, i]
            scale_tile(out_tile, shrink)
            multiply_tiles(out_tile, v[left:right].T, scores, True)
        for i in range(count):
            log_totals[top + i] = np.inf if totals[i] == 0 else largest[i] + math.log(totals[i])
            shrink[i] = real(0) if totals[i] == 0 else real(1) / totals[i]
        scale_tile(out_tile, shrink)
        copy_block(out[top:], out_tile[:, :count].T)


@kernel
def forward(
    out: ndarray, log_totals: ndarray, q: ndarray, k: ndarray, v: ndarray,
    visible: ndarray, keys: int, causal: bool, scale: float, spaces: ndarray,
) -> None:  # fmt: skip
    batch, _, heads, _ = q.shape
    for task in prange(batch * heads):
        b, h = task // heads, task % heads
        g = h // (heads // k.shape[2])
        forward_head(
            out[b, :, h], log_totals[b, h], q[b, :, h], k[b, :keys, g], v[b, :keys, g],
            visible[b], causal, q.dtype.type(scale), spaces[get_thread_id()],
        )  # fmt: skip


@pasted
def backward_head(
    dq: ndarray, dk: ndarray, dv: ndarray, dout: ndarray, out: ndarray, log_totals: ndarray,
    q: ndarray, k: ndarray, v: ndarray, visible: ndarray, causal: bool, scale: Any, space: ndarray,
) -> None:  # fmt: skip
    """Write one head's dq, and add to dk and dv. The weights are worked out again, a tile at a time."""
    (queries, size), width = q.shape, lanes(q)
    q_tile, dout_tile, dq_tile = space[0, :size], space[1, :size], space[2, :size]  # (D, lanes)
    q_rows, dout_rows = space[3], space[4]  # the same, untransposed: each `lanes` of D make a square, one below another
    offsets, expected, scales = space[5, 0], space[5, 1], space[5, 2]  # (lanes,)
    scales[:] = scale
    for top in range(0, queries, width):
        count = min(width, queries - top)
        position = top + len(k) - queries if causal else len(k)
        fill_tile(q_tile, q[top : top + count].T)
        scale_tile(q_tile, scales)
        fill_tile(dout_tile, dout[top : top + count].T)
        for d in range(0, size, width):
            fill_tile(q_rows[d:], q[top : top + count, d : d + width])
            fill_tile(dout_rows[d:], dout[top : top + count, d : d + width])
        dq_tile[:], offsets[:], expected[:] = 0, np.inf, 0
        for i in range(count):
            offsets[i], expected[i] = log_totals[top + i], dot(contiguous(dout[top + i]), contiguous(out[top + i]))
        seen = min(position + count, len(k))
        for left in range(0, seen, KEYS):
            right = min(left + KEYS, seen)
            weights, dscores = space[6, : right - left], space[7, : right - left]  # (keys, lanes)
            score_tile(weights, k[left:right], q_tile, visible[left:right], left - position)
            multiply_tiles(dscores, v[left:right], dout_tile, False)
            for j in range(len(weights)):
                for i in range(width):
                    weights[j, i] = exp(weights[j, i] - offsets[i])
                    dscores[j, i] = weights[j, i] * (dscores[j, i] - expected[i]) * scale
            multiply_tiles(dq_tile, k[left:right].T, dscores, True)
            first = min(max(left - position, 0), count)  # the queries before this one see none of these keys
            for d in range(0, size, width):
                multiply_tiles(dk[left:right, d : d + width], dscores[:, first:count], q_rows[d + first :], True)
                multiply_tiles(dv[left:right, d : d + width], weights[:, first:count], dout_rows[d + first :], True)
        copy_block(dq[top:], dq_tile[:, :count].T)


@kernel
def backward(
    dq: ndarray, dk: ndarray, dv: ndarray, dout: ndarray, out: ndarray, log_totals: ndarray,
    q: ndarray, k: ndarray, v: ndarray, visible: ndarray, causal: bool, scale: float, spaces: ndarray,
) -> None:  # fmt: skip
    """A thread takes all the query heads that share a key and value head, so that it alone adds to their gradients."""
    batch, _, kv_heads, _ = k.shape
    sharing = q.shape[2] // kv_heads
    for task in prange(batch * kv_heads):
        b, g = task // kv_heads, task % kv_heads
        for t in range(k.shape[1]):
            dk[b, t, g], dv[b, t, g] = 0, 0
        for h in range(g * sharing, (g + 1) * sharing):
            backward_head(
                dq[b, :, h], dk[b, :, g], dv[b, :, g], dout[b, :, h], out[b, :, h], log_totals[b, h],
                q[b, :, h], k[b, :, g], v[b, :, g], visible[b], causal, q.dtype.type(scale), spaces[get_thread_id()],
            )  # fmt: skip
