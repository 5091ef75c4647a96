"""Emulate one of your kernels, and print its faults and the costs of each line: python look.py distances 64 96 128"""

import argparse

import checks
import kernels
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("kernel", choices=checks.TASKS)
parser.add_argument("sizes", type=int, nargs="*", help="as its plan takes them (default: where the limits apply)")
parser.add_argument("--picture", metavar="FILE", help="draw which thread touched which element")
options = parser.parse_args()
task = checks.TASKS[options.kernel]
sizes, smallest = options.sizes or task.ladder[-1], 2 if options.kernel == "margin" else 1
if len(sizes) != len(task.ladder[-1]) or min(sizes) < 1 or sizes[-1] < smallest:
    parser.error(f"{options.kernel} takes sizes such as {' '.join(map(str, task.ladder[-1]))}")

report, out, case = checks.launch(kernels, task.make, np.random.default_rng(0), tuple(sizes))
print(report)
print(f"\nrequests to shared memory: {report.total.shared_requests:,}")
print(f"global accesses by the busiest thread: {report.accesses.max():,}")
print(f"largest error: {np.abs(out - case.wanted).max():.2g}")
if options.picture:
    report.picture().savefig(options.picture)
