"""The gradients' norm, and AdamW."""

import math

import numpy as np
from numba import prange
from numpy import ndarray

from minidl.cpu.jit import kernel
from minidl.cpu.rows import dot
from minidl.cpu.scratch import scratch

CHUNK = 4096  # short enough to sum in float32


def squared_norm(out: ndarray, arrays: list[ndarray]) -> None:
    total = 0.0
    for array in arrays:
        sums = scratch((-(-len(array) // CHUNK),), np.float64)
        square_chunks(sums, array)
        total += sums.sum()
    with np.errstate(over="ignore"):
        out[0] = total


@kernel
def square_chunks(sums: ndarray, x: ndarray) -> None:
    for i in prange(len(sums)):
        chunk = x[i * CHUNK : (i + 1) * CHUNK]
        sums[i] = dot(chunk, chunk)


def adamw(
    weights: list[ndarray], means: list[ndarray], squares: list[ndarray],
    grads: list[ndarray], settings: ndarray, grad_scale: ndarray,
) -> None:  # fmt: skip
    if not math.isnan(grad_scale[0]):
        for arrays in zip(weights, means, squares, grads, settings, strict=True):
            update(*arrays, grad_scale[0])


@kernel
def update(weight: ndarray, mean: ndarray, square: ndarray, grad: ndarray, row: ndarray, grad_scale: float) -> None:
    decay, mean_rate, square_rate, step_size, correction, eps = row[0], row[1], row[2], row[3], row[4], row[5]
    for i in prange(len(weight)):
        g = grad[i] * grad_scale
        m = mean[i] + mean_rate * (g - mean[i])
        v = square[i] + square_rate * (g * g - square[i])
        mean[i], square[i] = m, v
        weight[i] = weight[i] * decay - step_size * m / (math.sqrt(v) * correction + eps)
