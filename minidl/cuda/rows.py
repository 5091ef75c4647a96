"""A *team* of threads for each row of a matrix: the shape of most kernels here.

A block is (threads in a team, teams). A team's threads read neighbouring vectors, so that their reads merge into few
transactions, and they can add up what they have found. A team is part of a warp, or else a whole block.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from minidl.array import Array
from minidl.cuda.common import (
    ALL_LANES,
    THREADS,
    WARP,
    Kernel,
    beats,
    blocks_for,
    device_function,
    power_of_two,
    scalar,
)

MAX_TEAM = 512


def plan_teams(rows: int, vectors: int, processors: int) -> tuple[int, tuple[int, int]]:
    """The grid and the block that have a team for each of `rows` rows, which take `vectors` reads each."""
    if rows < 2 * processors:  # too few rows to fill the card: finish each as soon as possible
        team = min(power_of_two(vectors), MAX_TEAM)
    elif vectors > 8 * WARP:
        team = THREADS
    else:
        team = min(power_of_two(vectors), WARP)  # a warp needs no barrier to add up its values
    teams = 1 if team > WARP else min(THREADS // team, power_of_two(rows))
    return blocks_for(rows, teams), (team, teams)


def launch_teams(kernel: Kernel, rows: int, vectors: int, out: Array, *args: Any) -> None:
    out.device.launch(kernel, *plan_teams(rows, vectors, out.device.processors), out, *args)


@device_function
def my_row() -> int:
    """The last block may have teams to spare, so this can be past the end."""
    return cuda.blockIdx.x * cuda.blockDim.y + cuda.threadIdx.y


@device_function
def my_columns(width: int, vector: int) -> range:
    """Where each of this thread's vectors starts."""
    return range(cuda.threadIdx.x * vector, width, cuda.blockDim.x * vector)


def across_team(merge: Callable[[Any, Any], Any], dtype: type) -> Callable[[Any], Any]:
    """Make a function that merges a value from each thread of a team, and gives all of them the result."""

    @device_function
    def merge_all(value: Any) -> Any:
        # Lanes swap values with a partner 16 away, then 8, and so on. Each swap doubles what a lane has seen.
        for step in range(5):
            distance = 16 >> step
            if distance < cuda.blockDim.x:
                value = merge(value, cuda.shfl_xor_sync(ALL_LANES, value, distance))
        if cuda.blockDim.x > WARP:
            of_warps = cuda.shared.array(WARP, dtype)
            if cuda.threadIdx.x % WARP == 0:
                of_warps[cuda.threadIdx.x // WARP] = value
            cuda.syncthreads()
            value = of_warps[0]
            for warp in range(1, cuda.blockDim.x // WARP):
                value = merge(value, of_warps[warp])
            cuda.syncthreads()  # or the next call could overwrite what a slower warp has yet to read
        return value

    return merge_all


@device_function
def greater(x: Any, y: Any) -> Any:
    return y if beats(y, x) else x


@device_function
def lesser(x: Any, y: Any) -> Any:
    return min(x, y)


team_sum = across_team(scalar.add, np.float32)
team_max = across_team(greater, np.float32)
team_count = across_team(scalar.add, np.int64)
team_first = across_team(lesser, np.int64)
