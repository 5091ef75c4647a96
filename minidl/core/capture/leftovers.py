"""The Tensors that the last replay assigned, such as the gradients. Usually the next one can leave them in place.

They lie in the very memory that it overwrites, so they get its values for nothing. But whoever has kept one must not
see it change. Python counts the references to every object, which tells whether anybody has.
"""

import sys
import weakref
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter, is_
from typing import Any

from minidl.core.capture import structure
from minidl.core.capture.outputs import Effect, Output, Template
from minidl.core.tensor import Tensor
from minidl.runtime.borrowed import Borrowed

(OUR_REFERENCES,) = map(sys.getrefcount, [object()])  # those of a list, and of the counting itself
tape_state, memory_of = attrgetter("source", "_wants_grad"), attrgetter("original")


def is_immutable(shape: structure.Structure) -> bool:
    """Whether a value is made of tuples, constants and Tensors alone."""
    if shape[0] == structure.SEQUENCE:
        return shape[1] is not list and all(map(is_immutable, shape[2]))
    return shape[0] not in (structure.MAPPING, structure.RECORD)


def may_stay(effects: list[Effect], result: Template) -> list[Effect]:
    """The effects whose values may stay: nothing reads the old ones, and nothing else shares the new ones' memory."""
    chosen = [
        effect
        for effect in effects
        if effect.is_spent and not effect.is_at_home and is_immutable(effect.template.structure)
        if effect.template.outputs and all(type(output) is Output for output in effect.template.outputs)
    ]
    others = [result, *(effect.template for effect in effects if effect not in chosen)]
    shared = set().union(*(template.slots for template in others))
    return chosen if all(shared.isdisjoint(effect.template.slots) for effect in chosen) else []


def parts_of(value: Any) -> Iterator[Any]:
    """Each object through which somebody could reach a Tensor's memory, once for each reference to it."""
    if isinstance(value, Tensor) and not structure.is_weight(value):
        yield from (value, value.array, value.array.storage)
    elif isinstance(value, tuple) and (inner := [part for item in value for part in parts_of(item)]):
        yield from (value, *inner)


class Leftovers:
    def __init__(self, effects: list[Effect], values: list[Any]) -> None:
        self.effects, self.values = effects, values
        parts = [part for value in self.values for part in parts_of(value)]
        self.parts = list({id(part): part for part in parts}.values())
        self.tensors = [part for part in self.parts if isinstance(part, Tensor)]
        self.storages = [part for part in self.parts if type(part) is Borrowed]
        references = Counter(map(id, [*parts, *self.values, *self.tensors, *self.storages]))
        self.counts = [OUR_REFERENCES + references[id(part)] for part in self.parts]
        self.states = list(map(tape_state, self.tensors))

    def are_untouched(self) -> bool:
        """Whether all are still in their places, as they were made, and nowhere else."""
        return (
            list(map(sys.getrefcount, self.parts)) == self.counts
            and not any(map(weakref.getweakrefcount, self.tensors))
            and all(map(is_, [effect.read() for effect in self.effects], self.values))
            and list(map(tape_state, self.tensors)) == self.states
            and all(map(memory_of, self.storages))
        )
