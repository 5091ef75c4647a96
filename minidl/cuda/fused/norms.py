"""norm.py's RMSNorm, for rows that are worked out as they are read, and are put to further use as they are written.

A *reader* is a device function `read(values, source, row, width)`, which fills a local array with the thread's share of
a row. A *writer* `write(target, row, values)` is its opposite. A source or a target is a tuple of whatever they need.
"""

import math
from functools import cache
from typing import Any

import numpy as np
from numba import cuda

from minidl.cuda.common import ONE, ZERO, DeviceArray, Kernel, Real, device_function, scratch
from minidl.cuda.fused.shares import Access, Share, make_load_share
from minidl.cuda.norm import make_add_up_rows
from minidl.cuda.reduce import reduce_sum
from minidl.cuda.rows import MAX_GROUP_SIZE, group_sum, my_row, plan_groups
from minidl.runtime.array import Array


@cache
def make_inverse_rms(size: int) -> Any:
    @device_function
    def inverse_rms(xs: DeviceArray, width: int, eps: Real) -> Real:
        squares = ZERO
        for i in range(size):
            squares += xs[i] * xs[i]
        return ONE / math.sqrt(group_sum(squares) / np.float32(width) + eps)

    return inverse_rms


def make_backward(share: Share, read_dy: Access, read_x: Access, write_dx: Access) -> Kernel:
    vector, vectors, size = share.vector, share.vectors, share.size
    load_share, inverse_rms = make_load_share(share), make_inverse_rms(size)
    add_up_rows = make_add_up_rows(vector)

    @cuda.jit(launch_bounds=MAX_GROUP_SIZE)
    def fused_norm_backward(
        sums: DeviceArray, dx: Any, dy: Any, x: Any, weight: DeviceArray, rows: int, eps: Real
    ) -> None:
        """weight is (1, width). sums (blocks, width) is each block's part in its gradient."""
        row, width = min(my_row(), rows - 1), weight.shape[1]  # spare threads stay, to help add up the block's rows
        xs, dys = cuda.local.array(size, np.float32), cuda.local.array(size, np.float32)
        dnormed = cuda.local.array(size, np.float32)
        read_x(xs, x, row, width)
        read_dy(dys, dy, row, width)
        load_share(dnormed, weight, 0, width)
        along = ZERO
        for i in range(size):
            dnormed[i] *= dys[i]
            along += dnormed[i] * xs[i]
        scale = inverse_rms(xs, width, eps)
        along = group_sum(along) / np.float32(width) * scale

        results = cuda.local.array(size, np.float32)
        for i in range(size):
            normed = xs[i] * scale
            results[i] = scale * (dnormed[i] - normed * along)
            dys[i] = dys[i] * normed if my_row() < rows else ZERO  # now it is this row's part in the weight's gradient
        if my_row() < rows:
            write_dx(dx, row, results)
        terms = cuda.local.array(vector, np.float32)
        for number in range(vectors):
            for i in range(vector):
                terms[i] = dys[number * vector + i]
            add_up_rows(sums, number * cuda.blockDim.x * vector, terms)

    return fused_norm_backward


def launch_backward(
    kernel: Kernel, share: Share, rows: int, dweight: Array, dx: Any, dy: Any, x: Any, weight: Array, eps: float
) -> None:
    blocks, block = plan_groups(rows, weight.size // share.vector, weight.device.sm_count)
    sums = scratch(weight, blocks, weight.size)
    weight.device.launch(kernel, blocks, block, sums, dx, dy, x, weight.reshape(1, weight.size), rows, np.float32(eps))
    reduce_sum(dweight, sums.reshape(1, *sums.shape))
