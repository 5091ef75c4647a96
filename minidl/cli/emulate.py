"""Run a numba.cuda program on the emulator, with no GPU, and check its kernels for faults."""

import os
import sys
import traceback
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path
from types import ModuleType

from minidl.runtime.compile_cache import PACKAGE


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--costs", action="store_true", help="print each launch's table of costs")
    add("--no-checks", action="store_true", help="skip the search for races and unwritten memory, to run faster")
    add("--patience", type=float, default=1.0, metavar="X", help="let a loop run X times as long (default: 1)")
    add("script", type=Path, metavar="SCRIPT.py", help="the program, as it would run on a GPU")
    add("arguments", nargs=REMAINDER, metavar="ARGS", help="its own arguments")


def run(options: Namespace) -> int:
    from minidl import emulator

    if not options.script.is_file():
        raise FileNotFoundError(f"there is no file {options.script}")
    if options.script.suffix == ".ipynb":
        raise ValueError("in a notebook, begin with a cell of `from minidl import emulator; emulator.install()`")
    emulator.install(checks=not options.no_checks, costs=options.costs, patience=options.patience)
    sys.argv = [str(options.script), *options.arguments]
    sys.path.insert(0, str(options.script.resolve().parent))  # as `python SCRIPT.py` does
    script = sys.modules["__main__"] = ModuleType("__main__")  # Python then closes the files that it leaves open
    script.__file__ = str(options.script)
    try:
        exec(compile(options.script.read_bytes(), script.__file__, "exec", dont_inherit=True), vars(script))
    except BrokenPipeError:
        raise
    except Exception as error:
        show(error)
        return 1
    return 0


def show(error: Exception) -> None:
    """The traceback, without minidl's own frames."""
    report = traceback.TracebackException.from_exception(error)
    if not sys.flags.dev_mode:
        ours = f"{PACKAGE}{os.sep}"
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    sys.stdout.flush()
    sys.stderr.writelines(report.format())
