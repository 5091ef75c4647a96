"""The pictures in a run's folder."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure  # and not pyplot, which would want a screen
from matplotlib.ticker import MaxNLocator, PercentFormatter

from minidl.files import replacing
from minidl.training.folder import read_metrics

BLUE, ORANGE = "#0072B2", "#D55E00"  # colour-blind readers can tell these apart
MOST_POINTS = 250  # across a picture of the experts' load


def loss_figure(steps: list[int], losses: list[float], validation: dict[int, float]) -> Figure:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(steps, losses, color=BLUE, linewidth=0.8, label="training batch")
    if validation:
        label = f"validation (last {validation[max(validation)]:.3f})"
        axes.plot(list(validation), list(validation.values()), "o-", color=ORANGE, markersize=4, label=label)
    axes.set(xlabel="step", ylabel="cross-entropy (nats per token)", title="Loss")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def experts_figure(steps: list[int], loads: np.ndarray, layers: list[int]) -> Figure:
    """loads is (steps, layers, experts). Each expert is a band, as thick as its share of its layer's routes."""
    firsts = np.arange(0, len(steps), -(-len(steps) // MOST_POINTS))
    shares = np.add.reduceat(loads, firsts)
    shares = shares / shares.sum(axis=2, keepdims=True)
    experts, columns = loads.shape[2], min(len(layers), 2 if len(layers) <= 4 else 3)
    rows = -(-len(layers) // columns)
    # Dark and light take turns, so that neighbouring bands differ in more than hue.
    colours = colormaps["viridis"]([(e // 2 + e % 2 * -(-experts // 2)) / max(experts - 1, 1) for e in range(experts)])
    figure = Figure((4 * columns + 1.2, 2.3 * rows + 0.9), layout="constrained")
    for position, layer in enumerate(layers):
        axes = figure.add_subplot(rows, columns, position + 1)
        bands = axes.stackplot(np.take(steps, firsts), shares[:, position].T, colors=colours, linewidth=0)
        axes.set(title=f"layer {layer}", ylim=(0, 1), xmargin=0)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    if experts <= 16:
        figure.legend(bands[::-1], list(map(str, reversed(range(experts)))), title="expert", loc="outside right center")
    figure.suptitle("Expert load: bands of equal thickness mean even routing")
    figure.supxlabel("step", fontsize="medium")
    figure.supylabel("share of the layer's routes", fontsize="medium")
    return figure


def draw(folder: Path, sparse_layers: list[int]) -> None:
    steps, losses, loads = [], [], []
    validation: dict[int, Any] = {}
    for line in read_metrics(folder):
        steps.append(line["step"])
        losses.append(line["loss"])
        loads.append(np.array(line.get("load", ()), np.float32))
        if "val_loss" in line:
            validation[line["step"]] = line["val_loss"]
    figures = {"loss.png": loss_figure(steps, losses, validation)}
    if sparse_layers and steps:
        figures["experts.png"] = experts_figure(steps, np.array(loads), sparse_layers)
    for name, figure in figures.items():
        with replacing(folder / name) as draft:
            figure.savefig(draft, format="png", dpi=120)
