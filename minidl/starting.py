"""What the `minidl` command sets up before its slow imports. A program that only imports minidl gets none of it."""

import gc
import os
import signal
import sys


def stop_at_once(*_: object) -> None:
    os._exit(130)  # nothing has been written yet. An exception might be turned into another by a library's import


def is_the_command() -> bool:
    if sys.argv[0] == "-m":  # Python is still looking for the module, whose name comes just before our arguments
        return sys.orig_argv[-len(sys.argv)] in ("minidl", "-mminidl")
    return os.path.basename(sys.argv[0]) in ("minidl", "minidl.exe")


def end() -> None:
    """The command has started, and handles KeyboardInterrupt itself."""
    if signal.getsignal(signal.SIGINT) is stop_at_once:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def collect_less_often() -> None:
    """A full garbage collection goes over all that has been imported. That adds a tenth to a short run."""
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)


if sys.argv and is_the_command():
    collect_less_often()
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, stop_at_once)  # Ctrl-C ends the command quietly, as it does later
