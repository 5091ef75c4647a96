"""Another way: both products unpack the whole weight and share one tile, and the norm's statistics take one pass."""

import math

import numba
import numpy as np

fast = numba.njit(fastmath=True)


@fast
def whole_weight(codes, levels, scales):
    weight = np.empty(codes.shape, np.float32)
    for n in range(codes.shape[0]):
        for g in range(scales.shape[1]):
            scale = scales[n, g]
            for k in range(np.uint64(32 * g), np.uint64(min(32 * g + 32, codes.shape[1]))):
                weight[n, k] = scale * levels[codes[n, k]]
    return weight


@fast
def dot(out, a, b):
    """out = a @ b.T, four rows by two columns at a time."""
    bottom, right = len(a) - 1, len(b) - 1
    for j in range(0, len(b), 2):
        jj = min(j + 1, right)
        for i in range(0, len(a), 4):
            rows = i, min(i + 1, bottom), min(i + 2, bottom), min(i + 3, bottom)
            s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = np.float32(0)
            for k in range(a.shape[1]):
                s0, t0 = s0 + a[rows[0], k] * b[j, k], t0 + a[rows[0], k] * b[jj, k]
                s1, t1 = s1 + a[rows[1], k] * b[j, k], t1 + a[rows[1], k] * b[jj, k]
                s2, t2 = s2 + a[rows[2], k] * b[j, k], t2 + a[rows[2], k] * b[jj, k]
                s3, t3 = s3 + a[rows[3], k] * b[j, k], t3 + a[rows[3], k] * b[jj, k]
            out[rows[0], j], out[rows[1], j], out[rows[2], j], out[rows[3], j] = s0, s1, s2, s3
            out[rows[0], jj], out[rows[1], jj], out[rows[2], jj], out[rows[3], jj] = t0, t1, t2, t3


@fast
def matmul(out, x, codes, levels, scales):
    dot(out, x, whole_weight(codes, levels, scales))


@fast
def matmul_backward(dx, dy, codes, levels, scales):
    weight = whole_weight(codes, levels, scales)
    turned = np.empty((weight.shape[1], weight.shape[0]), np.float32)
    for top in range(0, len(weight), 8):
        for k in range(weight.shape[1]):
            for n in range(np.uint64(top), np.uint64(min(top + 8, len(weight)))):
                turned[k, n] = weight[n, k]
    dot(dx, dy, turned)


@fast
def norm(out, mean, rstd, x, weight, bias, eps):
    batch, channels, length = x.shape
    for b in range(batch):
        sums, squares = np.zeros(length, np.float32), np.zeros(length, np.float32)
        for c in range(1, channels):
            for t in range(length):
                gap = x[b, c, t] - x[b, 0, t]  # small, even where x is not
                sums[t] += gap
                squares[t] += gap * gap
        for t in range(length):
            middle = sums[t] / channels
            mean[b, t] = x[b, 0, t] + middle
            rstd[b, t] = 1 / math.sqrt(squares[t] / channels - middle * middle + eps)
        for c in range(channels):
            for t in range(length):
                out[b, c, t] = bias[c] + weight[c] * rstd[b, t] * (x[b, c, t] - mean[b, t])


@fast
def norm_backward(dx, dweight, dbias, dy, x, weight, mean, rstd):
    batch, channels, length = x.shape
    first, second = np.zeros((batch, length), np.float32), np.zeros((batch, length), np.float32)
    for c in range(channels):
        of_weight = of_bias = np.float32(0)
        for b in range(batch):
            for t in range(length):
                of_weight += dy[b, c, t] * (x[b, c, t] - mean[b, t]) * rstd[b, t]
                of_bias += dy[b, c, t]
            for t in range(length):
                first[b, t] += dy[b, c, t] * weight[c]
                second[b, t] += dy[b, c, t] * weight[c] * (x[b, c, t] - mean[b, t])
        dweight[c], dbias[c] = of_weight, of_bias
    share = np.float32(1 / channels)
    for b in range(batch):
        for c in range(channels):
            for t in range(length):
                r = rstd[b, t]
                others = first[b, t] + second[b, t] * (x[b, c, t] - mean[b, t]) * r * r
                dx[b, c, t] = r * (dy[b, c, t] * weight[c] - share * others)
