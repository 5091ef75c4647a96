"""Flash attention: a tile of queries meets the keys a tile at a time, so the scores never leave the cache.

Tiles are held transposed, with one query in each lane of a Vector. Then the products are the matmul's register tile,
and the softmax's maximum and sum run down the keys for all the queries at once, never across the lanes.
"""

import math
from typing import Any

import numpy as np
from numba import prange
from numpy import ndarray

from minidl.cpu.jit import helper, kernel, share
from minidl.cpu.matmul.packed import multiply_edge
from minidl.cpu.matmul.tile import multiply_tiles
from minidl.cpu.rows import dot
from minidl.cpu.scalar import exp
from minidl.cpu.vector import lanes, load, maximum, store

KEYS = 48  # in a tile


@helper
def transpose_tile(to: ndarray, rows: ndarray, scale: Any) -> None:
    """to (D, lanes) = scale * rows (queries, D) transposed, with zeros in the lanes that have no query."""
    if len(rows) < lanes(to):
        to[:] = 0
    for i in range(len(rows)):
        for d in range(rows.shape[1]):
            to[d, i] = rows[i, d] * scale


@helper
def score_tile(scores: ndarray, keys: ndarray, q_tile: ndarray, visible: ndarray, ahead: int) -> None:
    """scores (keys, lanes) = keys @ q_tile, but -inf where masked. Key j is hidden from the first j + ahead queries."""
    multiply_tiles(scores[:, 0:], keys, q_tile, False)
    for j in range(len(keys)):
        hidden = j + ahead if visible[j] else lanes(scores)
        if hidden > 0:
            for i in range(lanes(scores)):
                scores[j, i] = -np.inf if i < hidden else scores[j, i]


@helper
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
        transpose_tile(q_tile, q[top : top + count], scale)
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
            for d in range(size):
                for i in range(width):
                    out_tile[d, i] *= shrink[i]
            multiply_tiles(out_tile[:, 0:], v[left:right].T, scores, True)
        for i in range(count):
            log_totals[top + i] = np.inf if totals[i] == 0 else largest[i] + math.log(totals[i])
            factor = real(0) if totals[i] == 0 else real(1) / totals[i]
            for d in range(size):
                out[top + i, d] = out_tile[d, i] * factor


@kernel
def forward(
    out: ndarray, log_totals: ndarray, q: ndarray, k: ndarray, v: ndarray,
    visible: ndarray, keys: int, causal: bool, scale: float, spaces: ndarray,
) -> None:  # fmt: skip
    batch, _, heads, _ = q.shape
    for thread in prange(len(spaces)):
        first, end = share(batch * heads, len(spaces), thread)
        for task in range(first, end):
            b, h = task // heads, task % heads
            g = h // (heads // k.shape[2])
            forward_head(
                out[b, :, h], log_totals[b, h], q[b, :, h], k[b, :keys, g], v[b, :keys, g],
                visible[b], causal, q.dtype.type(scale), spaces[thread],
            )  # fmt: skip


@helper
def add_product(c: ndarray, weights: ndarray, panels: ndarray, edge: ndarray) -> None:
    """c (keys, D) += weights (keys, queries) @ the (queries, D) matrix that `pack_rows` cut into `panels`."""
    width = lanes(c)
    for left in range(0, c.shape[1], width):
        multiply_edge(c[:, left : left + width], weights, panels[left:], True, edge[:, 0:])


@helper
def pack_rows(panels: ndarray, rows: ndarray, scale: Any) -> None:
    """Cut scale * rows (queries, D) into squares of (lanes, lanes), one below another, and pad them with zeros."""
    width = lanes(panels)
    for left in range(0, rows.shape[1], width):
        for i in range(len(rows)):
            row, to = rows[i, left : left + width], panels[left + i]
            for d in range(len(row)):
                to[d] = row[d] * scale
            to[len(row) :] = 0


@helper
def backward_head(
    dq: ndarray, dk: ndarray, dv: ndarray, dout: ndarray, out: ndarray, log_totals: ndarray,
    q: ndarray, k: ndarray, v: ndarray, visible: ndarray, causal: bool, scale: Any, space: ndarray,
) -> None:  # fmt: skip
    """Write one head's dq, and add to dk and dv. The weights are worked out again, a tile at a time."""
    (queries, size), real, width = q.shape, q.dtype.type, lanes(q)
    q_tile, dout_tile, dq_tile = space[0, :size], space[1, :size], space[2, :size]  # (D, lanes)
    q_rows, dout_rows, edge = space[3], space[4], space[5]
    offsets, expected = space[6, 0], space[6, 1]  # (lanes,)
    for top in range(0, queries, width):
        count = min(width, queries - top)
        position = top + len(k) - queries if causal else len(k)
        transpose_tile(q_tile, q[top : top + count], scale)
        transpose_tile(dout_tile, dout[top : top + count], real(1))
        pack_rows(q_rows, q[top : top + count], scale)
        pack_rows(dout_rows, dout[top : top + count], real(1))
        dq_tile[:], offsets[:], expected[:] = 0, np.inf, 0
        for i in range(count):
            offsets[i], expected[i] = log_totals[top + i], dot(dout[top + i], out[top + i])
        seen = min(position + count, len(k))
        for left in range(0, seen, KEYS):
            right = min(left + KEYS, seen)
            weights, dscores = space[7, : right - left], space[8, : right - left]  # (keys, lanes)
            score_tile(weights, k[left:right], q_tile, visible[left:right], left - position)
            multiply_tiles(dscores[:, 0:], v[left:right], dout_tile, False)
            for j in range(len(weights)):
                for i in range(width):
                    weights[j, i] = exp(weights[j, i] - offsets[i])
                    dscores[j, i] = weights[j, i] * (dscores[j, i] - expected[i])
            multiply_tiles(dq_tile[:, 0:], k[left:right].T, dscores, True)
            add_product(dk[left:right], dscores[:, :count], q_rows, edge)
            add_product(dv[left:right], weights[:, :count], dout_rows, edge)
        for i in range(count):
            for d in range(size):
                dq[top + i, d] = dq_tile[d, i] * scale


@kernel
def backward(
    dq: ndarray, dk: ndarray, dv: ndarray, dout: ndarray, out: ndarray, log_totals: ndarray,
    q: ndarray, k: ndarray, v: ndarray, visible: ndarray, causal: bool, scale: float, spaces: ndarray,
) -> None:  # fmt: skip
    """A thread takes all the query heads that share a key and value head, so that it alone adds to their gradients."""
    batch, _, kv_heads, _ = k.shape
    sharing = q.shape[2] // kv_heads
    for thread in prange(len(spaces)):
        first, end = share(batch * kv_heads, len(spaces), thread)
        for task in range(first, end):
            b, g = task // kv_heads, task % kv_heads
            dk[b, :, g], dv[b, :, g] = 0, 0
            for h in range(g * sharing, (g + 1) * sharing):
                backward_head(
                    dq[b, :, h], dk[b, :, g], dv[b, :, g], dout[b, :, h], out[b, :, h], log_totals[b, h],
                    q[b, :, h], k[b, :, g], v[b, :, g], visible[b], causal, q.dtype.type(scale), spaces[thread],
                )  # fmt: skip
