"""Memory over a long run, and on a large text. Run it as `python benchmarks/endurance.py`."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from minidl import course

SMALL = ["--batch-size", "4", "--context", "32", "--set", "layers=2", "width=64", "hidden=64", "--device", "cpu"]


def own_memory(process: psutil.Process) -> float:
    """In MB, without the pages of files, which the system drops when it needs the room. Only Linux counts those."""
    memory = process.memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 1e6


def watch(folder: Path, *arguments: str) -> list[tuple[int, float]]:
    """Train, and note ten times a second how many steps are done and how much memory is held."""
    command = [sys.executable, "-m", "minidl", "train", *arguments, "--out", str(folder), *SMALL]
    process, metrics, samples = psutil.Popen(command, stdout=subprocess.DEVNULL), folder / "metrics.jsonl", []
    while process.poll() is None:
        samples.append((metrics.read_bytes().count(b"\n") if metrics.exists() else 0, own_memory(process)))
        time.sleep(0.1)
    assert process.returncode == 0
    return samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--megabytes", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, text = Path(name), course.text().encode()
        with (folder / "large.txt").open("wb") as file:
            file.writelines([text] * (options.megabytes * 10**6 // len(text) + 1))

        samples = watch(folder / "long", "--steps", str(options.steps))
        early, late = ([mb for step, mb in samples if step < options.steps * share][-1] for share in (0.2, 0.99))
        print(f"{options.steps} steps: {early:.0f} MB after a fifth, {late:.0f} MB at the end, {late / early:.3f}x")
        small = max(mb for _, mb in watch(folder / "small", "--steps", "20"))
        large = max(mb for _, mb in watch(folder / "large", str(folder / "large.txt"), "--steps", "20"))
        print(f"peak: {small:.0f} MB on the default text, {large:.0f} on {options.megabytes} MB, {large / small:.2f}x")


if __name__ == "__main__":
    main()
