"""Results at sizes drawn from the private seed, and costs on new inputs."""

import checks
from checks import TASKS
from test_visible import each_kernel

# Each size is an odd number below its limit, and above half of it.
LIMITS = {
    "shift": [(4, 8, 30), (6, 70, 100), (4, 2200, 4)],
    "margin": [(8, 30), (26, 600), (8, 2200)],
    "convolve": [(4, 16, 32), (8, 600, 8), (4, 2200, 32)],
    "distances": [(8, 30, 16), (140, 8, 8), (70, 70, 100)],
    "recur": [(8, 30), (12, 600), (4, 2200)],
}


def odd(rng, limits):
    return tuple(int(rng.integers(limit // 2, limit - 1)) | 1 for limit in limits)


@each_kernel(weight=4)
def test_random_sizes(student, rng, name):
    checks.results(student, name, rng, [odd(rng, limits) for limits in LIMITS[name]])


MEASURED = {}


def measured(student, name, rng):
    """The same sizes as in the handout, for which the limits are stated, but with numbers that nobody has seen."""
    checks.sound(student, name, rng)
    kernel = getattr(student, name)
    if kernel not in MEASURED:
        MEASURED[kernel] = checks.run(student, TASKS[name].make, rng, TASKS[name].ladder[-1])
    return MEASURED[kernel]


@each_kernel(weight=3)
def test_memory_traffic_on_other_numbers(student, rng, name):
    checks.traffic(measured(student, name, rng), TASKS[name])


@each_kernel(weight=3)
def test_parallelism_on_other_numbers(student, rng, name):
    checks.parallelism(measured(student, name, rng), TASKS[name])
