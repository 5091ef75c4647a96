"""The training loop: steps, with validation and checkpoints between them."""

import copy
import gc
import math
import time
from collections.abc import Callable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import minidl
from minidl.files import FileInUse
from minidl.layers import Layer
from minidl.layers.routes import routing_layers
from minidl.optim import Optimizer
from minidl.parallel import Alone
from minidl.training import checkpoint, reports
from minidl.training.folder import STATE, Log, is_exported, note_export, unless_in_use
from minidl.training.progress import patient_interrupt, progress_bar, say
from minidl.training.stage import Stage
from minidl.training.step import cut, make_step, scaler_for
from minidl.training.validation import Validation

BURST_SECONDS = 0.1
PLOT_SECONDS = 10  # between drawings of the plots, which take as long as a thousand small steps on a GPU
MOST_SKIPS = 30  # in a row, in float16. By then the scale is too small to be the cause


@dataclass(kw_only=True)
class Run:
    folder: Path
    model: Layer
    optimizer: Optimizer  # each group's rate is its peak
    schedule: Callable[[int, int, float], float]  # the rate, from the step, the number of steps and the peak
    stage: Stage
    steps: int
    slices: int
    precision: np.dtype
    save_every: int
    eval_every: int
    communicator: Alone
    export: Callable[[dict[str, np.ndarray]], None]  # writes the model's own files, given its whole state
    on_step: Callable[[dict[str, Any]], Any] | None = None
    kept: Layer | None = None  # the part of the model that checkpoints hold, if the rest never changes

    def __post_init__(self) -> None:
        self.changing = self.model if self.kept is None else self.kept
        self.scaler, self.skipped = scaler_for(self.precision), 0  # the steps that it has skipped in a row
        self.saved, seconds, _ = self.communicator.on_first(lambda: checkpoint.progress(self.folder / STATE))
        if self.saved:  # the step of the last checkpoint
            checkpoint.load(self.folder / STATE, self.changing, self.optimizer, self.communicator, self.scaler)
        self.began = time.perf_counter() - seconds
        self.peaks = [group["lr"] for group in self.optimizer.param_groups]
        self.has_said_why, self.plotted = False, time.perf_counter()

    def train(self) -> None:
        with closing(Log(self.folder, self.saved)) if self.communicator.rank == 0 else nullcontext() as log:
            if self.saved:
                say(f"Resuming after step {self.saved} of {self.steps}.")
            if self.saved == self.steps:
                if not self.communicator.on_first(lambda: is_exported(self.folder)):
                    self.save(self.saved)
                return
            try:
                self.take_steps(log)
            except FloatingPointError as error:
                kept = f"The checkpoint of step {self.saved} is kept" if self.saved else "No checkpoint had been saved"
                advice = "Try again with a lower --lr, and --resume (resume=True) to keep this folder"
                raise FloatingPointError(f"{error}. {kept}. {advice}") from None
            finally:
                self.set_rates(self.peaks)  # so that the same optimizer can resume the run
                self.optimizer.zero_grad()

    def take_steps(self, log: Log | None) -> None:
        plain = make_step(self.model, self.optimizer, self.stage.loss, self.precision, self.communicator, self.scaler)
        step = minidl.capture(plain, fallback=self.say_why_it_is_slow)
        validation = Validation(self.model, self.stage, self.precision, self.communicator, self.say_why_it_is_slow)
        # A GPU works through a few steps while the host queues the next, and is waited for only after them.
        # But `on_step` must see the model as its own step left it, and a stage with notes waits for the model anyway.
        may_queue = self.model.parameters()[0].device == "cuda" and self.communicator.size == 1 and not self.on_step
        may_queue = may_queue and not self.stage.notes
        done = self.saved
        unlogged: list[tuple[dict[str, Any], int]] = []

        def write_log() -> None:
            while unlogged:
                metrics, count = unlogged.pop(0)
                self.complete(metrics, validation)
                if log:
                    log.write(metrics)
                bar.advance(metrics, count, self.stage.unit)
                if self.on_step:
                    self.call_on_step(self.on_step, metrics)

        with patient_interrupt() as interrupted, progress_bar(done, self.steps) as bar:
            while done < self.steps:
                burst = int(BURST_SECONDS / bar.pace) if bar.pace and may_queue else 0
                pause = min(self.steps, *(done - done % every + every for every in (self.eval_every, self.save_every)))
                queue = [self.launch(step, number) for number in range(done + 1, min(done + 1 + burst, pause) + 1)]
                write_log()  # of the burst before, while the GPU is busy with this one
                for done, lr, count, report in queue:
                    unlogged.append(({"step": done, **reports.read(report, self.communicator), "lr": lr}, count))
                if not burst or done == pause:
                    write_log()

                stopping = any(self.communicator.gather(interrupted.is_set()))
                if stopping or done == self.steps or done % self.save_every == 0:
                    write_log()
                    if log:
                        log.sync()
                    self.save(done, has_more=not stopping and done < self.steps)
                if stopping:
                    say(f"Stopped after step {self.saved}, and saved. Repeat the command with --resume to carry on.")
                    raise KeyboardInterrupt
        if interrupted.is_set():  # during the last save
            raise KeyboardInterrupt

    def launch(self, step: Callable[..., reports.Report], number: int) -> tuple[int, float, int, reports.Report]:
        """Set a step going. Returns its number, its rate, how many tokens it counts, and its report."""
        rates = [self.schedule(number, self.steps, peak) for peak in self.peaks]
        self.set_rates(rates)
        batch = self.stage.batch(number)
        report = step(cut(batch, self.slices, self.stage.count, self.communicator))
        return number, rates[0], self.stage.count(batch), report

    def call_on_step(self, on_step: Callable[[dict[str, Any]], Any], metrics: dict[str, Any]) -> None:
        modes = [(layer, layer.training) for layer in self.model.sublayers()]
        on_step(copy.deepcopy(metrics))
        if not self.model.training or not modes[0][1]:  # it called `eval()` to sample, or the stage has no dropout
            for layer, mode in modes:
                layer.training = mode

    def set_rates(self, rates: list[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group["lr"] = rate

    def say_why_it_is_slow(self, reason: str) -> None:
        if not self.has_said_why:
            say(f"This model cannot be captured, so it runs plainly, which is slower: {reason}")
        self.has_said_why = True

    def complete(self, metrics: dict[str, Any], validation: Validation) -> None:
        """Check a step's results, and add the validation loss if it is due."""
        step, loss, norm = metrics["step"], metrics["loss"], metrics["grad_norm"]
        self.skipped = 0 if math.isfinite(norm) else self.skipped + 1
        if self.scaler.enabled and math.isfinite(loss) and 0 < self.skipped <= MOST_SKIPS:
            del metrics["grad_norm"]
            metrics["skipped"] = True  # a gradient overflowed, and the scale has been halved
        elif not math.isfinite(loss + norm):
            raise FloatingPointError(f"at step {step} the loss is {loss} and the gradients' norm {norm}")
        if self.stage.notes:
            metrics |= self.stage.notes(step)
        if step == self.steps or step % self.eval_every == 0:
            for name, mean in validation.means(is_last=step == self.steps).items():
                if not math.isfinite(mean):
                    raise FloatingPointError(f"after step {step} the validation {name} is {mean}")
                metrics[f"val_{name}"] = mean
        metrics["seconds"] = round(time.perf_counter() - self.began, 4)

    def save(self, step: int, has_more: bool = False) -> None:
        state = checkpoint.collect(self.changing, self.optimizer, self.communicator, self.scaler)
        if step != self.saved:
            self.saved = self.communicator.on_first(lambda: self.write_checkpoint(state, step))
        self.communicator.on_first(lambda: self.write_model_and_plots(state["weight"], step, has_more))

    def write_checkpoint(self, state: dict[str, Any], step: int) -> int:
        """Returns the step of the checkpoint that the folder now holds."""
        checkpoint.check_finite(state, self.changing, step)
        note_export(self.folder, is_done=False)
        reached = checkpoint.Progress(step, time.perf_counter() - self.began, step == self.steps)
        with unless_in_use():
            checkpoint.save(self.folder / STATE, state, reached)
            return step
        return self.saved

    def write_model_and_plots(self, weights: dict[str, np.ndarray], step: int, has_more: bool) -> None:
        try:
            self.export(weights)
        except FileInUse as error:
            if step == self.steps:
                raise FileInUse(f"{error}. All the steps are done: close it, and add --resume to write it") from None
            say(f"{error}. It is left as it was.")
            return
        if not has_more or time.perf_counter() > self.plotted + PLOT_SECONDS:
            self.draw_plots()
            if has_more:
                gc.collect()  # figures are full of cycles, and a step makes too few objects to start the collector
        note_export(self.folder, is_done=True)

    def draw_plots(self) -> None:
        from minidl.training import plots  # matplotlib takes a second to import

        plots.draw(self.folder, list(routing_layers(self.model)))
        self.plotted = time.perf_counter()
