"""Ops in which every rank takes part. The gradient of each is another collective, with the data flowing backwards."""

import math

import numpy as np
from mpi4py import MPI

from minidl.array import wide
from minidl.function import Function
from minidl.ops.arrays import empty
from minidl.parallel.buffers import communicate
from minidl.parallel.world import WORLD
from minidl.tensor import Tensor


class AllReduce(Function):
    """Every rank gets the sum of all the ranks' x. Each x went into every rank's sum, so it gets all the gradients."""

    def forward(self, x: Tensor) -> Tensor:
        x = x.astype(wide(x.dtype))  # MPI cannot add bfloat16
        kind = x.dtype.char
        return communicate(lambda send, receive: WORLD.Allreduce([send, kind], [receive, kind]), x, empty(x))

    def backward(self, grad: Tensor) -> Tensor:
        return all_reduce(grad)


class AllGather(Function):
    """Every rank gets all the ranks' x, stacked: (ranks, *x.shape)."""

    def forward(self, x: Tensor) -> Tensor:
        return communicate(WORLD.Allgather, x, empty(x, (WORLD.size, *x.shape)))

    def backward(self, grad: Tensor) -> Tensor:
        one_each = np.ones(WORLD.size, np.int64)
        return all_to_all(grad, one_each, one_each).sum(0)


class AllToAll(Function):
    """Rank r is sent the next sent[r] rows of x, and received[r] rows come from it. Any count may be 0."""

    def forward(self, x: Tensor, sent: np.ndarray, received: np.ndarray) -> Tensor:
        self.sent, self.received = sent, received
        row = math.prod(x.shape[1:]) * x.dtype.itemsize
        return communicate(
            lambda send, receive: WORLD.Alltoallv([send, sent * row, MPI.BYTE], [receive, received * row, MPI.BYTE]),
            x,
            empty(x, (int(received.sum()), *x.shape[1:])),
        )

    def backward(self, grad: Tensor) -> Tensor:
        return all_to_all(grad, self.received, self.sent)


all_reduce, all_gather, all_to_all = AllReduce.apply, AllGather.apply, AllToAll.apply
