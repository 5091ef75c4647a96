"""The memory that a function's replays share, and the outputs that still lie in it."""

import weakref
from typing import Any

from minidl.core.capture.leftovers import Leftovers
from minidl.core.capture.outputs import Effect
from minidl.runtime.arena import Arena
from minidl.runtime.array import Array
from minidl.runtime.borrowed import Borrowed, own_memory
from minidl.runtime.program import Program
from minidl.runtime.threads import turn


class Memory:
    """Only one replay runs at a time, so they can all work in the same blocks."""

    def __init__(self) -> None:
        self.arenas: dict[Any, Arena] = {}
        self.loaded: list[weakref.ref[Any]] = []  # the replays that have addresses in those
        self.lent: list[weakref.ref[Borrowed]] = []  # the outputs that the last replay handed out
        self.leftovers: Leftovers | None = None  # more of those, which are not in that list

    def arena_for(self, program: Program) -> Arena:
        if program.device in self.arenas and self.arenas[program.device].size < program.lifetimes.peak():
            self.release()
        if program.device not in self.arenas:
            self.arenas[program.device] = Arena(program.device, program.lifetimes)
        return self.arenas[program.device]

    def note_loaded(self, replay: Any) -> None:
        # A WeakSet would drop the dead ones by itself, but in a callback, where a Ctrl-C is lost.
        alive = [reference for reference in self.loaded if reference() is not None]
        self.loaded = [*alive, weakref.ref(replay)]

    def release(self) -> None:
        """Give it all back to the pool. Each replay is recorded again when it is next needed."""
        with turn:
            self.let_go()
            self.take_back(list(self.lent))
            for reference in self.loaded:
                if (replay := reference()) is not None:
                    replay.unload()
            self.loaded, self.arenas = [], {}

    def lend(self, arena: Arena, original: Array) -> Borrowed:
        borrowed = Borrowed(original, arena)
        self.lent.append(weakref.ref(borrowed))
        return borrowed

    def hold_on(self, leftovers: Leftovers) -> None:
        held = set(leftovers.storages)
        self.lent, self.leftovers = [reference for reference in self.lent if reference() not in held], leftovers

    def has_untouched(self, effects: list[Effect]) -> bool:
        return self.leftovers is not None and self.leftovers.effects is effects and self.leftovers.are_untouched()

    def let_go(self) -> None:
        """The leftovers become outputs like any others."""
        if self.leftovers is not None:
            self.lent, self.leftovers = [*self.lent, *map(weakref.ref, self.leftovers.storages)], None

    def take_back(self, lent: list[weakref.ref[Borrowed]]) -> None:
        """Whatever is still in use gets a copy."""
        for reference in lent:
            if (borrowed := reference()) is not None:
                own_memory(borrowed)
        taken = set(map(id, lent))
        self.lent = [reference for reference in self.lent if id(reference) not in taken]
