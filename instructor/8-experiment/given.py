"""The records that an experiment keeps. You do not hand this file in, so leave it as it is."""

from typing import NamedTuple

import numpy as np


class Run(NamedTuple):
    model: str  # a name, such as "moe"
    rate: float  # the peak learning rate
    seed: int  # runs with one seed see the same batches
    flops: float  # how many it spent
    validation: float  # the loss on the text that is for making choices. NaN if the run diverged
    test: float  # the loss on the text that is for the final comparison


class Verdict(NamedTuple):
    difference: float  # the first model's test loss less the second's, averaged over the seeds
    low: float  # the ends of its 95% confidence interval
    high: float
    winner: str | None  # the name of the model with the lower loss, or None if the interval holds 0


def t_95(degrees_of_freedom):
    """The number that Student's t stays within, on either side of 0, 95% of the time."""
    angles = np.linspace(0, np.pi / 2, 20001)  # with t = sqrt(df) tan(angle), the density is cos(angle) ** (df - 1)
    density = np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees_of_freedom - 1)
    angle = np.interp(0.95, density.cumsum() / density.sum(), angles[1:])
    return float(np.sqrt(degrees_of_freedom) * np.tan(angle))
