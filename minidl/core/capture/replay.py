"""A replay: copy the inputs in, run the recorded kernels, and hand out the results."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from minidl.core.capture import structure
from minidl.core.capture.guards import Guards
from minidl.core.capture.leftovers import Leftovers, may_stay
from minidl.core.capture.memory import Memory
from minidl.core.capture.outputs import Effect, Lent, Maker, Template, maker_of
from minidl.runtime.arena import Arena
from minidl.runtime.array import Array
from minidl.runtime.borrowed import copy, own_memory
from minidl.runtime.device import get_device, unusable
from minidl.runtime.memory import Storage, clock
from minidl.runtime.program import Program
from minidl.runtime.steps import Step
from minidl.runtime.threads import turn
from minidl.runtime.trace import Trace

TIME_FOR_CHECKS = 0.01  # the share of the time that may go on tracing again


class Replay:
    """tracing.py fills in its fields."""

    def __init__(self, key: Any, memory: Memory) -> None:
        self.key, self.memory, self.guards = key, memory, Guards()
        self.input_guards = Guards()  # those of the guards without which an input might not fit
        self.asked_for: list[Step] = []  # by the function itself
        self.steps: list[Step] = []  # those, and the copies that follow them
        self.inputs: list[Any] = []  # for each, a NumPy array to copy it to, a slot, or None if no kernel reads it
        self.arguments = 0  # how many of those are the function's arguments
        self.sources: list[Callable[[], Any]] = []  # each reads a place whose Tensors are inputs too
        self.moving: set[Any] = set()  # those places
        self.fixed: dict[int, Storage] = {}  # the slots that are always the same storage, such as a weight's
        self.written: set[int] = set()  # the inputs' slots that the function writes into
        self.written_fixed: set[Storage] = set()
        self.result = Template((), [])
        self.effects: list[Effect] = []
        self.is_repeatable = True
        self.output_slots: set[int] = set()
        self.arena: Arena | None = None  # while it is loaded
        self.outputs: dict[int, Array] = {}  # likewise
        self.makers: dict[int, Maker] = {}  # likewise, by their template's id
        self.calls, self.next_check = 1, 0.0

    # Checking it against a later trace

    @property
    def signature(self) -> Any:
        slots = [slot if isinstance(slot, int) else None for slot in self.inputs]
        return self.steps[len(self.asked_for) :], slots, self.result, [effect[2:] for effect in self.effects]

    def agrees_with(self, earlier: "Replay") -> bool:
        shared = self.fixed.keys() & earlier.fixed.keys()
        same_tensors = all(self.fixed[slot] is earlier.fixed[slot] for slot in shared)
        return same_tensors and self.result.structure == earlier.result.structure

    def count_trace(self, seconds: float, earlier: "Replay | None") -> None:
        self.calls = earlier.calls if earlier else 2
        self.next_check = time.perf_counter() + seconds / TIME_FOR_CHECKS

    def is_due(self) -> bool:
        """Whether to trace this call too: calls 3, 4, 8, 16 and so on, and any other that there is time for."""
        self.calls += 1
        return self.calls == 3 or self.calls.bit_count() == 1 or time.perf_counter() > self.next_check

    # Building it

    def build(self, trace: Trace, strays: dict[int, Storage]) -> None:
        self.templates = [self.result, *(effect.template for effect in self.effects)]
        wanted = set().union(*(template.slots for template in self.templates))
        slots = {slot for slot in self.inputs if isinstance(slot, int)}
        trace.device = trace.device or get_device("cpu")
        with turn:
            self.drop_spent_values(self.effects)
            for storage in self.fixed.values():
                own_memory(storage)
            self.program = Program(trace, slots, (wanted | strays.keys()) - slots)
        self.output_slots = wanted | slots | strays.keys()
        self.effects_at_home = [effect for effect in self.effects if effect.is_at_home]
        self.staying = may_stay(self.effects, self.result)
        self.other_effects = [effect for effect in self.effects if not (effect.is_at_home or effect in self.staying)]

    def load(self) -> None:
        self.drop_spent_values(self.effects)
        arena = self.memory.arena_for(self.program)
        self.memory.note_loaded(self)
        self.program.load(arena)
        self.outputs = {slot: self.program.flat(slot) for slot in self.output_slots}
        lend = partial(self.memory.lend, arena)
        self.makers = {id(template): maker_of(template, self.outputs, lend) for template in self.templates}
        self.arena = arena

    def unload(self) -> None:
        self.arena, self.outputs, self.makers = None, {}, {}
        self.program.unload()

    # Running it

    def gather(self, leaves: list[Any]) -> list[Any]:
        inputs = list(leaves)
        for read in self.sources:
            inputs += structure.tensors_in(read())
        return inputs

    def inputs_for(self, leaves: list[Any], check: bool) -> list[Any] | None:
        """None, if this replay cannot stand in for the function."""
        if not (self.guards if check else self.input_guards).hold():
            return None
        inputs = self.gather(leaves)
        return inputs if self.can_copy(inputs) else None

    def can_copy(self, inputs: list[Any]) -> bool:
        """An input is copied in. That would hide a write to the same storage under another name."""
        storages: dict[int, Storage] = {}
        for slot, tensor in zip(self.inputs, inputs, strict=True):
            if type(slot) is int and storages.setdefault(slot, tensor.array.storage) is not tensor.array.storage:
                return False  # two that were one Tensor no longer are
        if self.written and len({*storages.values(), *self.fixed.values()}) < len(storages) + len(self.fixed):
            return False
        return self.written_fixed.isdisjoint(storages.values())

    def drop_spent_values(self, effects: list[Effect]) -> None:
        for effect in effects:
            if effect.is_spent:
                effect.write(effect.blank)

    def run(self, inputs: list[Any], strays: dict[int, Storage] | None = None) -> Any:
        """`strays` are Tensors that the function left somewhere while it was traced, and that still need values."""
        lent: Lent = {}
        with turn:
            if self.arena is None:
                self.load()
            to_copy_back = self.copy_in(inputs)
            # Let go of the old values first, so that one is copied away only if the user has kept it.
            del inputs[self.arguments :]
            self.drop_spent_values(self.other_effects)
            if not (can_stay := self.memory.has_untouched(self.staying)):
                self.drop_spent_values(self.staying)
                self.memory.let_go()
            earlier = list(self.memory.lent)
            self.assign(self.effects_at_home, inputs, lent)
            self.memory.take_back(earlier)

            try:
                self.program.run()
            except BaseException:
                self.drop_spent_values(self.staying)  # they are half written
                raise

            for array, slot in to_copy_back:
                copy(array, self.outputs[slot])
                array.storage.version = next(clock)
            for slot, storage in strays.items() if strays else ():
                give_values(storage, self.outputs[slot])
            if self.staying and not can_stay:
                self.memory.hold_on(Leftovers(self.staying, self.assign(self.staying, inputs, lent)))
            self.assign(self.other_effects, inputs, lent)
            return self.makers[id(self.result)](inputs, lent)

    def copy_in(self, inputs: list[Any]) -> list[tuple[Array, int]]:
        """Returns the inputs that the function writes into."""
        written = []
        for slot, given in zip(self.inputs, inputs, strict=True):
            if type(slot) is np.ndarray:
                slot[...] = given
            elif slot is not None:
                array, home = given.array, self.outputs[slot]
                if array.storage.block is None:
                    raise unusable(array, array.device)
                if array.storage.block is not home.storage.block:
                    if self.effects_at_home:
                        self.memory.take_back([x for x in self.memory.lent if getattr(x(), "original", None) is home])
                    copy(home, array)
                if slot in self.written:
                    written.append((array, slot))
        return written

    def assign(self, effects: list[Effect], inputs: list[Any], lent: Lent) -> list[Any]:
        values = [self.makers[id(effect.template)](inputs, lent) for effect in effects]
        for effect, value in zip(effects, values, strict=True):
            effect.write(value)
        return values


def give_values(storage: Storage, original: Array) -> None:
    Storage.__init__(storage, original.size * original.dtype.itemsize, original.device)
    copy(Array(original.shape, original.dtype, original.device, storage), original)
