"""Grading one submission: run its tests in a process of its own, and start another if that has to be stopped."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from minidl.classroom.assignment import Assignment, Limits, write_files
from minidl.classroom.forbidding import FORBIDDEN
from minidl.classroom.limits import Meter
from minidl.classroom.scores import Grade, Outcome
from minidl.runtime.compile_cache import PACKAGE, cache_folder

POLL = 0.03  # seconds
STARTUP_SECONDS = 60
STRIKES = 2  # after this many of a part's tests have run out of time, its others are not run
SHOWN = 600  # bytes of what a failing test printed
cancelled = threading.Event()  # Ctrl-C reaches only the main thread, and a class is graded by several


class Attempt:
    """One child process, followed until it ends or breaks a limit."""

    def __init__(self, folder: Path, limits: Limits, deadline: float) -> None:
        self.folder, self.limits, self.deadline = folder, limits, deadline
        self.tests: list[dict[str, Any]] = []
        self.failures: dict[str, str | None] = {}  # of the tests that came to their end
        self.running: str | None = None
        self.importing: str | None = None
        self.paused = 0
        self.seconds = 0.0  # spent on the running test
        self.printed = 0  # before the running test
        self.kind = self.why = ""  # why it stopped

    def run(self, job: dict[str, Any], environment: dict[str, str]) -> None:
        job_file, events_file = self.folder / "job.json", self.folder / "events"
        job_file.write_text(json.dumps(job | {"events": str(events_file)}), encoding="utf-8")
        command = [sys.executable, "-u", "-m", "minidl.classroom.child", str(job_file)]
        with events_file.open("w+b") as events, (self.folder / "output").open("ab") as output:
            child = subprocess.Popen(
                command,
                cwd=self.folder / "work",
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
            meter, unread = Meter(child.pid), b""
            try:
                while not self.kind:
                    time.sleep(POLL)
                    if cancelled.is_set():
                        raise KeyboardInterrupt
                    status, spent = child.poll(), meter.tick()
                    self.seconds += 0 if self.paused else spent
                    *lines, unread = (unread + events.read()).split(b"\n")
                    for line in lines:
                        self.hear(json.loads(line))
                    self.judge(status, meter.memory_mb, os.fstat(output.fileno()).st_size)
            finally:
                meter.kill()
                child.wait()

    def hear(self, event: dict[str, Any]) -> None:
        if event["event"] == "collected":
            self.tests = event["tests"]
        elif event["event"] == "start":
            self.running, self.seconds, self.printed = event["id"], 0.0, event["printed"]
        elif event["event"] == "end":
            failure = event["failure"]
            if self.has_flooded(event["printed"]):  # between two of our looks
                failure = self.flood_message()
            self.failures[event["id"]] = failure and failure + self.last_words(event["printed"])
            self.running, self.printed = None, event["printed"]
        elif event["event"] == "importing":
            self.importing = event["file"]
        else:
            self.paused += 1 if event["event"] == "pause" else -1

    def has_flooded(self, printed: int) -> bool:
        return printed - self.printed > self.limits.output_kb * 1000

    def flood_message(self) -> str:
        return f"Stopped: your code printed more than {self.limits.output_kb:g} kB. Is there a print inside a loop?"

    def last_words(self, end: int, most: int = SHOWN) -> str:
        with (self.folder / "output").open("rb") as file:
            start = file.seek(max(self.printed, end - most))
            text = file.read(max(end - start, 0)).decode(errors="replace").strip()
        return text and f"\nThe last that was printed:\n{text}"

    def judge(self, status: int | None, memory_mb: float, printed: int) -> None:
        limits = self.limits
        if self.has_flooded(printed):
            self.kind, self.why = "output", self.flood_message()
        elif memory_mb > limits.memory_mb:
            self.kind, self.why = "memory", f"Stopped: your code used more than {limits.memory_mb:g} MB of memory."
        elif status is not None:
            self.kind, self.why = "ended", describe_exit(status)
        elif self.seconds > (seconds := limits.seconds if self.running else STARTUP_SECONDS):
            self.kind = "time"
            self.why = f"Stopped: this took more than {seconds:g} seconds. Is there a loop that never ends?"
        elif self.tests and not self.paused and time.monotonic() > self.deadline:
            self.kind = "deadline"
            self.why = f"Stopped: the submission had used all of its {limits.total_seconds:g} seconds."
        if self.kind and self.kind != "deadline":
            self.why += self.last_words(printed, SHOWN if self.tests else 5000)


def describe_exit(status: int) -> str:
    if 0 <= status < 256:  # a crash gives minus the signal's number, or on Windows a large number
        return f"Your code made Python exit, with status {status}. A test passes only if it runs to its end."
    name = f"status {status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
    return f"Your code crashed Python ({name}). In compiled code, the usual cause is an index outside an array."


def environment_for(folder: Path, limits: Limits, cache: Path) -> dict[str, str]:
    kept = {
        key: value for key, value in os.environ.items() if not key.startswith("PYTEST_") and key != "PYTHONOPTIMIZE"
    }
    return kept | {
        "PYTHONPATH": os.pathsep.join(filter(None, [str(PACKAGE.parent), os.environ.get("PYTHONPATH")])),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONBREAKPOINT": "0",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "MINIDL_CACHE": str(cache.resolve()),
        "MPLBACKEND": "agg",
        "NUMBA_NUM_THREADS": str(max(int(limits.threads), 1)),
        **dict.fromkeys(["OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"], "1"),
        **dict.fromkeys(["TMPDIR", "TEMP", "TMP"], str(folder)),
    }


def attempt(
    assignment: Assignment, work: dict[str, bytes], job: dict[str, Any], warm: Path | None, deadline: float
) -> Attempt:
    """Each has fresh files, so whatever the last one did to the tests or to the cache is undone."""
    with tempfile.TemporaryDirectory(prefix="minidl-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        write_files(folder / "work", assignment.grader | work)
        cache = cache_folder() if warm is None else Path(shutil.copytree(warm, folder / "cache"))
        result = Attempt(folder, assignment.limits, deadline)
        result.run(job, environment_for(folder, assignment.limits, cache))
    if not result.tests:  # none of the student's code has run yet
        reason = result.why.partition("\n")[2] if result.kind == "ended" else result.why
        raise RuntimeError(f"the tests of {assignment.name} could not start. {reason}")
    return result


def grade(
    assignment: Assignment,
    work: dict[str, bytes],
    *,
    seed: str = "",
    warm: Path | None = None,
    parts: Collection[str] | None = None,
    record: Path | None = None,
) -> Grade:
    """Grade `work`, which maps the names of the files that were handed in to their contents.

    It gets a copy of the compile cache `warm`, or else uses the user's own. `parts` limits the tests that are run.
    `record` runs the visible tests alone, and saves the reference's answers in that file.
    """
    deadline = time.monotonic() + assignment.limits.total_seconds
    job: dict[str, Any] = {"seed": seed, "order": None, "broken": {}, "hidden": record is None}
    job |= {
        "parts": list(parts or [part.name for part in assignment.parts]),
        "record": record and str(record.resolve()),
    }
    failures: dict[str, str | None] = {}
    stops: Counter[str] = Counter()
    strikes: Counter[str] = Counter()
    notes: dict[str, None] = {}  # a set that keeps its order
    while job["order"] != []:
        result = attempt(assignment, work, job, warm, deadline)
        failures |= result.failures
        part_of = {test["id"]: test["part"] for test in result.tests}
        waiting = [name for name in job["order"] or part_of if name not in failures]
        if not waiting:
            break
        culprit, retry = waiting[0], []
        if result.kind in ("memory", "ended") and result.failures and not result.importing:
            retry = [culprit]  # an earlier test may have leaked the memory or corrupted it, so try this one first
        elif result.kind == "deadline":
            failures |= dict.fromkeys(waiting, result.why)
        elif result.importing:
            job["broken"][result.importing] = f"{result.importing} could not be imported.\n{result.why}"
        else:
            failures[culprit], part = result.why, part_of[culprit]
            stops[part] += 1
            strikes[part] += result.kind == "time"
            if strikes[part] >= STRIKES:
                skipped = [name for name in waiting[1:] if part_of[name] == part]
                failures |= dict.fromkeys(skipped, f"Not run: {STRIKES} of this part's tests had run out of time.")
        if not retry:
            notes[f"In {result.importing or part_of[culprit]}: {result.why.splitlines()[0]}"] = None
        # Parts that have given no trouble go first, so that they are graded even if the total time runs out.
        others = [name for name in waiting if name not in failures and name not in retry]
        job["order"] = retry + sorted(others, key=lambda name: stops[part_of[name]])
    for failure in filter(None, failures.values()):  # a 0 that one slip explains should stand out in the gradebook
        first, *reasons = failure.splitlines()
        if first.endswith("could not be imported.") and not job["broken"]:
            notes[f"{first} {reasons[-1]}"] = None
        elif first.startswith(FORBIDDEN):
            notes[first] = None
    return Grade(assignment, [Outcome(**test, failure=failures[test["id"]]) for test in result.tests], list(notes))
