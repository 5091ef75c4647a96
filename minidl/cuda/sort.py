"""A stable radix sort of integer keys.

Many threads that add into one place would need floating-point atomics, whose order changes from run to run. Sorting
first turns that inside out: each place can then find its own terms, in a fixed order.

A pass sorts by one digit. The keys are cut into chunks, and each chunk's digits are counted. Then a key's new place is
the number of keys with a lower digit, plus the number of earlier keys with the same one.
"""

import numpy as np
from numba import cuda

from minidl.cuda.common import ALL_LANES, WARP, DeviceArray, device_function, scratch
from minidl.kernels.sizes import ceil_div
from minidl.runtime.array import Array
from minidl.runtime.dtypes import INT64

BLOCK = 512
WARPS = BLOCK // WARP
DIGIT_BITS = 9  # so there is a thread for each digit
MAX_CHUNKS = 128  # every block reads every chunk's counts


@device_function
def digit_of(key: int, low: int, high: int, shift: int) -> int:
    return (min(max(key, low), high) - low) >> shift & (BLOCK - 1)


@cuda.jit
def count_digits_kernel(counts: DeviceArray, keys: DeviceArray, chunk: int, low: int, high: int, shift: int) -> None:
    """counts is (chunks, digits)."""
    thread, start = cuda.threadIdx.x, cuda.blockIdx.x * chunk
    tally = cuda.shared.array(BLOCK, np.int32)
    tally[thread] = 0
    cuda.syncthreads()
    for i in range(start + thread, min(start + chunk, len(keys)), BLOCK):
        cuda.atomic.add(tally, digit_of(keys[i], low, high, shift), 1)  # integers add up alike in any order
    cuda.syncthreads()
    if thread < counts.shape[1]:
        counts[cuda.blockIdx.x, thread] = tally[thread]


@device_function
def sum_of_earlier_threads(value: int) -> int:
    """An exclusive prefix sum over the block. Each step doubles how far back in its warp a lane has seen."""
    warp, lane, total = cuda.threadIdx.x // WARP, cuda.threadIdx.x % WARP, value
    for step in range(5):
        earlier = cuda.shfl_up_sync(ALL_LANES, total, 1 << step)
        total += earlier if lane >= 1 << step else 0
    of_warps = cuda.shared.array(WARPS, np.int32)
    if lane == WARP - 1:
        of_warps[warp] = total
    cuda.syncthreads()
    for other in range(warp):
        total += of_warps[other]
    return total - value


@cuda.jit
def place_keys_kernel(
    new_keys: DeviceArray, new_order: DeviceArray, keys: DeviceArray, order: DeviceArray,
    counts: DeviceArray, chunk: int, low: int, high: int, shift: int,
) -> None:  # fmt: skip
    thread, (chunks, digits) = cuda.threadIdx.x, counts.shape
    warp, lane = thread // WARP, thread % WARP
    places = cuda.shared.array((WARPS, BLOCK), np.int32)

    # Thread d looks after digit d, and works out where this chunk's next key with that digit will go.
    total, next_place = 0, 0
    if thread < digits:
        for other in range(chunks):
            count = counts[other, thread]
            total += count
            next_place += count if other < cuda.blockIdx.x else 0
    next_place += sum_of_earlier_threads(total)

    start = cuda.blockIdx.x * chunk
    for first in range(start, min(start + chunk, len(keys)), BLOCK):
        i = first + thread
        key = keys[i] if i < len(keys) else 0
        digit = digit_of(key, low, high, shift) if i < len(keys) else -1
        alike = cuda.match_any_sync(ALL_LANES, np.int32(digit))  # a bit for each lane with my digit
        rank = cuda.popc(np.uint32(alike & ((1 << lane) - 1)))

        # Each warp says how many of each digit it has, and is told where they start.
        for each in range(lane, digits, WARP):
            places[warp, each] = 0
        cuda.syncwarp()
        if digit >= 0 and rank == 0:
            places[warp, digit] = cuda.popc(np.uint32(alike))
        cuda.syncthreads()
        if thread < digits:
            for each in range(WARPS):
                count = places[each, thread]
                places[each, thread] = next_place
                next_place += count
        cuda.syncthreads()
        if digit >= 0:
            place = places[warp, digit] + rank
            new_keys[place] = min(max(key, low), high)
            new_order[place] = order[i] if shift > 0 else i
        cuda.syncwarp()


def sort(sorted_keys: Array, order: Array, keys: Array, low: int, high: int) -> None:
    """Clip keys (n,) to [low, high] and sort them, equal keys in their order. order[i] is where key i was."""
    n = keys.size
    if n >= 2**31:
        raise ValueError(f"CUDA sorts fewer than 2**31 indices at once, and this is {n:,}")
    if n == 0:
        return
    chunk = BLOCK * ceil_div(n, BLOCK * MAX_CHUNKS)
    chunks = ceil_div(n, chunk)
    shifts = range(0, max(1, (high - low).bit_length()), DIGIT_BITS)
    old_order = keys  # the first pass has no order to read
    for shift in shifts:
        counts = scratch(keys, chunks, min(BLOCK, ((high - low) >> shift) + 1), dtype=INT64)
        new_keys, new_order = sorted_keys, order
        if shift != shifts[-1]:
            new_keys, new_order = scratch(keys, n, dtype=INT64), scratch(keys, n, dtype=INT64)
        digit = chunk, low, high, shift
        keys.device.launch(count_digits_kernel, chunks, BLOCK, counts, keys, *digit)
        keys.device.launch(place_keys_kernel, chunks, BLOCK, new_keys, new_order, keys, old_order, counts, *digit)
        keys, old_order = new_keys, new_order


@device_function
def first_at_least(sorted_keys: DeviceArray, key: int) -> int:
    """A binary search: how many of the keys are less than this one."""
    low, high = 0, len(sorted_keys)
    while low < high:
        middle = (low + high) >> 1
        if sorted_keys[middle] < key:
            low = middle + 1
        else:
            high = middle
    return low
