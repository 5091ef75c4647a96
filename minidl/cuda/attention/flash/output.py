"""Flash attention's forward pass. Read `tiled_attention` first: this has the same steps, in the same order."""

import math
from functools import cache

import numpy as np
from numba import cuda

from minidl.cuda.attention.flash.steps import (
    BLOCK,
    WARPS,
    Heads,
    make_add_weighted,
    make_dot_rows,
    make_fetch,
    make_hide_keys,
    my_first_row,
    tile_size,
)
from minidl.cuda.attention.shared import extent, my_head
from minidl.cuda.common import (
    ALL_LANES,
    INFINITY,
    LOG2_E,
    LOWEST,
    ONE,
    ZERO,
    DeviceArray,
    Kernel,
    Real,
    divide_small,
)
from minidl.cuda.ptx import (
    commit_copies,
    exp2,
    fmax,
    store,
    wait_for_copies,
)
from minidl.cuda.tiles import make_clear, make_store_sums, my_lane

LN_2: Real = np.float32(math.log(2))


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
        shared_head = divide_small(head, sharers)[0]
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
