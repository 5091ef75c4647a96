"""Time a tiled 64 x 64 x 64 matmul on the emulator and in Numba's simulator, and print the table in docs/emulator.md.

python -m benchmarks.emulator
"""

import os
import statistics
import time
from collections.abc import Callable

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # Numba reads it as it is imported

import numpy as np
from numba import cuda, float32

from minidl import emulator

SIZE, TILE = 64, 16
GRID, BLOCK = (SIZE // TILE, SIZE // TILE), (TILE, TILE)


def matmul(out: np.ndarray, a: np.ndarray, b: np.ndarray) -> None:
    a_tile = cuda.shared.array((TILE, TILE), float32)
    b_tile = cuda.shared.array((TILE, TILE), float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    out[row, column] = total


def seconds(launch: Callable[..., object]) -> float:
    a, b = np.random.default_rng(0).standard_normal((2, SIZE, SIZE), np.float32)
    out = np.full((SIZE, SIZE), np.nan, np.float32)
    start = time.perf_counter()
    launch(out, a, b)
    elapsed = time.perf_counter() - start
    np.testing.assert_allclose(out, a @ b, atol=1e-4, equal_nan=False)
    return elapsed


def main() -> None:
    # The emulator is given the bare function, so each of its launches includes compiling it.
    launches: dict[str, Callable[..., object]] = {
        "Numba's simulator, which checks nothing": cuda.jit(matmul)[GRID, BLOCK],
        "the emulator, with all checks and costs": lambda *args: emulator.run(matmul, GRID, BLOCK, *args),
        "the emulator, with neither": lambda *args: emulator.run(matmul, GRID, BLOCK, *args, checks=False, costs=False),
    }
    rounds = [[seconds(launch) for launch in launches.values()] for _ in range(3)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print("| | seconds | times as fast |\n| --- | --: | --: |")
    for name, median in zip(launches, medians, strict=True):
        print(f"| {name} | {median:.3g} | {medians[0] / median:.0f} |")


if __name__ == "__main__":
    main()
