"""The second rung: the steps of tiled.py on the tensor cores, for bfloat16. This is FlashAttention-2 (Dao, 2023).

`mma` leaves its sums in just the lanes where the next `mma` wants its left operand. So scores become weights, and are
multiplied by the values, without ever leaving the registers.

Each of a block's four warps keeps `stacks` stacks of 16 positions, and meets the other side's positions `span` at a
time, while the next tile of them is on its way. In scores (stacks, span / 8, 4), element [s, b, i] of a lane is at row
16 s + lane // 4 + 8 (i // 2), and column 8 b + 2 (lane % 4) + i % 2. So four neighbouring lanes share each row.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from minidl.array import BFLOAT16, Array
from minidl.cuda.attention.shared import extent, grid_for, is_shown, my_head
from minidl.cuda.common import (
    ALL_LANES,
    INFINITY,
    LOG2_E,
    LOWEST,
    ONE,
    WARP,
    ZERO,
    DeviceArray,
    Kernel,
    Real,
    device_function,
    divide,
    power_of_two,
)
from minidl.cuda.ptx import (
    commit_copies,
    exp2,
    fmax,
    load,
    load_vector,
    mma,
    pack,
    store,
    store_vector,
    wait_for_copies,
)
from minidl.cuda.tiles import PANEL, PIECE, make_clear, make_copy_tile, make_load_block, make_store_sums, my_lane

WARPS = 4
BLOCK = WARPS * WARP
LN_2: Real = np.float32(math.log(2))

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
        """Start to copy a tile of one head of x (B, T, heads * width). Zeros pad the head to `size` columns."""
        copy_tile(shared, tile, x, sequence, first, end, head * width, (head + 1) * width)

    return fetch


@device_function
def my_first_row(stacks: int) -> int:
    """The first of this warp's positions among those that the block keeps."""
    return (cuda.threadIdx.x >> 5 & (WARPS - 1)) * 16 * stacks


@cache
def make_dot_rows(size: int, stacks: int, span: int) -> Callable[..., None]:
    load_left, load_right = make_load_block(WARPS * 16 * stacks, True, False), make_load_block(span, False, False)
    clear = make_clear(stacks, span)

    @device_function
    def dot_rows(dots: DeviceArray, shared: DeviceArray, kept: int, passing: int, scale: Real) -> None:
        """dots = scale * each of this warp's rows of the kept tile * each row of the passing tile."""
        clear(dots)
        lefts = cuda.local.array((stacks, 4), np.uint32)
        for depth in range(0, size, 16):
            for s in range(stacks):
                block = load_left(shared, kept, my_first_row(stacks) + 16 * s, depth)
                lefts[s, 0], lefts[s, 1], lefts[s, 2], lefts[s, 3] = block
            for b in range(0, span // 8, 2):
                right = load_right(shared, passing, 8 * b, depth)
                for s in range(stacks):
                    left = lefts[s, 0], lefts[s, 1], lefts[s, 2], lefts[s, 3]
                    mma(dots, (s, b, 0), left, right[:2])
                    mma(dots, (s, b + 1, 0), left, right[2:])
        for s in range(stacks):
            for b in range(span // 8):
                for i in range(4):
                    dots[s, b, i] *= scale

    return dot_rows


@device_function
def as_left(weights: DeviceArray, s: int, b: int) -> tuple[int, ...]:
    """Round two neighbouring blocks of sums to bfloat16, as a left operand for `mma`."""
    top, bottom = pack(weights[s, b, 0], weights[s, b, 1]), pack(weights[s, b, 2], weights[s, b, 3])
    b += 1
    return top, bottom, pack(weights[s, b, 0], weights[s, b, 1]), pack(weights[s, b, 2], weights[s, b, 3])


@cache
def make_add_weighted(size: int, stacks: int, span: int) -> Callable[..., None]:
    load_right = make_load_block(span, False, True)

    @device_function
    def add_weighted(sums: DeviceArray, weights: DeviceArray, shared: DeviceArray, passing: int) -> None:
        """sums += weights @ the passing tile."""
        for depth in range(0, span // 8, 2):
            for b in range(0, size // 8, 2):
                right = load_right(shared, passing, 8 * b, 8 * depth)
                for s in range(stacks):
                    left = as_left(weights, s, depth)
                    mma(sums, (s, b, 0), left, right[:2])
                    mma(sums, (s, b + 1, 0), left, right[2:])

    return add_weighted


@cache
def make_hide_keys(stacks: int, span: int) -> Callable[..., None]:
    @device_function
    def hide_keys(
        scores: DeviceArray, key_mask: DeviceArray, sequence: int, first_key: int, keys: int, last_seen: int
    ) -> None:
        """Set the scores that may not be seen to -inf. The warp's first query sees the keys up to `last_seen`."""
        if key_mask is None and first_key + span <= min(keys, last_seen + 1):
            return  # as in most tiles
        key = first_key + 2 * (my_lane() & 3)
        reach = np.int32(max(min(last_seen + (my_lane() >> 2) - key, span), -span - 16 * stacks))
        for b in range(span // 8):
            for i in range(4):
                shown = is_shown(key_mask, sequence, key + 8 * b + (i & 1), keys)
                for s in range(stacks):
                    seen = shown & (np.int32(8 * b + (i & 1) - 16 * s - 8 * (i >> 1)) <= reach)
                    scores[s, b, i] = scores[s, b, i] if seen else -INFINITY

    return hide_keys


@cache
def make_forward(size: int, stacks: int, span: int) -> Kernel:
    kept = WARPS * 16 * stacks
    q_tile, key_tile, blocks = tile_size(kept, size), tile_size(span, size), span // 8
    fetch_queries, fetch_keys = make_fetch(kept, size), make_fetch(span, size)
    dot_rows, add_weighted = make_dot_rows(size, stacks, span), make_add_weighted(size, stacks, span)
    hide_keys, clear, store_sums = make_hide_keys(stacks, span), make_clear(stacks, size), make_store_sums(stacks, size)
    out_blocks = size // 8

    @cuda.jit(launch_bounds=(BLOCK, 2))
    def flash_attention(
        out: DeviceArray, log_totals: DeviceArray, q: DeviceArray, k: DeviceArray, v: DeviceArray,
        key_mask: DeviceArray, past: DeviceArray, causal: bool, scale: Real, shape: Heads,
    ) -> None:  # fmt: skip
        shared = cuda.shared.array(0, np.uint16, alignment=128)  # the queries, then two stages of keys and values
        scores = cuda.local.array((stacks, blocks, 4), np.float32)
        sums = cuda.local.array((stacks, out_blocks, 4), np.float32)
        largest, totals = cuda.local.array((stacks, 2), np.float32), cuda.local.array((stacks, 2), np.float32)
        (heads, sharers, width), queries = shape, q.shape[1]
        sequence, head, number = my_head(len(q), heads)
        shared_head = divide(head, sharers)[0]
        first = ((queries - 1) // kept - number) * kept  # late queries see the most keys, so their blocks start first
        mine = first + my_first_row(stacks)
        keys, lead = extent(q, k, past, causal)
        end = max(min(keys, first + kept + lead), 0)
        clear(sums)
        for s in range(stacks):
            for half in range(2):
                largest[s, half], totals[s, half] = LOWEST, ZERO

        fetch_queries(shared, 0, q, sequence, head, width, first, queries)
        now, coming = q_tile, q_tile + 2 * key_tile
        for first_key in range(-span, end, span):  # the first turn only fetches
            now, coming = coming, now
            wait_for_copies(0)
            cuda.syncthreads()
            if first_key + span < end:
                fetch_keys(shared, coming, k, sequence, shared_head, width, first_key + span, keys)
                fetch_keys(shared, coming + key_tile, v, sequence, shared_head, width, first_key + span, keys)
            commit_copies()
            if not 0 <= first_key < mine + 16 * stacks + lead:
                continue

            dot_rows(scores, shared, 0, now, scale * LOG2_E)  # scores are in bits from here on, to suit exp2
            hide_keys(scores, key_mask, sequence, first_key, keys, mine + lead)
            for s in range(stacks):
                for half in range(2):
                    best = largest[s, half]
                    for b in range(blocks):
                        best = fmax(best, fmax(scores[s, b, 2 * half], scores[s, b, 2 * half + 1]))
                    best = fmax(best, cuda.shfl_xor_sync(ALL_LANES, best, 1))
                    best = fmax(best, cuda.shfl_xor_sync(ALL_LANES, best, 2))
                    shrink = exp2(largest[s, half] - best)
                    largest[s, half], total = best, totals[s, half] * shrink
                    for i in range(2 * half, 2 * half + 2):
                        for b in range(out_blocks):
                            sums[s, b, i] *= shrink
                        for b in range(blocks):
                            scores[s, b, i] = exp2(scores[s, b, i] - best)
                            total += scores[s, b, i]
                    totals[s, half] = total
            add_weighted(sums, scores, shared, now + key_tile)
        wait_for_copies(0)

        for s in range(stacks):
            for half in range(2):
                total = totals[s, half] + cuda.shfl_xor_sync(ALL_LANES, totals[s, half], 1)
                total += cuda.shfl_xor_sync(ALL_LANES, total, 2)
                share = ZERO if total == 0 else ONE / total
                for b in range(out_blocks):
                    sums[s, b, 2 * half] *= share
                    sums[s, b, 2 * half + 1] *= share
                query = mine + 16 * s + 8 * half + (my_lane() >> 2)
                if query < queries and my_lane() & 3 == 0:
                    log_total = INFINITY if total == 0 else largest[s, half] * LN_2 + math.log(total)
                    store(log_totals, (sequence, head, query), log_total)
        store_sums(out, sequence, mine, queries, head * width, (head + 1) * width, sums)

    return flash_attention


@cache
def make_query_gradient(size: int, stacks: int, span: int) -> Kernel:
    kept = WARPS * 16 * stacks
    q_tile, key_tile, blocks = tile_size(kept, size), tile_size(span, size), span // 8
    fetch_queries, fetch_keys = make_fetch(kept, size), make_fetch(span, size)
    dot_rows, add_weighted = make_dot_rows(size, stacks, span), make_add_weighted(size, stacks, span)
    hide_keys, clear, store_sums = make_hide_keys(stacks, span), make_clear(stacks, size), make_store_sums(stacks, size)
    out_blocks = size // 8

    @cuda.jit(launch_bounds=(BLOCK, 2))
    def flash_query_gradient(
        dq: DeviceArray, dout: DeviceArray, expected: DeviceArray, log_totals: DeviceArray,
        q: DeviceArray, k: DeviceArray, v: DeviceArray, key_mask: DeviceArray, causal: bool, scale: Real, shape: Heads,
    ) -> None:  # fmt: skip
        shared = cuda.shared.array(0, np.uint16, alignment=128)  # q and dout, then two stages of keys and values
        scores = cuda.local.array((stacks, blocks, 4), np.float32)
        dscores = cuda.local.array((stacks, blocks, 4), np.float32)
        sums = cuda.local.array((stacks, out_blocks, 4), np.float32)
        levels, means = cuda.local.array((stacks, 2), np.float32), cuda.local.array((stacks, 2), np.float32)
        (heads, sharers, width), queries = shape, q.shape[1]
        sequence, head, number = my_head(len(q), heads)
        shared_head = divide(head, sharers)[0]
        first = ((queries - 1) // kept - number) * kept
        mine = first + my_first_row(stacks)
        keys, lead = extent(q, k, None, causal)
        end = max(min(keys, first + kept + lead), 0)
        clear(sums)
        for s in range(stacks):
            for half in range(2):
                at = sequence, head, min(mine + 16 * s + 8 * half + (my_lane() >> 2), queries - 1)
                levels[s, half], means[s, half] = load(log_totals, at) * LOG2_E, load(expected, at) * scale

        fetch_queries(shared, 0, q, sequence, head, width, first, queries)
        fetch_queries(shared, q_tile, dout, sequence, head, width, first, queries)
        now, coming = 2 * q_tile, 2 * q_tile + 2 * key_tile
        for first_key in range(-span, end, span):
            now, coming = coming, now
            wait_for_copies(0)
            cuda.syncthreads()
            if first_key + span < end:
                fetch_keys(shared, coming, k, sequence, shared_head, width, first_key + span, keys)
                fetch_keys(shared, coming + key_tile, v, sequence, shared_head, width, first_key + span, keys)
            commit_copies()
            if not 0 <= first_key < mine + 16 * stacks + lead:
                continue

            dot_rows(scores, shared, 0, now, scale * LOG2_E)
            hide_keys(scores, key_mask, sequence, first_key, keys, mine + lead)
            dot_rows(dscores, shared, q_tile, now + key_tile, scale)
            for s in range(stacks):
                for b in range(blocks):
                    for i in range(4):
                        weight = exp2(scores[s, b, i] - levels[s, i >> 1])
                        dscores[s, b, i] = weight * (dscores[s, b, i] - means[s, i >> 1])
            add_weighted(sums, dscores, shared, now)
        wait_for_copies(0)
        store_sums(dq, sequence, mine, queries, head * width, (head + 1) * width, sums)

    return flash_query_gradient


@cache
def make_hide_queries(stacks: int, span: int) -> Callable[..., None]:
    @device_function
    def hide_queries(
        scores: DeviceArray, key_mask: DeviceArray, sequence: int, first_key: int, keys: int, last_seen: int
    ) -> None:
        """`hide_keys` for transposed scores. The tile's first query sees the keys up to `last_seen`."""
        if key_mask is None and first_key + 16 * stacks <= min(keys, last_seen + 1):
            return
        key = first_key + (my_lane() >> 2)
        reach = np.int32(max(min(last_seen + 2 * (my_lane() & 3) - key, 16 * stacks), -span - 1))
        for s in range(stacks):
            for i in range(4):
                shown = is_shown(key_mask, sequence, key + 16 * s + 8 * (i >> 1), keys)
                for b in range(span // 8):
                    seen = shown & (np.int32(16 * s + 8 * (i >> 1) - 8 * b - (i & 1)) <= reach)
                    scores[s, b, i] = scores[s, b, i] if seen else -INFINITY

    return hide_queries


@cache
def make_key_gradient(size: int, stacks: int, span: int) -> Kernel:
    kept = WARPS * 16 * stacks
    key_tile, q_tile, blocks = tile_size(kept, size), tile_size(span, size), span // 8
    fetch_keys, fetch_queries = make_fetch(kept, size), make_fetch(span, size)
    dot_rows, add_weighted = make_dot_rows(size, stacks, span), make_add_weighted(size, stacks, span)
    hide_queries = make_hide_queries(stacks, span)
    clear, store_sums, out_blocks = make_clear(stacks, size), make_store_sums(stacks, size), size // 8

    @cuda.jit(launch_bounds=(BLOCK, 2))
    def flash_key_gradient(
        dk: DeviceArray, dv: DeviceArray, dout: DeviceArray, expected: DeviceArray, log_totals: DeviceArray,
        q: DeviceArray, k: DeviceArray, v: DeviceArray, key_mask: DeviceArray, causal: bool, scale: Real, shape: Heads,
    ) -> None:  # fmt: skip
        """A block keeps keys, and meets the queries of every head that shares them. A row of its scores is a key."""
        shared = cuda.shared.array(0, np.uint16, alignment=128)  # k and v, then two stages of q and dout
        notes = cuda.shared.array((2, span, 2), np.float32, alignment=16)  # two stages of each query's level and mean
        weights = cuda.local.array((stacks, blocks, 4), np.float32)
        dscores = cuda.local.array((stacks, blocks, 4), np.float32)
        key_sums = cuda.local.array((stacks, out_blocks, 4), np.float32)
        value_sums = cuda.local.array((stacks, out_blocks, 4), np.float32)
        (heads, sharers, width), queries = shape, q.shape[1]
        sequence, shared_head, number = my_head(len(q), divide(heads, sharers)[0])
        first = number * kept
        mine = first + my_first_row(stacks)
        keys, lead = extent(q, k, None, causal)
        start = max(first - lead, 0)
        turns = sharers * ((queries - start + span - 1) // span)
        clear(key_sums)
        clear(value_sums)

        fetch_keys(shared, 0, k, sequence, shared_head, width, first, keys)
        fetch_keys(shared, key_tile, v, sequence, shared_head, width, first, keys)
        head, next_query = shared_head * sharers, start - span
        level, mean = ZERO, ZERO
        for turn in range(-1, turns):
            stage = turn & 1
            now, coming = 2 * key_tile + 2 * q_tile * stage, 2 * key_tile + 2 * q_tile * (stage ^ 1)
            if cuda.threadIdx.x < span:
                store_vector(notes, (stage, cuda.threadIdx.x, 0), (level * LOG2_E, mean * scale), 2)
            wait_for_copies(0)
            cuda.syncthreads()
            first_query, next_query = next_query, next_query + span
            if next_query >= queries:
                head, next_query = head + 1, start
            if turn + 1 < turns:
                fetch_queries(shared, coming, q, sequence, head, width, next_query, queries)
                fetch_queries(shared, coming + q_tile, dout, sequence, head, width, next_query, queries)
                level, mean = INFINITY, ZERO  # gives no weight to a query beyond the end
                if cuda.threadIdx.x < min(span, queries - next_query):
                    at = sequence, head, next_query + cuda.threadIdx.x
                    level, mean = load(log_totals, at), load(expected, at)
            commit_copies()
            if turn < 0 or first_query + span + lead <= mine:
                continue

            dot_rows(weights, shared, 0, now, scale * LOG2_E)
            hide_queries(weights, key_mask, sequence, mine, keys, first_query + lead)
            dot_rows(dscores, shared, key_tile, now + q_tile, scale)
            for b in range(blocks):
                for column in range(2):
                    its_level, its_mean = load_vector(notes, (stage, 8 * b + 2 * (my_lane() & 3) + column, 0), 2)
                    for s in range(stacks):
                        for i in range(column, 4, 2):
                            weights[s, b, i] = exp2(weights[s, b, i] - its_level)
                            dscores[s, b, i] = weights[s, b, i] * (dscores[s, b, i] - its_mean)
            add_weighted(value_sums, weights, shared, now + q_tile)
            add_weighted(key_sums, dscores, shared, now)
        wait_for_copies(0)
        store_sums(dk, sequence, mine, keys, shared_head * width, (shared_head + 1) * width, key_sums)
        store_sums(dv, sequence, mine, keys, shared_head * width, (shared_head + 1) * width, value_sums)

    return flash_key_gradient


def can_run(q: Array) -> bool:
    return q.device.has_tensor_cores and q.dtype == BFLOAT16 and q.shape[3] % PIECE == 0 and 0 < q.shape[3] <= 128


def plan(x: Array) -> tuple[int, int]:
    """The padded size of a head, and the stacks that each warp keeps of x's positions.

    Two stacks use each read of the passing tile twice. They need the registers, and enough blocks to fill the card.
    """
    size = max(32, power_of_two(x.shape[3]))
    return size, 2 if size <= 64 and grid_for(x, 2 * 16 * WARPS) >= 2 * x.device.processors else 1


def launch(kernel: Kernel, x: Array, kept_tiles: int, span: int, *args: Any) -> None:
    """Launch a kernel whose blocks keep positions of x. It sees each (B, T, H, D) as (B, T, H * D)."""
    size, stacks = plan(x)
    kept = WARPS * 16 * stacks
    shared_bytes = (kept_tiles * tile_size(kept, size) + 4 * tile_size(span, size)) * BFLOAT16.itemsize
    flat = [
        arg.reshape(*arg.shape[:2], math.prod(arg.shape[2:])) if isinstance(arg, Array) and arg.ndim == 4 else arg
        for arg in args
    ]
    x.device.launch(kernel, grid_for(x, kept), BLOCK, *flat, shared_bytes=shared_bytes)


def heads_of(q: Array, k: Array) -> Heads:
    return q.shape[2], q.shape[2] // k.shape[2], q.shape[3]


def forward(
    out: Array, log_totals: Array, q: Array, k: Array, v: Array,
    key_mask: Array | None, past: Array | None, causal: bool, scale: float,
) -> None:  # fmt: skip
    args = out, log_totals, q, k, v, key_mask, past, causal, np.float32(scale), heads_of(q, k)
    launch(make_forward(*plan(q), 64), q, 1, 64, *args)


def backward(
    dq: Array, dk: Array, dv: Array, dout: Array, expected: Array, log_totals: Array,
    q: Array, k: Array, v: Array, key_mask: Array | None, causal: bool, scale: float,
) -> None:  # fmt: skip
    args = dout, expected, log_totals, q, k, v, key_mask, causal, np.float32(scale), heads_of(q, k)
    for make_kernel, x, gradients in (make_query_gradient, q, [dq]), (make_key_gradient, k, [dk, dv]):
        size, stacks = plan(x)
        span = 64 if size * stacks <= 64 else 32  # backward has twice the scores to keep in registers
        if x.size:
            launch(make_kernel(size, stacks, span), x, 2, span, *gradients, *args)
