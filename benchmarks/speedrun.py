"""How long `minidl train` takes to reach a validation loss, from the command's start and from the first step.

    python benchmarks/speedrun.py --loss 1.68 "book.txt --optimizer adamw" "book.txt --steps 250"
    python benchmarks/speedrun.py --cold --loss 9 "@2f0647a --steps 1" "--steps 1"
    python benchmarks/speedrun.py --loss 9 "--steps 200" "NUMBA_THREADING_LAYER=workqueue --steps 200"

Each quoted contestant is the options of one command. Before them may stand @COMMIT, to run that commit's minidl, and
environment variables. They take turns, once for each seed, and each ratio is to the first. The loss that counts is the
last one, which is over the whole held-out text, so choose --steps to end just below it. `--cold` empties the cache.
"""

import argparse
import json
import os
import re
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from contest import ROOT, check_out, cpu_name

ENTRY_POINT = "import minidl.cli; sys.exit(minidl.cli.main())"


def race(options: str, seed: int, is_cold: bool) -> tuple[float, float, float, float]:
    """The last loss, and the seconds to the first step, from there to the last, and for the whole command."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "run", "metrics.jsonl")
        words, tree = shlex.split(options), ROOT
        environment = os.environ | ({"MINIDL_CACHE": f"{folder}/cache"} if is_cold else {})
        if words and words[0].startswith("@"):
            tree = check_out(words.pop(0)[1:], Path(folder))
            subprocess.run([sys.executable, "-m", "compileall", "-q", tree], check=True)  # as an install would
        while words and (variable := re.fullmatch(r"([A-Z_]+)=(.*)", words[0])):
            environment[variable[1]] = variable[2]
            del words[0]
        script = Path(folder, "bin", "minidl")  # as pip would install it
        script.parent.mkdir()
        script.write_text(f"import sys; sys.path.insert(0, {ascii(str(tree))}); {ENTRY_POINT}")
        command = [sys.executable, script, "train", *words, "--seed", str(seed)]
        with Path(folder, "output").open("w+b") as output:
            began = time.perf_counter()
            process = subprocess.Popen([*command, "--out", log.parent], env=environment, stdout=output, stderr=output)
            while process.poll() is None and not (log.exists() and log.stat().st_size):
                time.sleep(0.02)
            to_first = time.perf_counter() - began
            if process.wait():
                raise SystemExit(Path(folder, "output").read_text(encoding="utf-8"))
            whole = time.perf_counter() - began
        lines = list(map(json.loads, log.read_text().splitlines()))
    return lines[-1]["val_loss"], to_first, lines[-1]["seconds"] - lines[0]["seconds"], whole


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("contestants", nargs="+", metavar="OPTIONS")
    parser.add_argument("--loss", type=float, required=True, help="the validation loss to reach")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cold", action="store_true")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if any(re.search(r"--(out|seed)\b", each) for each in options.contestants):
        parser.error("the benchmark chooses each run's --out and --seed itself")

    for each in () if options.cold else options.contestants:
        race(f"{each} --steps 3", 0, False)  # fills the cache
    rounds = [[race(each, seed, options.cold) for each in options.contestants] for seed in range(options.seeds)]
    print(f"{cpu_name()}. Each figure is a mean over the seeds.")
    print("| options | loss | reached | to the first step | from there to the last | whole command |")
    print("| --- | --: | --- | --: | --: | --: |")
    means = [[statistics.mean(column) for column in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]
    for each, (loss, *seconds) in zip(options.contestants, means, strict=True):
        pairs = zip(seconds, means[0][1:], strict=True)
        times = " | ".join(f"{ours:.1f} s" + (f" ({ours / first:.2f})" if first else "") for ours, first in pairs)
        print(f"| {each} | {loss:.3f} | {'yes' if loss <= options.loss else 'NO'} | {times} |")


if __name__ == "__main__":
    main()
