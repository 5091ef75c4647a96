"""What a person sees while they wait. All of it goes to standard error."""

import io
import logging
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from minidl.fingerprint import compiling
from minidl.parallel.launch import is_first

# Control characters, which a terminal would obey, and lone surrogates, which cannot be encoded.
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def say(message: str) -> None:
    if is_first():
        tqdm.write(message, file=sys.stderr)


@contextmanager
def while_compiling(show: Callable[[str], None]) -> Iterator[None]:
    """Explain the first run's pause, and give `show` each kernel's name as its turn comes."""
    seen: list[logging.LogRecord] = []

    def notice(record: logging.LogRecord) -> bool:
        if not seen:
            say("Compiling kernels. They are kept, so the next run starts at once.")
        seen.append(record)
        show(record.getMessage())
        return False  # it is not for any log

    level = compiling.level
    compiling.setLevel(logging.INFO)
    compiling.addFilter(notice)
    try:
        yield
    finally:
        compiling.removeFilter(notice)
        compiling.setLevel(level)


class Bar(tqdm):
    pace = 0.0  # seconds a step, once that is known
    warm: float | None = None  # when the first step ended. It waits for the compiler, so it says nothing of the pace

    def advance(self, loss: float, tokens: int) -> None:
        """Count a step of so many tokens."""
        text = f"loss {loss:.3f}"
        if self.warm is None:
            self.warm = time.perf_counter()
        else:
            self.pace = (time.perf_counter() - self.warm) / (self.n - self.initial)
            left = self.format_interval((self.total - self.n - 1) * self.pace)
            text += f", {tokens / self.pace:,.0f} tokens/s, {left} left"
        self.set_description_str(text, refresh=False)
        self.update()


@contextmanager
def progress_bar(done: int, steps: int) -> Iterator[Bar]:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules  # a log file wants a line only now and then
    layout = "step {n}/{total} |{bar}| {desc}"
    screen, pause = sys.stderr if is_first() else io.StringIO(), 0.2 if watched and is_first() else 10
    with (
        Bar(initial=done, total=steps, file=screen, bar_format=layout, mininterval=pause, miniters=1) as bar,
        while_compiling(lambda name: bar.set_description_str(f"compiling {name}", refresh=watched)),
    ):
        yield bar


@contextmanager
def patient_interrupt() -> Iterator[threading.Event]:
    """Ctrl-C only sets a flag, so that the step can be finished and saved. A second one interrupts as usual."""
    asked = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield asked  # signals go to the main thread alone
        return

    def notice(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    before = {kind: signal.signal(kind, notice) for kind in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield asked
    finally:
        for kind, handler in before.items():
            signal.signal(kind, handler)
