"""Noticing when a submission hands its task to the library.

A forbidden function is replaced by a tripwire. That can't be done to a kernel, which compiled code calls directly, so a
whole module can be forbidden too: then the student's file may not import it, or name anything in it.

An assignment may be older than the library. So a module is also forbidden under its older or newer name, and so are the
newer functions that do the same work as something forbidden. minidl/compat/moved.py lists both.
"""

import ast
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterator
from contextlib import ContextDecorator
from functools import wraps
from importlib.util import find_spec
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

from minidl.compat import homes_of
from minidl.compat.moved import SAME_WORK

FORBIDDEN = "Your code uses"  # how a complaint begins

active: set[str] = set()  # what the running test forbids
implied: set[str] = set()  # newer functions that do the same work as those
tripped: list[str] = []  # kept as well as raised, since the student's code might catch the error
modules: set[str] = set()  # which of the forbidden names are modules
student_files: set[str] = set()
trusted: list[FrameType] = []


class allowed(ContextDecorator):
    """Let a test call what is forbidden. The student's code still may not, even if it is called from inside."""

    def __enter__(self) -> None:
        trusted.append(sys._getframe(1))

    def __exit__(self, *_: object) -> None:
        trusted.pop()


def complaint(name: str) -> str:
    return f"{FORBIDDEN} {name}, which does the work that this part asks of you. Write it yourself."


def trip(name: str) -> None:
    tripped.append(name)
    raise AssertionError(complaint(name))


def called_by_a_test() -> bool:
    """Whether, going outwards from here, we meet an `allowed()` before we meet any of the student's code."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename not in student_files:
        if frame in trusted:
            return True
        frame = frame.f_back
    return False


def called_by_the_student() -> bool:
    """Whether the student's code made this very call, and not a layer or an op that the student is free to use."""
    frame = sys._getframe()
    while frame.f_back is not None and frame.f_globals is globals():
        frame = frame.f_back
    return frame.f_code.co_filename in student_files


def same_work(names: Collection[str]) -> set[str]:
    """The newer functions that do the same work as any of `names`."""
    found: set[str] = set()
    for old, newer in SAME_WORK.items():
        if any(is_within(name, f"minidl.{old}") for name in names):
            found.update(f"minidl.{new}" for new in newer)
    return found


def tripwire(function: Any, name: str) -> Any:
    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if name in active and not called_by_a_test():
            trip(name)
        if name in implied and called_by_the_student():
            trip(name)
        return function(*args, **kwargs)

    return guarded


def is_module(name: str) -> bool:
    """Found without importing it: PyTorch alone would use up a submission's memory."""
    package = name.partition(".")[0]
    try:
        return package == name or find_spec(package) is None or find_spec(name) is not None
    except ModuleNotFoundError:  # what comes before the last dot is a class, or a module that is no package
        return False


def install(names: Collection[str]) -> None:
    """Lay the tripwires. This comes before any test or submission is imported, so that their aliases are of these."""
    for name in sorted({*names, *same_work(names)}):
        if is_module(name):
            modules.add(name)
            continue
        parent, _, last = name.rpartition(".")
        try:
            owner = pkgutil.resolve_name(parent)
            thing = getattr(owner, last)
        except (AttributeError, ImportError):
            raise ValueError(f"`forbid` names {name}, and there is no such thing") from None
        if inspect.isclass(thing):
            for method in {"__init__", *(key for key, value in vars(thing).items() if inspect.isfunction(value))}:
                setattr(thing, method, tripwire(getattr(thing, method), name))
        elif inspect.isclass(owner):
            guarded = tripwire(thing, name)
            static = isinstance(inspect.getattr_static(owner, last), staticmethod | classmethod)
            setattr(owner, last, staticmethod(guarded) if static else guarded)
        else:
            replace_everywhere(thing, tripwire(thing, name), name.partition(".")[0])
    importlib.import_module = import_module


def replace_everywhere(old: Any, new: Any, package: str) -> None:
    for name, module in list(sys.modules.items()):
        if is_within(name, package):
            vars(module).update({key: new for key, value in vars(module).items() if value is old})


def import_module(name: str, package: str | None = None, original: Any = importlib.import_module) -> ModuleType:
    if sys._getframe(1).f_code.co_filename in student_files:
        refuse([name])
    return original(name, package)


def is_within(name: str, package: str) -> bool:
    return f"{name}.".startswith(f"{package}.")


def refuse(used: Collection[str]) -> None:
    used = [*used, *(home for name in used for home in homes_of(name))]
    for module in sorted(active & modules):
        if any(is_within(name, package) for package in (module, *homes_of(module)) for name in used):
            trip(module)


def imported_by(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_bytes(), str(path))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def named_by(module: ModuleType, path: Path) -> Iterator[str]:
    """Where each of a module's globals was defined, and the full form of each dotted name, such as `md.cpu.matmul`."""
    for value in vars(module).values():
        yield value.__name__ if inspect.ismodule(value) else str(getattr(value, "__module__", ""))
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if inspect.ismodule(root := vars(module).get(first)):
                yield f"{root.__name__}.{rest}"
