"""The learning rate over a run."""

import math


def warmup_cosine(step: int, steps: int, peak: float, *, warmup: int | None = None, floor: float = 0.1) -> float:
    """The rate at `step`, counted from 1: up in a line to `peak`, then down half a cosine to `floor * peak`.

    AdamW's first steps rest on very few gradients, so they should be small. `warmup` defaults to a tenth of the steps,
    and at most 50.
    """
    warmup = min(50, steps // 10) if warmup is None else warmup
    if step < 1 or steps < 1 or warmup < 0:
        raise ValueError(f"warmup_cosine: steps count from 1, but got step {step} of {steps} with warmup {warmup}")
    if step <= warmup:
        return peak * step / warmup
    progress = min((step - warmup) / max(steps - warmup, 1), 1)
    return peak * (floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2)
