"""The steps that flash attention's three kernels are made of.

Each of a block's four warps *keeps* 16 positions. The other side's positions *pass* by, `span` at a time, while the
next tile of them is on its way. In scores (span / 8, 4), element [b, i] of a lane is at row lane // 4 + 8 (i // 2), and
column 8 b + 2 (lane % 4) + i % 2. So four neighbouring lanes share each row. A head is padded with zeros to `size`.
"""

from collections.abc import Callable
from functools import cache

import numpy as np
from numba import cuda

from minidl.cuda.attention.shared import is_shown
from minidl.cuda.common import INFINITY, WARP, DeviceArray, Real, device_function
from minidl.cuda.ptx import mma, pack
from minidl.cuda.tiles import PANEL, make_clear, make_copy_tile, make_load_block, my_lane

WARPS = 4
BLOCK = WARPS * WARP
KEPT = WARPS * 16

Heads = tuple[int, int, int]  # query heads, how many of them share each key head, and the width of a head


def tile_size(positions: int, size: int) -> int:
    return positions * max(size, PANEL)


@cache
def make_fetch(positions: int, size: int) -> Callable[..., None]:
    copy_tile = make_copy_tile(positions, size, BLOCK)

    @device_function
    def fetch(
        shared: DeviceArray, tile: int, x: DeviceArray, sequence: int, head: int, width: int, first: int, end: int
    ) -> None:
        """Start to copy a tile of one head of x (B, T, heads * width)."""
        copy_tile(shared, tile, x, sequence, first, end, head * width, (head + 1) * width)

    return fetch


@device_function
def my_first_row() -> int:
    """The first of this warp's positions among those that the block keeps."""
    return (cuda.threadIdx.x >> 5 & (WARPS - 1)) * 16


@cache
def make_dot_rows(size: int, span: int) -> Callable[..., None]:
    load_left, load_right = make_load_block(KEPT, True, False), make_load_block(span, False, False)
    clear = make_clear(span)

    @device_function
    def dot_rows(dots: DeviceArray, shared: DeviceArray, kept: int, passing: int, scale: Real) -> None:
        """dots = scale * each of this warp's rows of the kept tile * each row of the passing tile."""
        clear(dots)
        for depth in range(0, size, 16):
            left = load_left(shared, kept, my_first_row(), depth)
            for b in range(0, span // 8, 2):
                right = load_right(shared, passing, 8 * b, depth)
                mma(dots, (b, 0), left, right[:2])
                mma(dots, (b + 1, 0), left, right[2:])
        for b in range(span // 8):
            for i in range(4):
                dots[b, i] *= scale

    return dot_rows


@device_function
def as_fragments(weights: DeviceArray, b: int) -> tuple[int, int]:
    """Round a block of sums to bfloat16: its upper eight rows, and its lower eight."""
    return pack(weights[b, 0], weights[b, 1]), pack(weights[b, 2], weights[b, 3])


@cache
def make_add_weighted(size: int, span: int) -> Callable[..., None]:
    load_right = make_load_block(span, False, True)

    @device_function
    def add_weighted(sums: DeviceArray, weights: DeviceArray, shared: DeviceArray, passing: int) -> None:
        """sums += weights @ the passing tile."""
        for depth in range(0, span // 8, 2):
            left = as_fragments(weights, depth) + as_fragments(weights, depth + 1)
            for b in range(0, size // 8, 2):
                right = load_right(shared, passing, 8 * b, 8 * depth)
                mma(sums, (b, 0), left, right[:2])
                mma(sums, (b + 1, 0), left, right[2:])

    return add_weighted


@cache
def make_hide_keys(span: int) -> Callable[..., None]:
    @device_function
    def hide_keys(
        scores: DeviceArray, key_mask: DeviceArray, sequence: int, first_key: int, keys: int, last_seen: int
    ) -> None:
        """Set the scores that may not be seen to -inf. The warp's first query sees the keys up to `last_seen`."""
        if key_mask is None and first_key + span <= min(keys, last_seen + 1):
            return  # as in most tiles
        key = first_key + 2 * (my_lane() & 3)
        reach = np.int32(max(min(last_seen + (my_lane() >> 2) - key, span), -span))  # 32 bits compare faster
        for b in range(span // 8):
            for i in range(4):
                shown = is_shown(key_mask, sequence, key + 8 * b + (i & 1), keys)
                seen = shown & (np.int32(8 * b + (i & 1) - 8 * (i >> 1)) <= reach)
                scores[b, i] = scores[b, i] if seen else -INFINITY

    return hide_keys
