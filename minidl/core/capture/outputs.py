"""What a replay hands out: its result, and the values that the function assigns. Each call makes new Tensors."""

from collections.abc import Callable
from typing import Any, NamedTuple

from minidl.core.capture import structure
from minidl.core.function import Function
from minidl.core.tape import Source
from minidl.runtime.array import Array
from minidl.runtime.borrowed import Borrowed
from minidl.runtime.memory import clock
from minidl.runtime.steps import Ref

Lent = dict[int, Borrowed]  # by slot, the storages of one call's new Tensors
Lend = Callable[[Array], Borrowed]
Maker = Callable[[list[Any], Lent], Any]  # makes a value, given the call's inputs


class Output(NamedTuple):
    """A Tensor that each replay computes."""

    ref: Ref
    kind: type
    was_on_tape: bool


class Template(NamedTuple):
    """A value to build after each replay."""

    structure: structure.Structure
    outputs: list[Any]  # each is an Output, the number of an argument, or a `Same`

    @property
    def slots(self) -> set[int]:
        return {output.ref.slot for output in self.outputs if type(output) is Output}


class Effect(NamedTuple):
    """An assignment that the function makes, as backward does to each weight's `grad`."""

    read: Callable[[], Any]
    write: Callable[[Any], Any]
    template: Template
    is_at_home: bool  # the new value is in the old one's memory
    is_spent: bool  # nothing reads the old value
    blank: Any  # what the place holds while the kernels run, if so


class Replayed(Function):
    """Stands for a tape that existed only while tracing."""

    def __init__(self, shape: Any, dtype: Any, device: Any) -> None:
        self.sources, self.outputs, self.sequence = [], [(shape, dtype, device)], next(clock)

    def pass_back(self, grads: Any) -> Any:
        raise RuntimeError(
            "backward: this was computed inside a captured function, which keeps no tape. Call backward inside it too"
        )


def maker_of(template: Template, slots: dict[int, Array], lend: Lend) -> Maker:
    """Work out once all that is the same in every call. A small step on a GPU takes no longer than its Python."""
    leaves = [leaf_maker(output, slots, lend) for output in template.outputs]
    if template.structure[0] == structure.LEAF:
        return leaves[0]
    return lambda inputs, lent: structure.rebuild(template.structure, iter([make(inputs, lent) for make in leaves]))


def leaf_maker(output: Any, slots: dict[int, Array], lend: Lend) -> Maker:
    if type(output) is int:
        return lambda inputs, _: inputs[output]
    if type(output) is not Output:
        return lambda *_: output.value
    (slot, shape, dtype), kind, was_on_tape = output
    original = slots[slot]
    source = Source(Replayed(shape, dtype, original.device), 0) if was_on_tape else None

    def make(_: list[Any], lent: Lent) -> Any:
        if slot not in lent:
            lent[slot] = lend(original)
        tensor: Any = object.__new__(kind)
        tensor.array = Array(shape, dtype, original.device, lent[slot])
        if source:
            tensor.source = source
        return tensor

    return make
