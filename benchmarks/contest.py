"""Time several contestants fairly: each in a process of its own, taking turns, so that all meet the same machine.

Sharing a process would not do, since one library's idle threads spin while another's work.
"""

import io
import multiprocessing
import platform
import statistics
import subprocess
import tarfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent


def serve(pipe: Any, make: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    try:
        contestant = make(*arguments)
        pipe.send(contestant.warm_up())
        while pipe.recv():
            pipe.send(contestant.turn())
        pipe.send(contestant.peak_bytes())
    except Exception:
        pipe.send(RuntimeError(traceback.format_exc(limit=-1).strip()[-400:]))


def contest(
    entries: dict[str, tuple[Any, ...]], verify: Callable[[dict[str, Any]], None], turns: int
) -> dict[str, tuple[float, int]]:
    """Each entry is a class and its arguments. Returns each one's median turn, and its peak memory.

    `verify` is given what their `warm_up`s returned, before anything is timed.
    """
    context, pipes, answers = multiprocessing.get_context("spawn"), {}, {}
    for name, (make, *arguments) in entries.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=serve, args=(theirs, make, tuple(arguments)), daemon=True).start()
        theirs.close()
    for name in entries:
        answers[name] = pipes[name].recv()
        if isinstance(answers[name], Exception):
            print(f"{name} could not run: {answers.pop(name)}")
    verify(answers)

    def ask(name: str, another_turn: bool) -> Any:
        pipes[name].send(another_turn)
        if isinstance(answer := pipes[name].recv(), Exception):
            raise answer
        return answer

    times = [{name: ask(name, True) for name in answers} for _ in range(turns)]
    return {name: (statistics.median(turn[name] for turn in times), ask(name, False)) for name in answers}


def check_out(commit: str, folder: Path) -> Path:
    """Put that commit's package in a folder, and return the folder."""
    archive = subprocess.run(["git", "archive", commit, "minidl"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise SystemExit(archive.stderr.decode())
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder


def process_bytes(field: str = "VmHWM") -> int:
    """This process's peak memory or, with "VmRSS", its present memory. 0 where there is no /proc."""
    status = Path("/proc/self/status")
    return int(status.read_text().partition(f"{field}:")[2].split()[0]) * 1024 if status.exists() else 0


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    name = info.read_text().partition("model name")[2].partition("\n")[0].strip("\t: ") if info.exists() else ""
    return f"{name or platform.machine()}, {multiprocessing.cpu_count()} cores"
