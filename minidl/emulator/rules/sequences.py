"""Tuples, ranges and `for` loops."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from minidl.emulator.compiler.program import Builder, Value
from minidl.emulator.compiler.types import (
    BOOL,
    I64,
    ArrayType,
    Compound,
    Constant,
    choose,
    is_a,
    is_number,
    plain,
    same,
)
from minidl.emulator.errors import CompileError
from minidl.emulator.machine.group import Diverge, Group
from minidl.emulator.rules.arithmetic import signatures
from minidl.emulator.rules.registry import apply, rule


def pack(b: Builder, values: Sequence[Value], kind: str = "tuple", fields: tuple[str, ...] = ()) -> Value:
    type = Compound(kind, tuple(each.type for each in values), fields)
    if all(each.register in b.block.constants for each in values):
        return b.hold(tuple(b.block.constants[each.register] for each in values), type)
    return b.compute(lambda *parts: parts, type, *values)


def part(b: Builder, value: Value, position: int) -> Value:
    return b.compute(operator.itemgetter(position), value.type.parts[position], value)


def unpack(b: Builder, value: Value, kind: str = "tuple") -> list[Value]:
    if not is_a(kind, value.type):
        raise CompileError(f"expected a {kind}, but this is {plain(value.type)}")
    return [part(b, value, position) for position in range(len(value.type.parts))]


def exactly(b: Builder, value: Value, count: int) -> Value:
    """The right-hand side of `x, y = value`."""
    if isinstance(value.type, ArrayType):
        return value
    if not (is_a("tuple", value.type) and len(value.type.parts) == count):
        raise CompileError(f"this needs {count} values to unpack, but is given {plain(value.type)}")
    return value


def index_tuple(b: Builder, values: Value, index: Value) -> Value:
    parts = values.type.parts
    if is_a("slice", index.type) and all(isinstance(each, Constant) for each in index.type.parts):
        return pack(b, unpack(b, values)[slice(*(each.value for each in index.type.parts))])
    if not is_number(index.type, "iu"):
        raise CompileError(f"a tuple's index must be an integer or a fixed slice, and this is {plain(index.type)}")
    if isinstance(index.type, Constant):
        if not -len(parts) <= index.type.value < len(parts):
            raise CompileError(f"there is no item {index.type.value} in a tuple of {len(parts)}")
        return part(b, values, index.type.value)
    if not parts or not all(same(plain(each), plain(parts[0])) for each in parts):
        raise CompileError(f"a variable can index a tuple only if its items have one type, and this is {values.type}")
    return b.act(item_of_tuple, plain(parts[0]), values, b.cast(index, I64))


def item_of_tuple(group: Group, values: tuple[Any, ...], index: Any) -> Any:
    outside = (index < -len(values)) | (index >= len(values))
    if outside.any():
        position = int(np.argmax(outside))
        wrong = int(np.ravel(index)[position])
        group.fault("out-of-bounds", f"asked for item {wrong} of a tuple of {len(values)}.", position)
    index = index % len(values)
    if index.ndim == 0 or (index == index[0]).all():
        return values[index.flat[0]]
    if isinstance(values[0], np.ndarray | np.generic):
        return np.stack(np.broadcast_arrays(index, *values)[1:]).astype(values[0].dtype)[index, np.arange(len(index))]
    raise Diverge(index == index[0])


@rule(slice)
def make_slice(b: Builder, *args: Value) -> Value:
    if not all(is_number(each.type, "iu") or same(each.type, Constant(None)) for each in args):
        raise CompileError("a slice's start, stop and step must be integers")
    none = b.constant(None)
    return pack(b, [none, args[0], none] if len(args) == 1 else [*args, none][:3], "slice")


@rule(tuple)
def make_tuple(b: Builder, values: Value) -> Value:
    return pack(b, unpack(b, values))


# A loop can go over anything that has a length and items.


@rule(range)
def make_range(b: Builder, *args: Value) -> Value:
    if not (1 <= len(args) <= 3 and all(is_number(each.type, "biuf") for each in args)):
        raise CompileError("range takes one, two or three integers")
    dtype = choose(signatures("i4 i4 i4, i8 i8 i8, u8 u8 u8"), [plain(each.type) for each in args])[0]
    start, stop, step = (b.constant(0), args[0], b.constant(1)) if len(args) == 1 else [*args, b.constant(1)][:3]
    return pack(b, [b.cast(each, dtype) for each in (start, stop, step)], "range")


def count_steps(start: Any, stop: Any, step: Any) -> Any:
    """len(range(start, stop, step)). A step of 0 raises in Python, and counts as no steps here."""
    start, stop, step = np.int64(start), np.int64(stop), np.int64(step)
    count = -((start - stop) // step)
    return count * (count > 0)


@rule(zip)
def make_zip(b: Builder, *args: Value) -> Value:
    return pack(b, args, "zip")


@rule(enumerate)
def make_enumerate(b: Builder, items: Value, start: Value | None = None) -> Value:
    return make_zip(b, make_range(b, b.cast(start or b.constant(0), I64), b.constant(2**62)), items)


@rule("literal_unroll", "cuda.literal_unroll")
def unrolled(b: Builder, items: Value) -> Value:
    return items


@rule(len)
def length(b: Builder, value: Value) -> Value:
    if isinstance(value.type, ArrayType) and value.type.ndim:
        return b.compute(lambda array: array.shape[0], I64, value)
    if is_a("tuple", value.type):
        count = b.constant(len(value.type.parts))
        return b.cast(count, I64) if value.register in b.block.constants else count  # as Numba has it
    if is_a("range", value.type):
        return b.cast(b.compute(lambda parts: count_steps(*parts), I64, value), value.type.parts[0])
    if is_a("zip", value.type):
        return apply(b, min, *[b.cast(length(b, each), I64) for each in unpack(b, value, "zip")], b.constant(2**62))
    raise CompileError(f"{plain(value.type)} has no length, and cannot be looped over")


def item(b: Builder, items: Value, position: Value) -> Value:
    if is_a("range", items.type):
        dtype = items.type.parts[0]
        return b.compute(lambda parts, i: parts[0] + parts[2] * i, dtype, items, b.cast(position, dtype))
    if is_a("zip", items.type):
        return pack(b, [item(b, each, position) for each in unpack(b, items, "zip")])
    return apply(b, operator.getitem, items, position)


@rule("getiter")
def start_loop(b: Builder, items: Value) -> Value:
    """A loop's state is (items, how many, the position reached)."""
    return pack(b, [items, b.cast(length(b, items), I64), b.cast(b.constant(-1), I64)], "loop")


@rule("iternext")
def advance_loop(b: Builder, loop: Value) -> Value:
    return b.compute(lambda state: (state[0], state[1], state[2] + 1), loop.type, loop)


@rule("pair_second")
def has_item(b: Builder, loop: Value) -> Value:
    return b.compute(lambda state: state[2] < state[1], BOOL, loop)


@rule("pair_first")
def next_item(b: Builder, loop: Value) -> Value:
    """Numba asks for the item before it asks whether there is one. So it is fetched later, in the loop's body."""
    return Value(loop.register, Compound("next item", loop.type.parts))


def fetch_item(b: Builder, loop: Value) -> Value:
    return item(b, part(b, loop, 0), part(b, loop, 2))


def fold(b: Builder, key: Callable[..., Any], values: Sequence[Value], first: Value) -> Value:
    return reduce(lambda total, value: apply(b, key, total, value), values, first)
