"""Softmax and cross-entropy, a row to a thread."""

import math
from typing import Any

from numba import prange
from numpy import ndarray

from minidl.cpu.jit import helper, inlined, kernel
from minidl.cpu.rows import dot, greatest, total
from minidl.cpu.scalar import exp


@helper
def log_total(row: ndarray, largest: Any) -> Any:
    result = row.dtype.type(0)
    for j in range(len(row)):
        result += exp(row[j] - largest)
    return math.log(result)


@inlined
def log_probability(x: Any, largest: Any, offset: Any) -> Any:
    return (x - largest) - offset  # in this order: next to a logit of 10,000, the offset would lose its digits


@kernel
def softmax(out: ndarray, x: ndarray) -> None:
    rows, n = x.shape
    for i in prange(rows):
        largest = greatest(x[i])
        for j in range(n):
            out[i, j] = exp(x[i, j] - largest)
        divisor = total(out[i])
        for j in range(n):
            out[i, j] /= divisor


@kernel
def softmax_backward(dx: ndarray, dy: ndarray, y: ndarray) -> None:
    rows, n = y.shape
    for i in prange(rows):
        expected = dot(dy[i], y[i])
        for j in range(n):
            dx[i, j] = y[i, j] * (dy[i, j] - expected)


@kernel
def log_softmax(out: ndarray, x: ndarray) -> None:
    rows, n = x.shape
    for i in prange(rows):
        largest = greatest(x[i])
        offset = log_total(x[i], largest)
        for j in range(n):
            out[i, j] = log_probability(x[i, j], largest, offset)


@kernel
def cross_entropy(losses: ndarray, statistics: ndarray, logits: ndarray, targets: ndarray, ignored: int) -> None:
    rows, n = logits.shape
    for i in prange(rows):
        largest, target = greatest(logits[i]), targets[i]
        offset = log_total(logits[i], largest)
        statistics[i, 0], statistics[i, 1] = largest, offset
        counted = target != ignored and 0 <= target < n
        losses[i] = -log_probability(logits[i, target], largest, offset) if counted else 0


@kernel
def cross_entropy_backward(
    dlogits: ndarray, dlosses: ndarray, statistics: ndarray, logits: ndarray, targets: ndarray, ignored: int
) -> None:
    rows, n = logits.shape
    for i in prange(rows):
        largest, offset, dloss, target = statistics[i, 0], statistics[i, 1], dlosses[i], targets[i]
        if target != ignored and 0 <= target < n:
            for j in range(n):
                dlogits[i, j] = dloss * exp(log_probability(logits[i, j], largest, offset))
            dlogits[i, target] -= dloss
        else:
            dlogits[i] = 0
