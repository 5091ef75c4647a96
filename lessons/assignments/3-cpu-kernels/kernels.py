"""Assignment 3: four kernels, right and then fast. README.md gives the formulas.

Every array is C-contiguous, and float32 but for `codes`. Outputs come first, and arrive full of NaN.
Add any @njit helpers that you like, and change the decorators' options as you need.
"""

import numpy as np
from numba import njit

GROUP = 32  # this many neighbours in a row of the weight share one scale
ZERO = np.float32(0)  # a plain 0.0 is a float64, and so is any sum that starts from it


@njit(fastmath={"reassoc", "contract"})
def matmul(out, x, codes, levels, scales):
    """out (M, N) = x (M, K) @ W.T.

    W (N, K) is given by the uint8 codes (N, K), the levels (256,) and the scales (N, ceil(K / GROUP)).
    """
    raise NotImplementedError


@njit(fastmath={"reassoc", "contract"})
def matmul_backward(dx, dy, codes, levels, scales):
    """dx (M, K) = dy (M, N) @ W, with the same W."""
    raise NotImplementedError


@njit(fastmath={"reassoc", "contract"})
def norm(out, mean, rstd, x, weight, bias, eps):
    """Normalise x (B, C, T) across C, into out (B, C, T). weight and bias are (C,), and eps is a Python float.

    Keep each position's mean in mean (B, T), and its 1 / sqrt(variance + eps) in rstd (B, T).
    """
    raise NotImplementedError


@njit(fastmath={"reassoc", "contract"})
def norm_backward(dx, dweight, dbias, dy, x, weight, mean, rstd):
    """Fill dx (B, C, T), dweight (C,) and dbias (C,), given dy (B, C, T) and the mean and rstd of the forward pass."""
    raise NotImplementedError
