"""The data: points in the plane, on the arms of a spiral. Each arm is a class."""

import numpy as np


def spirals(rng, counts, turns=1.0, noise=0.25):
    """Points (N, 2) and their classes (N,), sorted by class. `counts` is how many there are of each."""
    y = np.repeat(np.arange(len(counts)), counts)
    radius = rng.uniform(0.2, 1, len(y))
    angle = 2 * np.pi * (turns * radius + y / len(counts)) + rng.normal(0, noise, len(y))
    x = 2 * radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1)
    return x.astype(np.float32), y
