"""A type for kernels that lives in the CPU's vector registers, and the few operations that we need on it.

LLVM vectorises simple loops by itself, but it will not keep a whole tile of sums in registers across a loop. Each
function here is an `intrinsic`: Numba calls it with the types of the arguments, and it returns the type of the result
and a function that emits LLVM's instructions.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, register_model

FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
if platform.machine().lower() in ("arm64", "aarch64"):
    FEATURES.append("+neon")  # every such CPU has it, but on a Mac LLVM reports no features at all
# A Vector is several registers wide, and the matmul keeps seven Vectors at once. If they don't fit, they spill to
# memory and it runs at a third of the speed.
if "+avx512f" in FEATURES:
    VECTOR_BYTES = 4 * 64  # of 32 registers
elif "+avx" in FEATURES:
    VECTOR_BYTES = 2 * 32  # of 16 registers
elif "+neon" in FEATURES:
    VECTOR_BYTES = 4 * 16  # of 32 registers
else:
    VECTOR_BYTES = 2 * 16  # of 16 registers

INT32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: Any, size: int = VECTOR_BYTES) -> None:
        self.dtype = dtype
        self.lanes = size * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype}, {self.lanes})")

    def llvm_type(self) -> Any:
        return ir.VectorType(ir.FloatType() if self.dtype == types.float32 else ir.DoubleType(), self.lanes)


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm_type())


def call_llvm(builder: Any, name: str, vector: Vector, result: Any, *args: Any) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    full_name = f"llvm.{name}.v{vector.lanes}f{vector.dtype.bitwidth}" + ".p0" * name.startswith("masked")
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), args)


def repeated(builder: Any, number: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, count)(None), number, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, count)(None))


class Place:
    """The start of a row, as the place of a Vector."""

    def __init__(self, context: Any, builder: Any, kind: Any, row: Any, vector: Vector) -> None:
        array = context.make_array(kind)(context, builder, row)
        self.address = builder.bitcast(array.data, vector.llvm_type().as_pointer())
        length = builder.extract_value(array.shape, 0)
        self.is_whole = builder.icmp_signed(">=", length, length.type(vector.lanes))
        positions = ir.VectorType(INT32, vector.lanes)(list(range(vector.lanes)))
        self.inside = builder.icmp_signed("<", positions, repeated(builder, builder.trunc(length, INT32), vector.lanes))


@intrinsic
def lanes(_: Any, array: Any) -> Any:
    """How many of the array's elements make a Vector."""
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, Vector(array.dtype).lanes)


@intrinsic
def contiguous(_: Any, row: Any) -> Any:
    """The same row, with a promise that its elements are neighbours. Without it, loops over it use no vectors."""
    return row.copy(layout="C")(row), lambda context, builder, signature, args: args[0]


def makers(size: int) -> tuple[Any, Any, Any]:
    """`splat`, `load` and `load_some`, for Vectors of `size` bytes."""

    @intrinsic
    def splat(_: Any, number: Any) -> Any:
        """The number, in every lane."""
        vector = Vector(number, size)
        return vector(number), lambda context, builder, signature, args: repeated(builder, args[0], vector.lanes)

    @intrinsic
    def load(_: Any, row: Any) -> Any:
        """The Vector that begins at row[0]. The row must be long enough, and its elements must be neighbours."""
        vector = Vector(row.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.load(Place(context, builder, row, args[0], vector).address, align=4, typ=vector.llvm_type())

        return vector(row), emit

    @intrinsic
    def load_some(_: Any, row: Any) -> Any:
        """The same for a row of any length. Lanes past its end get zeros."""
        vector = Vector(row.dtype, size)

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            place, kind = Place(context, builder, row, args[0], vector), vector.llvm_type()
            result = cgutils.alloca_once(builder, kind)
            with builder.if_else(place.is_whole, likely=True) as (whole, part):
                with whole:
                    builder.store(builder.load(place.address, align=4, typ=kind), result)
                with part:
                    arguments = place.address, INT32(4), place.inside, kind(None)
                    builder.store(call_llvm(builder, "masked.load", vector, kind, *arguments), result)
            return builder.load(result)

        return vector(row), emit

    return splat, load, load_some


splat, load, _ = makers(VECTOR_BYTES)


@intrinsic
def store(_: Any, row: Any, vector: Any) -> Any:
    """Write as much of the Vector as the row has room for."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        place = Place(context, builder, row, args[0], vector)
        with builder.if_else(place.is_whole, likely=True) as (whole, part):
            with whole:
                builder.store(args[1], place.address, align=4)
            with part:
                call_llvm(
                    builder, "masked.store", vector, ir.VoidType(), args[1], place.address, INT32(4), place.inside
                )
        return context.get_dummy_value()

    return types.void(row, vector), emit


@intrinsic
def multiply(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, args: builder.fmul(*args)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, lane by lane."""
    return a(a, b, c), lambda context, builder, signature, args: call_llvm(builder, "fmuladd", a, a.llvm_type(), *args)


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    return a(a, b), lambda context, builder, signature, args: builder.select(builder.fcmp_ordered(">", *args), *args)


@intrinsic
def greatest_lane(_: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return call_llvm(builder, "vector.reduce.fmax", vector, vector.llvm_type().element, *args)

    return vector.dtype(vector), emit
