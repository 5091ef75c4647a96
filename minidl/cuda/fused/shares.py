"""A thread's *share* of a row: the vectors that `my_columns` gives it, all in its registers at once.

A loop over `my_columns` waits for each load before it starts the next. Here the number of vectors is settled while
compiling, so a share's loads all wait for the memory together, and a second pass over the row needs none.
A kernel that holds shares states its `launch_bounds`, or it might take more registers than a large block can have.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba import cuda

from minidl.cuda.common import ZERO, DeviceArray, device_function, vector_length
from minidl.cuda.ptx import load_vector, store_vector
from minidl.cuda.rows import plan_groups
from minidl.kernels.sizes import ceil_div
from minidl.runtime.array import Array

Access = Callable[..., None]


class Share(NamedTuple):
    vector: int  # elements in a vector
    vectors: int
    whole: int  # how many of them lie inside the row for every thread: all, or all but the last

    @property
    def size(self) -> int:
        return self.vector * self.vectors


def plan_share(rows: int, width: int, *arrays: Array) -> Share:
    vector = vector_length(width, *arrays)
    _, (group_size, _) = plan_groups(rows, width // vector, arrays[0].device.sm_count)
    return Share(vector, ceil_div(width, vector * group_size), width // (vector * group_size))


@device_function
def same_column(column: int, width: int) -> int:
    return column


@cache
def make_load_share(share: Share, column_for: Any = same_column) -> Access:
    vector, vectors, whole = share

    @device_function
    def load_share(values: DeviceArray, x: DeviceArray, row: int, width: int) -> None:
        """Past the row's end, the values are zeros, which change no sum."""
        for number in range(vectors):
            column = (number * cuda.blockDim.x + cuda.threadIdx.x) * vector
            is_inside = number < whole or column < width
            loaded = load_vector(x, (row, column_for(column, width) if is_inside else 0), vector)
            for i in range(vector):
                values[number * vector + i] = loaded[i] if is_inside else ZERO

    return load_share


@cache
def make_store_share(share: Share) -> Access:
    vector, vectors, whole = share

    @device_function
    def store_share(x: DeviceArray, row: int, values: DeviceArray) -> None:
        for number in range(vectors):
            column = (number * cuda.blockDim.x + cuda.threadIdx.x) * vector
            if number < whole or column < x.shape[1]:
                store_vector(x, (row, column), load_vector(values, number * vector, vector), vector)

    return store_share
