"""Time one of your kernels against its baseline, after checking its result: python bench.py matmul 128 192 512"""

import argparse

import checks
import kernels
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kernel", choices=["matmul", "matmul_backward", "norm", "norm_backward"])
parser.add_argument("sizes", type=int, nargs=3, help="M N K for a matmul, and B C T for a norm")
options = parser.parse_args()
if min(options.sizes) < 1:
    parser.error("each size must be at least 1")

slow, fast = checks.measure(kernels, getattr(checks, options.kernel), np.random.default_rng(0), tuple(options.sizes))
print(f"{fast * 1e3:.4g} ms, against the baseline's {slow * 1e3:.4g} ms: {slow / fast:.1f} times as fast")
