"""The training loop: steps, with validation and checkpoints between them."""

import gc
import math
import time
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from minidl.models import Transformer, saving
from minidl.models.config import is_sparse
from minidl.optim import warmup_cosine
from minidl.parallel import Alone
from minidl.training import checkpoint
from minidl.training.batches import Batches, in_order
from minidl.training.folder import STATE, Log
from minidl.training.progress import patient_interrupt, progress_bar, say
from minidl.training.step import Step, make_optimizer, mean_loss

VALIDATE_EVERY = 100  # steps
BURST_SECONDS = 0.05
GLANCE = 8  # batches' worth of tokens in a validation along the way
FINAL_TOKENS = 1_000_000  # at most, in the last one


@dataclass
class Run:
    folder: Path
    model: Transformer
    batches: Batches
    held_out: np.ndarray  # tokens
    steps: int
    lr: float
    slices: int
    precision: np.dtype
    save_every: int
    team: Alone

    def __post_init__(self) -> None:
        self.optimizer = make_optimizer(self.model)
        self.saved, seconds = self.team.on_first(lambda: checkpoint.progress(self.folder / STATE))
        if self.saved:  # the step of the last checkpoint
            checkpoint.load(self.folder / STATE, self.model, self.optimizer, self.team)
        self.began = time.perf_counter() - seconds

    def train(self) -> None:
        with closing(Log(self.folder, self.saved)) if self.team.rank == 0 else nullcontext() as log:
            if self.saved:
                say(f"Resuming after step {self.saved} of {self.steps}.")
            if self.saved == self.steps:
                return self.save(self.saved)  # it may have been stopped between the last checkpoint and its export
            try:
                self.take_steps(log)
            except FloatingPointError as error:
                kept = f"The checkpoint of step {self.saved} is kept" if self.saved else "No checkpoint had been saved"
                raise FloatingPointError(f"{error}. {kept}. Try a lower --lr") from None

    def take_steps(self, log: Log | None) -> None:
        step = Step(self.model, self.optimizer, self.slices, self.precision, self.team)
        done, tokens = self.saved, self.batches.size * self.batches.context
        with patient_interrupt() as interrupted, progress_bar(done, self.steps) as bar:
            while done < self.steps:
                # A card works through a few steps while the host queues the next, and is waited for only after them.
                queues = step.device.name == "cuda" and step.device.can_capture
                burst = int(BURST_SECONDS / bar.pace) if bar.pace and queues else 0
                pause = min(self.steps, *(done - done % every + every for every in (VALIDATE_EVERY, self.save_every)))
                numbers = range(done + 1, min(done + 1 + burst, pause) + 1)
                rates = [warmup_cosine(number, self.steps, self.lr) for number in numbers]
                reports = [step.launch(self.batches.at(n), lr) for n, lr in zip(numbers, rates, strict=True)]
                for done, lr, report in zip(numbers, rates, reports, strict=True):
                    metrics = self.complete({"step": done, **step.read(report), "lr": lr})
                    if log:
                        log.write(metrics)
                    bar.advance(metrics["loss"], tokens)

                stopping = any(self.team.gather(interrupted.is_set()))
                if stopping or done == self.steps or done % self.save_every == 0:
                    if log:
                        log.sync()
                    self.save(done)
                if stopping:
                    say(f"Stopped after step {done}, and saved. Repeat the command with --resume to carry on.")
                    raise KeyboardInterrupt

    def complete(self, metrics: dict[str, Any]) -> dict[str, Any]:
        """Check a step's results, and add the validation loss if it is due."""
        step, loss, norm = metrics["step"], metrics["loss"], metrics["grad_norm"]
        if not math.isfinite(loss + norm):
            raise FloatingPointError(f"at step {step} the loss is {loss} and the gradients' norm {norm}")
        if step == self.steps or step % VALIDATE_EVERY == 0:
            size, context = self.batches.size, self.batches.context
            most = FINAL_TOKENS if step == self.steps else GLANCE * size * context
            batches = in_order(self.held_out, -(-size // self.slices), context, most)
            metrics["val_loss"] = mean_loss(self.model, batches, self.precision, self.team)
            if not math.isfinite(metrics["val_loss"]):
                raise FloatingPointError(f"after step {step} the validation loss is {metrics['val_loss']}")
        return metrics | {"seconds": round(time.perf_counter() - self.began, 4)}

    def save(self, step: int) -> None:
        state = checkpoint.collect(self.model, self.optimizer, self.team)
        if step != self.saved:
            self.team.on_first(
                lambda: checkpoint.save(self.folder / STATE, state, step, time.perf_counter() - self.began)
            )
            self.saved = step
        self.team.on_first(lambda: self.export(checkpoint.weights_in(state)))

    def export(self, weights: dict[str, np.ndarray]) -> None:
        from minidl.training import plots  # matplotlib takes a second to import

        config = self.model.config
        saving.save(weights, config, self.folder)
        plots.draw(self.folder, [layer for layer in range(config.layers) if is_sparse(config, layer)])
        gc.collect()  # figures are full of cycles, and a step makes too few objects to start the collector
