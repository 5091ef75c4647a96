"""Copying a block of a matrix, which may be transposed or bfloat16, at the speed of the vector registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import ndarray

from minidl.cpu.jit import helper
from minidl.cpu.scalar import widen
from minidl.cpu.vector import INT32, contiguous

SIDE = 8


@intrinsic
def transpose_square(_: Any, to: Any, source: Any) -> Any:
    """to[:8, :8] = source[:8, :8].T, where the rows of both are contiguous."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def rows_of(kind: Any, value: Any) -> list[Any]:
            array = context.make_array(kind)(context, builder, value)
            first, stride = builder.ptrtoint(array.data, ir.IntType(64)), builder.extract_value(array.strides, 0)
            row = ir.VectorType(context.get_data_type(kind.dtype), SIDE).as_pointer()
            return [builder.inttoptr(builder.add(first, builder.mul(stride, stride.type(i))), row) for i in range(SIDE)]

        rows = [builder.load(address, align=2) for address in rows_of(source, args[1])]
        if source.dtype == types.uint16:
            bits, floats = ir.VectorType(INT32, SIDE), ir.VectorType(ir.FloatType(), SIDE)
            rows = [builder.bitcast(builder.shl(builder.zext(row, bits), bits([16] * SIDE)), floats) for row in rows]
        # Interleave each row of the top half with its partner in the bottom half. Three such riffles are a transpose.
        riffles = [ir.VectorType(INT32, SIDE)([h + j // 2 + j % 2 * SIDE for j in range(SIDE)]) for h in (0, SIDE // 2)]
        for _ in range(3):
            rows = [builder.shuffle_vector(rows[i], rows[i + SIDE // 2], r) for i in range(SIDE // 2) for r in riffles]
        for row, address in zip(rows, rows_of(to, args[0]), strict=True):
            builder.store(row, address, align=4)
        return context.get_dummy_value()

    return types.void(to, source), emit


@helper
def copy_block(to: ndarray, source: ndarray) -> None:
    """Copy `source` into the corner of `to`. The rows of `to` are contiguous, as are `source`'s rows or columns."""
    rows, columns = source.shape
    if source.strides[1] == source.itemsize:
        for i in range(rows):
            into, row = contiguous(to[i]), contiguous(source[i])
            for j in range(columns):
                into[j] = widen(row[j])
        return
    for left in range(0, columns, SIDE):
        for top in range(0, rows, SIDE):
            if top + SIDE <= rows and left + SIDE <= columns:
                transpose_square(to[top:, left:], source[top:, left:].T)
            else:
                for i in range(top, min(top + SIDE, rows)):
                    for j in range(left, min(left + SIDE, columns)):
                        to[i, j] = widen(source[i, j])
