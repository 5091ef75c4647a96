"""The training loop: steps, with validation and checkpoints between them."""

import math
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from minidl.models import Transformer
from minidl.models.config import is_sparse
from minidl.optim import warmup_cosine
from minidl.training import checkpoint
from minidl.training.batches import Batches, in_order
from minidl.training.folder import STATE, Log
from minidl.training.progress import patient_interrupt, progress_bar, say
from minidl.training.step import Step, make_optimizer, mean_loss

VALIDATE_EVERY = 100  # steps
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

    def __post_init__(self) -> None:
        self.optimizer = make_optimizer(self.model)
        self.saved, seconds = 0, 0.0  # as of the last checkpoint
        if (self.folder / STATE).exists():
            self.saved, seconds = checkpoint.load(self.folder / STATE, self.model, self.optimizer)
        self.began = time.perf_counter() - seconds

    def train(self) -> None:
        with closing(Log(self.folder, self.saved)) as log:
            if self.saved:
                say(f"Resuming after step {self.saved} of {self.steps}.")
            if self.saved == self.steps:
                return self.export()  # it may have been stopped between the last checkpoint and this
            try:
                self.take_steps(log)
            except FloatingPointError as error:
                kept = f"The checkpoint of step {self.saved} is kept" if self.saved else "No checkpoint had been saved"
                raise FloatingPointError(f"{error}. {kept}. Try a lower --lr") from None

    def take_steps(self, log: Log) -> None:
        step, first = Step(self.model, self.optimizer, self.slices, self.precision), self.saved + 1
        tokens = self.batches.size * self.batches.context
        with patient_interrupt() as interrupted, progress_bar(self.saved, self.steps) as bar:
            for number in range(first, self.steps + 1):
                lr = warmup_cosine(number, self.steps, self.lr)
                metrics = {"step": number, **step(self.batches.at(number), lr), "lr": lr}
                if not math.isfinite(metrics["loss"] + metrics["grad_norm"]):
                    raise FloatingPointError(
                        f"at step {number} the loss is {metrics['loss']} and the gradients' norm {metrics['grad_norm']}"
                    )
                if number == first:
                    bar.unpause()  # compiling says nothing about the time that is left
                if number == self.steps or number % VALIDATE_EVERY == 0:
                    metrics["val_loss"] = self.validate(FINAL_TOKENS if number == self.steps else GLANCE * tokens)
                log.write(metrics | {"seconds": round(time.perf_counter() - self.began, 4)})
                rate = (bar.format_dict["rate"] or 0) * tokens
                bar.set_postfix_str(f"loss {metrics['loss']:.3f}" + f", {rate:,.0f} tokens/s" * (rate > 0), False)
                bar.update()

                stopping = interrupted.is_set()
                if stopping or number == self.steps or number % self.save_every == 0:
                    log.sync()
                    self.save(number)
                if stopping:
                    say(f"Stopped after step {number}, and saved. Repeat the command with --resume to carry on.")
                    raise KeyboardInterrupt

    def validate(self, most: int) -> float:
        rows = -(-self.batches.size // self.slices)
        loss = mean_loss(self.model, in_order(self.held_out, rows, self.batches.context, most), self.precision)
        if not math.isfinite(loss):
            raise FloatingPointError(f"the validation loss is {loss}")
        return loss

    def save(self, step: int) -> None:
        checkpoint.save(self.folder / STATE, self.model, self.optimizer, step, time.perf_counter() - self.began)
        self.saved = step
        self.export()

    def export(self) -> None:
        from minidl.training import plots  # matplotlib takes a second to import

        config = self.model.config
        self.model.save(self.folder)
        plots.draw(self.folder, [layer for layer in range(config.layers) if is_sparse(config, layer)])
