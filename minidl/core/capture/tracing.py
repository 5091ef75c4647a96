"""Tracing one call: running its Python while no kernel runs, and working out what a replay must do in its place."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from minidl.core import history
from minidl.core.capture import guards, structure
from minidl.core.capture.live import LiveArray
from minidl.core.capture.memory import Memory
from minidl.core.capture.outputs import Effect, Output, Template
from minidl.core.capture.replay import Replay
from minidl.core.capture.watcher import MISSING, Place, Watcher
from minidl.core.tensor import Tensor
from minidl.ops.toolkit import compute, flat, formulas, kernels, run
from minidl.runtime.array import Array
from minidl.runtime.errors import CaptureError
from minidl.runtime.memory import Storage
from minidl.runtime.recording import current
from minidl.runtime.trace import Trace

DRAWS = (
    "a captured function draws Python's or NumPy's random numbers, which a replay cannot draw again. Use minidl.rand "
    "and its like, or draw them outside and pass them in"
)


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    options: dict[str, Any]
    key: Any  # the arguments' structure, and the modes
    leaves: list[Any]


class SharedInput(Exception):
    """This call must run plainly: it writes to one of its inputs, which it also reaches under another name."""


def trace(call: Call, moving: set[Any], earlier: Replay | None, memory: Memory) -> tuple[Replay, dict[int, Storage]]:
    """Return a replay that is ready to do this call's work, and the new storages that something else has kept."""
    began = time.perf_counter()
    watcher = Watcher.of(call)
    recorder = Trace(watcher, earlier.asked_for if earlier else None)
    try:
        current.recorder = current.trace = recorder
        replay = Tracing(recorder, watcher, moving).of(call, memory)
        if earlier is not None and not replay.agrees_with(earlier):
            name = getattr(call.function, "__name__", "It")
            recorder.differs(f"  {name} used another Tensor, or returned another value.")
        if earlier is not None and earlier.calls == 3 and watcher.has_drawn():  # it may have agreed only by chance
            warnings.warn(DRAWS, stacklevel=4)
    except BaseException:
        current.recorder = current.trace = None
        undo_everything(watcher)
        raise
    finally:
        current.recorder = current.trace = None
        recorder.undo_assignments()
    recorder.watcher = None
    del watcher  # and with it the old gradients, whose memory the replay can have

    strays = recorder.survivors()
    if earlier is not None and earlier.signature == replay.signature and strays.keys() <= earlier.output_slots:
        replay = earlier
    else:
        replay.build(recorder, strays)
    replay.count_trace(time.perf_counter() - began, earlier)
    return replay, strays


def undo_everything(watcher: Watcher) -> None:
    """No kernel has run, so the Tensors that the function made have no values, and must not be left anywhere."""
    for place in watcher.places.values():
        if place.now() is not place.before:
            restore(place)
    for container, length, _, _ in watcher.sizes:
        if isinstance(container, list):
            del container[length:]
        elif isinstance(container, dict):
            for key in [key for key in list(container)[length:] if has_no_values(dict.get(container, key))]:
                del container[key]


def restore(place: Place) -> None:
    if place.now() is not MISSING and place.before is not MISSING:
        place.write(place.before)


def has_no_values(value: Any) -> bool:
    return any(tensor.array.storage.block is None for tensor in structure.tensors_in(value))


def stand_in(leaf: Any, recorder: Trace) -> Any:
    """What the function is given in place of an argument. The caller's own might also be reached in another way."""
    if isinstance(leaf, Tensor):
        tensor = object.__new__(type(leaf))
        tensor.array = Array(leaf.shape, leaf.dtype, leaf.array.device)
        return tensor
    recorder.live.append(np.array(leaf, order="C"))
    return recorder.live[-1].view(LiveArray)


class Tracing:
    def __init__(self, recorder: Trace, watcher: Watcher, moving: set[Any]) -> None:
        self.recorder, self.watcher, self.moving = recorder, watcher, moving
        self.given: list[Any] = []  # the stand-ins for the arguments
        self.input_slots: set[int] = set()
        self.used_on_tape: list[Tensor] = []
        self.homes: dict[int, int] = {}  # from a new value's slot, to that of the old value which it replaces

    def slot_of(self, tensor: Tensor) -> int | None:
        return self.recorder.slot_of(tensor.array.storage)

    def of(self, call: Call, memory: Memory) -> Replay:
        recorder, watcher = self.recorder, self.watcher
        replay = Replay(call.key, memory)
        result = self.run(call)
        replay.asked_for = list(recorder.steps)
        if recorder.expected is not None and len(recorder.steps) < len(recorder.expected):
            recorder.differs("  It returned earlier.")
        recorder.expected = None
        recorder.undo_assignments()

        changed, skipped = guards.changed_places(watcher)
        guards.guard_containers(replay.guards, watcher, skipped)
        assigned = {where: p for where, p in changed.items() if where[0] not in skipped and self.is_effect(p)}
        for tensor in structure.tensors_in([result, *(place.now() for place in assigned.values())]):
            recorder.ref(tensor.array)
        inputs = self.guard_places(replay, changed, assigned, skipped)
        replay.inputs = [x.view(np.ndarray) if isinstance(x, np.ndarray) else self.slot_of(x) for x in inputs]
        replay.arguments = len(self.given)
        self.input_slots = {slot for slot in replay.inputs if isinstance(slot, int)}

        replay.written = self.input_slots & recorder.written
        copies = self.find_homes(assigned)
        replay.result = self.template(result)
        replay.effects = [self.effect(place) for place in assigned.values()]
        for home, value in copies:
            run(kernels.elementwise, flat(home), formulas.identity, flat(value))
        for place in assigned.values():
            restore(place)  # the replay will assign it

        grew = any(is_objects and len(own) != length for own, length, _, is_objects in watcher.sizes)
        replay.is_repeatable = not grew and all(map(history.is_live, self.used_on_tape))
        replay.steps = recorder.steps
        replay.fixed = {slot: storage for slot, storage in recorder.older.items() if slot not in self.input_slots}
        replay.written_fixed = {replay.fixed[slot] for slot in recorder.written & replay.fixed.keys()}
        if not replay.can_copy(replay.gather(call.leaves)):
            raise SharedInput
        return replay

    def run(self, call: Call) -> Any:
        (arguments, has_options), *_ = call.key
        self.given = [stand_in(leaf, self.recorder) for leaf in call.leaves]
        self.recorder.live += [array for array, contents, _ in self.watcher.arrays if contents is None]
        given = structure.rebuild(arguments, iter(self.given))
        result = call.function(*given[0], **given[1]) if has_options else call.function(*given)
        after: list[Any] = []
        structure.flatten(given, after)
        if list(map(id, after)) != list(map(id, self.given)):
            raise CaptureError("a captured function cannot change a list or dict that it was given. Return new values")
        # Only what it reads counts. A router, for one, still holds its last pass, and merely forgets it.
        self.used_on_tape = [tensor for tensor in self.watcher.on_tape if self.slot_of(tensor) is not None]
        return result

    def is_effect(self, place: Place) -> bool:
        """Whether a replay must repeat the function's assignment to this place."""
        after = place.now()
        if after is MISSING:
            return False
        holds_tensors = structure.tensors_in(after) or (
            guards.is_constant(after) and structure.tensors_in(place.before)
        )
        return bool(holds_tensors) or not guards.is_tally(place, self.watcher)

    def guard_places(self, replay: Replay, changed: Any, assigned: Any, skipped: set[int]) -> list[Any]:
        """Guard each place. Return the replay's inputs: the arguments, and then the Tensors of the places that move."""
        places = {where: place for where, place in self.watcher.places.items() if where[0] not in skipped}
        held = {
            where: structure.tensors_in(place.before) if where in assigned else guards.held_tensors(place.before)
            for where, place in places.items()
            if where in assigned or where not in changed
        }
        moves = {
            where
            for where, tensors in held.items()
            if where in assigned or where in self.moving or where[1] == "_grad" or any(map(is_borrowed, tensors))
        }
        staying = {id(tensor.array.storage) for where in held.keys() - moves for tensor in held[where]}
        staying |= {id(place.before.storage) for place in places.values() if isinstance(place.before, Array)}

        inputs = list(self.given)
        for where, tensors in held.items():
            place = places[where]
            if not tensors:
                replay.guards.same(place.name, place.read, place.before)
            elif all(self.slot_of(tensor) is None for tensor in tensors):
                replay.guards.alike(place, guards.outline_of)
            elif where in moves and staying.isdisjoint(id(tensor.array.storage) for tensor in tensors):
                replay.guards.alike(place, guards.kind_of)
                replay.input_guards.alike(place, guards.kind_of)
                replay.moving.add(where)
                replay.sources.append(place.read)
                inputs += tensors
            else:
                replay.guards.same(place.name, place.read, place.before)
                for tensor in tensors:
                    for key in "array", "_wants_grad":
                        replay.guards.same(place.name, partial(getattr, tensor, key), getattr(tensor, key))
        return inputs

    def find_homes(self, assigned: dict[Any, Place]) -> list[tuple[Tensor, Tensor]]:
        """For `h = f(h)`, the replay ends by copying the new h over the old one, where the next replay will read it."""
        copies = []
        for place in assigned.values():
            if guards.kind_of(place.before) == guards.kind_of(place.now()):
                for old, new in zip(*map(structure.tensors_in, (place.before, place.now())), strict=True):
                    home, slot = self.slot_of(old), self.recorder.ref(new.array).slot
                    is_new = slot not in self.input_slots | self.recorder.older.keys() | self.homes.keys()
                    is_free = home in self.input_slots - self.recorder.written - set(self.homes.values())
                    if is_new and is_free:
                        self.homes[slot] = home  # type: ignore[assignment]
                        copies.append((old, new))
        return copies

    def effect(self, place: Place) -> Effect:
        template = self.template(place.now())
        is_at_home = bool(template.slots) and template.slots <= self.input_slots
        old = structure.tensors_in(place.before)
        is_spent = bool(old) and all(self.slot_of(tensor) is None for tensor in old)
        blank = () if isinstance(place.before, tuple) else None
        return Effect(place.read, place.write, template, is_at_home, is_spent, blank)

    def template(self, value: Any) -> Template:
        leaves: list[Any] = []
        shape = structure.flatten(value, leaves, is_result=True)
        return Template(shape, [self.output(leaf) for leaf in leaves])

    def output(self, leaf: Any) -> Any:
        """The number of an argument, a value that is always the same, or an Output."""
        for number, given in enumerate(self.given):
            if leaf is given:
                return number
        if isinstance(leaf, np.ndarray):
            raise CaptureError("a captured function cannot return or keep a NumPy array. Make it a Tensor")
        ref = self.recorder.ref(leaf.array)
        if ref.slot in self.input_slots:  # the next input will overwrite it
            ref = self.recorder.ref(compute(formulas.identity, leaf).array)
        elif ref.slot in self.recorder.older:
            return structure.Same(leaf)
        return Output(ref._replace(slot=self.homes.get(ref.slot, ref.slot)), type(leaf), leaf.source is not None)


def is_borrowed(tensor: Tensor) -> bool:
    return getattr(tensor.array.storage, "original", None) is not None
