"""Threads: cut the result into one rectangle for each, so that they share nothing and finish together.

Every element is summed in the same order wherever the cuts fall, so the thread count does not change the result.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

from numba import prange
from numpy import ndarray

from minidl.cpu.jit import inlined, kernel, share
from minidl.cpu.vector import lanes


@lru_cache(maxsize=1024)
def rows_of_threads(threads: int, m: int, n: int) -> int:
    """How many ways to cut the rows, the columns taking the rest. The squarer a rectangle, the less it has to read."""
    cuts = [down for down in range(threads, 0, -1) if threads % down == 0]
    return min(cuts, key=lambda down: m / down + n * down / threads)


@inlined
def rectangle(c: ndarray, m: int, threads: int, down: int, thread: int) -> tuple[int, int, int, int]:
    """A thread's top, bottom, left and right. Its width is a whole number of Vectors, unless it is the last."""
    across, width = threads // down, lanes(c)
    top, bottom = share(m, down, thread // across)
    left, right = share(-(-c.shape[-1] // width), across, thread % across)
    return top, bottom, left * width, right * width


class Kernels(NamedTuple):
    batched: Callable[..., None]
    grouped: Callable[..., None]
    outer: Callable[..., None]


@cache
def on_threads(product: Any) -> Kernels:
    """The three kinds of matmul, around one thread's `product`. There are as many threads as `spaces` to work in."""

    def batched(out: ndarray, a: ndarray, b: ndarray, flip_a: bool, flip_b: bool, spaces: ndarray, down: int) -> None:
        batch, m, _ = out.shape
        for thread in prange(len(spaces)):
            top, bottom, left, right = rectangle(out, batch * m, len(spaces), down, thread)
            for i in range(top // m, -(-bottom // m)):  # the matrices lie one below another
                first, end = max(top - i * m, 0), bottom - i * m
                rows = a[i, :, first:end].T if flip_a else a[i, first:end, :]
                columns = b[i, left:right, :].T if flip_b else b[i, :, left:right]
                product(out[i, first:end, left:right], rows, columns, spaces[thread])

    def grouped(out: ndarray, a: ndarray, b: ndarray, starts: ndarray, flip: bool, spaces: ndarray, down: int) -> None:
        """Threads share out the rows and not the groups, because one group may hold most of the rows."""
        for thread in prange(len(spaces)):
            top, bottom, left, right = rectangle(out, len(out), len(spaces), down, thread)
            for group in range(len(b)):
                first, end = max(top, starts[group]), min(bottom, starts[group + 1])
                columns = b[group, left:right, :].T if flip else b[group, :, left:right]
                product(out[first:end, left:right], a[first:end, 0:], columns, spaces[thread])

    def outer(out: ndarray, a: ndarray, b: ndarray, starts: ndarray, spaces: ndarray) -> None:
        """A thread takes the groups whose rows it had in `grouped`, which are still in its cache.

        Where two threads had a group's rows, they cut its result in the same proportion.
        """
        n = out.shape[1]
        for thread in prange(len(spaces)):
            start, stop = share(len(a), len(spaces), thread)
            for group in range(len(out)):
                first, end = starts[group], starts[group + 1]
                if first == end:  # its zeros still need writing
                    top, bottom = share(n, len(spaces), thread)
                else:
                    top = n * (min(max(start, first), end) - first) // (end - first)
                    bottom = n * (min(max(stop, first), end) - first) // (end - first)
                product(out[group, top:bottom, 0:], a[first:end, top:bottom].T, b[first:end, 0:], spaces[thread])

    rung = product.__module__.rpartition(".")[2]
    loops: list[Any] = [batched, grouped, outer]
    return Kernels(*(kernel(loop, f"{rung}_{loop.__name__}", source=__package__) for loop in loops))
