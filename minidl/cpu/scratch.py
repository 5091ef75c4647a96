"""Working space for kernels, which allocate nothing themselves."""

import math
import threading

import numpy as np

from minidl.array import Shape
from minidl.device import aligned_bytes

own = threading.local()


def scratch(shape: Shape, dtype: np.dtype | type) -> np.ndarray:
    """An array of rubbish that lasts until this thread next asks for one."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not hasattr(own, "block") or own.block.size < size:
        own.block = aligned_bytes(size)
    return np.ndarray(shape, dtype, own.block)
