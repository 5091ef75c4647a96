"""A function's blocks of straight-line code, in an order that brings threads back together after they part.

Numba's own front end reads the bytecode, so the emulator sees the same statements that numba.cuda would compile.
"""

import re
from dataclasses import dataclass
from types import CodeType, FunctionType
from typing import Any

from numba.core import compiler, errors, ir

from minidl.emulator.errors import CompileError, Site

Label = int | tuple[str, int]  # a block of Numba's, or one that is added here: ("repeat", a loop's first block), EXIT
EXIT = ("exit", 0)


@dataclass
class Flow:
    statements: dict[int, list[Any]]
    order: list[Label]
    successors: dict[Label, list[Label]]
    live: dict[Label, set[str]]  # the variables whose values may yet be used, at the start of each block


def read_flow(function: FunctionType) -> Flow:
    code = function.__code__
    try:
        parsed = compiler.run_frontend(function, inline_closures=any(isinstance(c, CodeType) for c in code.co_consts))
    except (errors.NumbaError, errors.UnsupportedBytecodeError) as error:
        line = getattr(getattr(error, "loc", None), "line", None) or code.co_firstlineno
        if found := re.search(r"Raised from .* \((\d+)", str(error)):  # some errors give their line only in words
            line = int(found[1])
        reason = re.sub(r"\x1b\[\d+m|\. Raised from.*", "", str(error)).strip().splitlines()[0]
        raise CompileError(f"Numba cannot compile this: {reason}", Site(code.co_filename, line)) from None
    loops = parsed.variable_lifetime.cfg.loops()
    live: dict[Label, set[str]] = {**parsed.variable_lifetime.livemap, EXIT: {"$result"}}

    # Every jump back to the top of a loop goes through one block at its bottom, where the threads wait for each other.
    successors: dict[Label, list[Label]] = {EXIT: []}
    for label, block in parsed.blocks.items():
        targets: list[Any] = [EXIT] if isinstance(block.terminator, ir.Return) else block.terminator.get_targets()
        successors[label] = [("repeat", to) if to in loops and label in loops[to].body else to for to in targets]
    after = {label: set(targets) for label, targets in successors.items()}
    for top, loop in loops.items():
        successors["repeat", top], live["repeat", top] = [top], live[top]
        after["repeat", top] = {to for label in loop.body for to in successors[label] if to not in loop.body}
        after["repeat", top] -= {("repeat", inner) for inner in loop.body}

    # A block comes after all that lead to it, and what follows a loop comes after the whole loop.
    order: list[Label] = []
    while after:
        ready = after.keys() - set().union(*after.values())
        order.append(min(ready, key=precedence))
        del after[order[-1]]
    return Flow({label: block.body for label, block in parsed.blocks.items()}, order, successors, live)


def precedence(label: Label) -> tuple[int, int]:
    """Of the blocks that could come next: the bottom of a loop, then Numba's in their own order, and the exit last."""
    if isinstance(label, int):
        return 1, label
    return 2 if label == EXIT else 0, label[1]
