"""Handing a tensor's memory to MPI."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
from mpi4py import MPI

from minidl.tensor import Tensor

CUDA_AWARE = (
    os.environ.get("MINIDL_CUDA_AWARE_MPI") == "1"
)  # there is no portable way to ask, and a wrong guess crashes


def communicate(call: Callable[[Any, Any], None], x: Tensor, out: Tensor) -> Tensor:
    """Do `call(send, receive)`, with buffers that hold x, and that fill `out`."""
    device = x.array.device
    if device.name != "cuda":
        device.call(call, *(device.view(t.array).reshape(-1).view(np.uint8) for t in (x, out)))
    elif CUDA_AWARE:
        device.synchronize()  # MPI knows nothing of the kernels that are still queued
        call(*(MPI.buffer.fromaddress(t.array.storage.block.address, t.size * t.dtype.itemsize) for t in (x, out)))
    else:
        staged = np.empty(out.size, out.dtype)
        call(x.numpy().reshape(-1).view(np.uint8), staged.view(np.uint8))
        out.array.write(staged)
    return out
