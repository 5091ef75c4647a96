"""`minidl.capture`: run a function's kernels again, without the Python that chose them. docs/capture.md is the manual.

A function's first call is a *rehearsal*, which runs in the ordinary way. Its second is *traced*: the kernels are noted,
and not run. That call, and the later ones, *replay* the trace, for as long as its *guards* hold.

Read this file, then tracing.py and replay.py. watcher.py finds the Python values to guard, and guards.py tests them.
outputs.py makes the Tensors that a replay hands out, and memory.py keeps track of them.
"""

import warnings
from collections.abc import Callable
from functools import update_wrapper
from types import MethodType
from typing import Any

from minidl.core.capture import structure, tracing
from minidl.core.capture.guards import Rehearsed
from minidl.core.capture.memory import Memory
from minidl.core.capture.replay import Replay
from minidl.core.capture.watcher import Watcher
from minidl.core.modes import mode
from minidl.runtime.errors import CaptureError
from minidl.runtime.recording import current, instruments
from minidl.runtime.trace import Rehearsal

MOST_REPLAYS = 16  # that a function keeps. The one that has been unused the longest makes way
MOST_REHEARSALS = 64
PATIENCE = 50  # calls in a row without a replay, before it says so


def capture(
    function: Callable[..., Any], *, fallback: Callable[[str], Any] | None = None, check: bool = True
) -> Callable[..., Any]:
    """A function that gives the same bits as `function`, and soon stops running its Python. Use it as a decorator.

    So Python's side effects, such as printing or NumPy's random draws, happen only in the few calls that are traced.
    What cannot be captured is an error. With a `fallback`, that is told why, once, and the function then runs plainly.
    `check=False` is your promise that nothing changes but Tensors' values. It leaves out the guards and later traces.
    """
    if not callable(function):
        raise TypeError(f"capture: expected a function, got {type(function).__name__}")
    return Captured(function, fallback, check)


class Captured:
    def __init__(self, function: Callable[..., Any], fallback: Callable[[str], Any] | None, check: bool) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.fallback, self.check = function, fallback, check
        self.replays: list[Replay] = []  # the latest used comes first
        self.rehearsals: list[Rehearsed] = []
        self.memory = Memory()
        self.is_plain = False
        self.misses = 0

    def __get__(self, owner: Any, _: Any = None) -> Any:
        """So that it can decorate a method."""
        return self if owner is None else MethodType(self, owner)

    def __call__(self, *args: Any, **options: Any) -> Any:
        if current.recorder is not None:  # inside another captured function, whose trace this becomes a part of
            current.recorder.watcher.watch(self.function, "a captured function")
            return self.function(*args, **options)
        if self.is_plain or instruments:
            return self.function(*args, **options)
        leaves: list[Any] = []  # the Tensors and NumPy arrays among the arguments
        key = structure.flatten((args, options) if options else args, leaves), bool(options)
        call = tracing.Call(self.function, args, options, (key, mode.recording, mode.rounding, mode.unrounded), leaves)

        for replay in self.replays:
            if replay.key == call.key and (inputs := replay.inputs_for(leaves, self.check)) is not None:
                if replay is not self.replays[0]:
                    self.replays = [replay, *(other for other in self.replays if other is not replay)]
                self.misses = 0
                if self.check and replay.is_due():
                    inputs.clear()
                    return self.trace(call, replay.moving, replay)
                return replay.run(inputs)

        self.count_miss(call)
        for rehearsed in self.rehearsals:
            if rehearsed.key == call.key and rehearsed.guards.hold():
                self.rehearsals.remove(rehearsed)
                return self.trace(call, rehearsed.moved(), None)
        return self.rehearse(call)

    def rehearse(self, call: tracing.Call) -> Any:
        """Run it in the ordinary way, so that whatever it makes on first use exists before it is traced."""
        self.memory.release()  # or the program would need room for two steps
        watcher = Watcher.of(call)
        rehearsal = Rehearsal(watcher, lenient=self.fallback is not None)
        try:
            current.recorder = rehearsal
            result = self.function(*call.args, **call.options)
        finally:
            current.recorder = None
        if self.fallback is not None and watcher.has_drawn():
            rehearsal.refuse(tracing.DRAWS)
        if rehearsal.uses_host:
            self.is_plain = True
        elif rehearsal.refusal:
            self.give_up(rehearsal.refusal)
        elif not any(getattr(leaf, "source", None) for leaf in call.leaves):  # a replay could not pass a gradient on
            self.rehearsals = [Rehearsed(call.key, watcher), *self.rehearsals[: MOST_REHEARSALS - 1]]
        return result

    def trace(self, call: tracing.Call, moving: set[Any], earlier: Replay | None) -> Any:
        """Trace it, and run the trace. If it has been traced `earlier`, the two must agree."""
        others = [replay for replay in self.replays if replay is not earlier]
        try:
            replay, strays = tracing.trace(call, moving, earlier, self.memory)
        except tracing.SharedInput:
            return self.function(*call.args, **call.options)
        except CaptureError as error:
            self.replays = others
            if self.fallback is None:
                raise
            self.give_up(str(error))
            return self.function(*call.args, **call.options)
        self.replays = [replay, *others[: MOST_REPLAYS - 1]] if replay.is_repeatable else others
        return replay.run(replay.gather(call.leaves), strays)

    def give_up(self, reason: str) -> None:
        self.is_plain, self.replays, self.rehearsals, self.memory = True, [], [], Memory()
        if self.fallback is not None:
            self.fallback(reason)

    def count_miss(self, call: tracing.Call) -> None:
        self.misses += 1
        if self.misses != PATIENCE:
            return
        known: list[Any] = [*self.rehearsals, *self.replays]
        changed = [each.guards.failure() for each in known if each.key == call.key]
        if culprit := next(filter(None, changed), None):
            reason = f"{culprit} keeps changing. Pass it in as a Tensor, or keep it in one and change that with copy_()"
        else:
            reason = "its arguments keep changing, or are on the tape. Pass numbers as Tensors, and pad to a few shapes"
        reason = f"a captured function has not been replayed in {PATIENCE} calls, because {reason}"
        if self.fallback is None:
            warnings.warn(reason, stacklevel=3)
        else:
            self.give_up(reason)
