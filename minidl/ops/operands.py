"""Bring the operands of an elementwise op to one device, dtype and shape, so that the op itself can be simple."""

from typing import Any

import numpy as np

from minidl.array import BFLOAT16, BOOL, DTYPES, FLOAT32, FLOATS, INT64, wide
from minidl.ops import checks
from minidl.ops.shapes import broadcast, common_shape
from minidl.tensor import Tensor

NUMBERS = (bool, int, float, np.bool_, np.integer, np.floating, BFLOAT16.type)
OPERANDS = (Tensor, np.ndarray, list, tuple, *NUMBERS)


def common_dtype(op: str, operands: tuple[Any, ...], at_least: np.dtype = BOOL) -> np.dtype:
    """The widest of the Tensors' dtypes. Anything else only decides between booleans, integers and floats."""
    for x in operands:
        if not isinstance(x, OPERANDS):
            raise TypeError(f"{op}: expected a Tensor, an array or a number, got {type(x).__name__}")
    named = {f"operand {i + 1}": x for i, x in enumerate(operands) if isinstance(x, Tensor)}
    checks.tensors(op, **named)
    dtypes = [x.dtype for x in named.values()]
    if not any(dtype in FLOATS for dtype in dtypes):
        kinds = [np.asarray(x).dtype.kind for x in operands if not isinstance(x, Tensor)]
        dtypes += [at_least, *({"b": BOOL, "i": INT64, "u": INT64}.get(kind, FLOAT32) for kind in kinds)]
    return max(dtypes, key=DTYPES.index)


def as_tensor(x: Any, dtype: np.dtype, device: str) -> Tensor:
    if not isinstance(x, Tensor):
        return Tensor(x, dtype=dtype, device=device)
    return x if wide(x.dtype) == dtype else x.astype(dtype)  # kernels widen bfloat16 as they read it


def align(op: str, *operands: Any, at_least: np.dtype = BOOL) -> tuple[Any, ...]:
    """Return the result's dtype, and then the operands: Tensors of the result's shape, and NumPy scalars."""
    dtype = common_dtype(op, operands, at_least)
    device = next(x.device for x in operands if isinstance(x, Tensor))
    converted = [wide(dtype).type(x) if isinstance(x, NUMBERS) else as_tensor(x, dtype, device) for x in operands]
    shapes = [x.shape for x in converted if isinstance(x, Tensor)]
    shape = shapes[0] if len(set(shapes)) == 1 else common_shape(op, *shapes)
    return dtype, *(broadcast(op, x, shape) if isinstance(x, Tensor) else x for x in converted)
