"""The tape: a record of how each tensor was computed, and the walk back along it that finds the gradients."""

from __future__ import annotations

import heapq
import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

Gradient = Any  # a Tensor. All that the tape asks of one is that two can be added.


class Mode(threading.local):
    recording = True


mode = Mode()
sequence_numbers = itertools.count()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record nothing inside this `with` block, or this decorated function, and allow changes in place."""
    before, mode.recording = mode.recording, False
    try:
        yield
    finally:
        mode.recording = before


class Source(NamedTuple):
    """Where a tensor came from, and so where its gradient must go."""

    node: Node
    output: int


class Node:
    """One recorded operation. Its outputs own it, so a computation that nobody can reach is freed."""

    sequence: int
    sources: list[Source | None]  # of its inputs; None for one that needs no gradient

    def record(self, sources: list[Source | None]) -> None:
        self.sequence = next(sequence_numbers)
        self.sources = sources

    def pass_back(self, grads: dict[int, Gradient]) -> list[Gradient | None]:
        """From the gradients of the outputs that were used, by position, return those of the inputs."""
        raise NotImplementedError


def backward(root: Source, grad: Gradient) -> None:
    """Apply the chain rule to every node that `root` was computed from, newest first.

    Whatever used a node's output was recorded after it. So by the time a node is the newest one waiting, all the
    gradients that it is owed have arrived. It is a loop and not a recursion, so a tape may be of any length.
    """
    arrived = {root.node: {root.output: grad}}
    waiting = [(-root.node.sequence, root.node)]
    with no_grad():
        while waiting:
            _, node = heapq.heappop(waiting)
            sources = node.sources
            for source, grad in zip(sources, node.pass_back(arrived.pop(node)), strict=True):
                if source is None or grad is None:
                    continue
                if source.node not in arrived:
                    arrived[source.node] = {}
                    heapq.heappush(waiting, (-source.node.sequence, source.node))
                owed = arrived[source.node]
                owed[source.output] = owed[source.output] + grad if source.output in owed else grad
