"""Attention. Read plain.py, and then flash.py."""

import numpy as np
from numba import get_num_threads
from numpy import ndarray

from minidl.cpu.attention import flash, plain
from minidl.cpu.scratch import scratch
from minidl.cpu.vector import VECTOR_BYTES

FEW_QUERIES = 8  # up to here, most of the lanes of a flash tile would be idle


def visible_keys(key_mask: ndarray | None, k: ndarray) -> ndarray:
    return np.ones(k.shape[:2], bool) if key_mask is None else key_mask


def tiles(count: int, q: ndarray) -> ndarray:
    """`count` tiles for each thread, each one Vector wide, and tall enough for a head or for a tile of keys."""
    lanes = VECTOR_BYTES // q.itemsize
    height = max(flash.KEYS, -(-q.shape[3] // lanes) * lanes)
    return scratch((get_num_threads(), count, height, lanes), q.dtype)


def attention(
    out: ndarray, log_totals: ndarray, q: ndarray, k: ndarray, v: ndarray,
    key_mask: ndarray | None, past: ndarray | None, causal: bool, scale: float,
) -> None:  # fmt: skip
    keys = k.shape[1] if past is None else min(max(int(past[0]) + q.shape[1], 0), k.shape[1])
    arguments = out, log_totals, q, k, v, visible_keys(key_mask, k), keys, causal, scale
    if q.shape[1] <= FEW_QUERIES:
        plain.one_query_at_a_time(*arguments, scratch((get_num_threads(), keys), q.dtype))
    else:
        flash.forward(*arguments, tiles(4, q))


def attention_backward(
    dq: ndarray, dk: ndarray, dv: ndarray, dout: ndarray, out: ndarray, log_totals: ndarray,
    q: ndarray, k: ndarray, v: ndarray, key_mask: ndarray | None, causal: bool, scale: float,
) -> None:  # fmt: skip
    flash.backward(dq, dk, dv, dout, out, log_totals, q, k, v, visible_keys(key_mask, k), causal, scale, tiles(8, q))
