"""What the lessons show and train on, taken from this installation so that it is never out of date."""

import inspect
import textwrap
from pathlib import Path
from typing import Any

from minidl.fingerprint import PACKAGE
from minidl.training.text import language_reference


def source(*things: Any) -> None:
    """Show in a notebook the code of each of these modules, classes, functions or kernels, under its file's name."""
    from IPython.display import Markdown, display

    for thing in things:
        thing = inspect.unwrap(getattr(thing, "py_func", thing))
        lines, first = inspect.getsourcelines(thing)
        file = Path(inspect.getfile(thing))
        name = file.relative_to(PACKAGE.parent).as_posix() if file.is_relative_to(PACKAGE) else file.name
        display(Markdown(f"`{name}`, line {max(first, 1)}\n````python\n{textwrap.dedent(''.join(lines))}````"))


def text() -> str:
    """The text that `minidl train` uses by default. It comes with Python, so it differs a little between versions."""
    return "".join(language_reference())
