"""What the rungs of attention share: who may see whom, and the one sum over whole rows that backward needs."""

from functools import cache

from numba import cuda

from minidl.array import Array
from minidl.cuda.common import (
    ZERO,
    DeviceArray,
    Kernel,
    blocks_for,
    ceil_div,
    device_function,
    divide,
    divide_small,
    scratch,
    vector_length,
)
from minidl.cuda.ptx import load, load_vector
from minidl.cuda.rows import launch_teams, my_columns, my_row, team_sum


def grid_for(x: Array, tile: int, copies: int = 1) -> int:
    """A block for each tile of positions of each head of x (B, T, H, D), or several."""
    batch, length, heads, _ = x.shape
    return blocks_for(batch * heads * ceil_div(length, tile) * copies, 1)


@device_function
def my_head(batch: int, heads: int) -> tuple[int, int, int]:
    """This block's sequence and head, and its number among the blocks that have the same ones."""
    rest, head = divide_small(cuda.blockIdx.x, heads)
    number, sequence = divide_small(rest, batch)
    return sequence, head, number


@device_function
def key_head(head: int, q: DeviceArray, k: DeviceArray) -> int:
    return divide_small(head * k.shape[2], q.shape[2])[0]


@device_function
def extent(q: DeviceArray, k: DeviceArray, past: DeviceArray, causal: bool) -> tuple[int, int]:
    """Return how many keys count, and the lead: query i may see the keys up to i + lead, and that one."""
    keys = k.shape[1]
    if past is not None:
        keys = max(min(min(past[0], keys) + q.shape[1], keys), 0)
    return keys, keys - q.shape[1] if causal else keys


@device_function
def is_shown(key_mask: DeviceArray, sequence: int, key: int, keys: int) -> bool:
    """Whether any query at all may see this key."""
    if key_mask is None:
        return key < keys
    return key < keys and load(key_mask, (sequence, key))


@cache
def make_expected(vector: int) -> Kernel:
    @cuda.jit
    def expected_kernel(expected: DeviceArray, dout: DeviceArray, out: DeviceArray) -> None:
        batch, length, heads, size = out.shape
        rest, head = divide(my_row(), heads)
        sequence, query = divide(rest, length)
        if sequence >= batch:
            return
        total = ZERO
        for column in my_columns(size, vector):
            at = sequence, query, head, column
            douts, outs = load_vector(dout, at, vector), load_vector(out, at, vector)
            for i in range(vector):
                total += douts[i] * outs[i]
        total = team_sum(total)
        if cuda.threadIdx.x == 0:
            expected[sequence, head, query] = total

    return expected_kernel


def expected_gradients(dout: Array, out: Array) -> Array:
    """(B, H, Tq): each query's mean, under its weights, of the gradients of those weights. It equals dout · out."""
    batch, length, heads, size = out.shape
    expected, vector = scratch(out, batch, heads, length), vector_length(size, dout, out)
    if expected.size:
        launch_teams(make_expected(vector), expected.size, size // vector, expected, dout, out)
    return expected
