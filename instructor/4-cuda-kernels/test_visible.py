"""The tests that `minidl check` runs. Each tries its smallest input first. checks.py does the work."""

import checks
import pytest
from checks import TASKS

from minidl.classroom.testing import part

RAGGED = {
    "shift": [(1, 1, 1), (2, 3, 5), (3, 11, 37), (1, 3, 1100)],
    "margin": [(3, 3), (5, 33), (7, 130), (13, 1100)],
    "convolve": [(1, 1, 1), (1, 2, 5), (2, 35, 3), (3, 1100, 31)],
    "distances": [(1, 1, 1), (2, 3, 5), (17, 5, 33), (35, 67, 41)],
    "recur": [(1, 1), (2, 3), (3, 37), (3, 1100)],
}


def each_kernel(weight):
    return pytest.mark.parametrize("name", [pytest.param(name, marks=part(name, weight=weight)) for name in TASKS])


@each_kernel(weight=1)
def test_round_sizes(student, rng, name):
    checks.sound(student, name, rng)


@each_kernel(weight=3)
def test_ragged_sizes(student, rng, name):
    checks.results(student, name, rng, RAGGED[name])


@each_kernel(weight=3)
def test_memory_traffic(student, rng, name):
    checks.traffic(checks.sound(student, name, rng), TASKS[name])


@each_kernel(weight=3)
def test_parallelism(student, rng, name):
    checks.parallelism(checks.sound(student, name, rng), TASKS[name])
