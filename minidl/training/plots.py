"""The pictures in a run's folder."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure  # and not pyplot, which would want a screen
from matplotlib.ticker import MaxNLocator, PercentFormatter

from minidl.files import replacing
from minidl.kernels.sizes import ceil_div
from minidl.training.folder import Curves, read_curves, read_metrics, unless_in_use

BLUE, ORANGE = "#0072B2", "#D55E00"  # colour-blind readers can tell these apart
MOST_POINTS = 250  # across a picture of the experts' load


def grid_figure(rows: int, columns: int, panel: tuple[float, float], margins: tuple[float, ...], gap: float) -> Figure:
    """Sizes are in inches, and `margins` are left, right, bottom and top. Automatic layout is slow."""
    left, right, bottom, top = margins
    width = left + columns * (panel[0] + gap) - gap + right
    height = bottom + rows * (panel[1] + gap) - gap + top
    figure = Figure((width, height))
    edges = left / width, bottom / height, 1 - right / width, 1 - top / height
    figure.subplots_adjust(*edges, wspace=gap / panel[0], hspace=gap / panel[1])
    return figure


def draw_curve(axes: Any, training: dict[int, float], validation: dict[int, float]) -> None:
    """Each is a value by step."""
    style = "-" if len(training) > 1 else "."
    axes.plot(list(training), list(training.values()), style, color=BLUE, linewidth=0.8, label="training batch")
    if validation:
        label = f"validation (last {validation[max(validation)]:.3f})"
        axes.plot(list(validation), list(validation.values()), "o-", color=ORANGE, markersize=4, label=label)
    axes.set(xlabel="step")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.grid(alpha=0.3)
    axes.legend()


def curves_figure(curves: Curves, labels: dict[str, str]) -> Figure:
    """A panel for each of the metrics that `labels` names."""
    figure = grid_figure(1, len(labels), (5.7, 3.1), margins=(1.0, 0.3, 0.55, 0.35), gap=1.0)
    for axes, (name, label) in zip(figure.subplots(1, len(labels), squeeze=False)[0], labels.items(), strict=True):
        draw_curve(axes, curves[name], curves[f"val_{name}"])
        axes.set(ylabel=label, title=name.capitalize())
    return figure


def loss_labels(curves: Curves) -> dict[str, str]:
    if curves["margin"]:
        return {"loss": "DPO loss", "accuracy": "share of pairs with a positive margin"}
    return {"loss": "GRPO loss" if curves["reward"] else "cross-entropy (nats per token)"}


def save(figure: Figure, path: Path) -> None:
    with replacing(path) as draft:
        figure.savefig(draft, format="png", dpi=120)


def experts_figure(steps: list[int], loads: dict[str, np.ndarray]) -> Figure:
    """A layer's loads are (steps, experts). Each expert is a band, as thick as its share of its layer's routes."""
    firsts = np.arange(0, len(steps), ceil_div(len(steps), MOST_POINTS))
    experts, columns = max(load.shape[1] for load in loads.values()), min(len(loads), 2 if len(loads) <= 4 else 3)
    rows = ceil_div(len(loads), columns)
    # Dark and light take turns, so that neighbouring bands differ in more than hue.
    shades = [(e // 2 + e % 2 * ceil_div(experts, 2)) / max(experts - 1, 1) for e in range(experts)]
    has_legend = experts <= 16
    panel = 3.4, 1.75 if rows > 1 else 3.2  # the legend needs the height
    figure = grid_figure(rows, columns, panel, margins=(0.9, 1.05 if has_legend else 0.3, 0.6, 0.75), gap=0.7)
    bands: list[Any] = []
    for position, (title, load) in enumerate(loads.items()):
        shares = np.add.reduceat(load, firsts)
        shares = shares / np.maximum(shares.sum(axis=1, keepdims=True), 1)
        axes = figure.add_subplot(rows, columns, position + 1)
        drawn = axes.stackplot(np.take(steps, firsts), shares.T, colors=colormaps["viridis"](shades), linewidth=0)
        bands = max(bands, drawn, key=len)
        axes.set(ylim=(0, 1), xmargin=0)
        axes.set_title(title, parse_math=False)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    if has_legend:
        figure.legend(bands[::-1], list(map(str, reversed(range(experts)))), title="expert", loc="center right")
    figure.suptitle("Expert load: bands of equal thickness mean even routing", y=1 - 0.1 / figure.get_figheight())
    figure.supxlabel("step", fontsize="medium")
    figure.supylabel("share of the layer's routes", fontsize="medium", x=0.15 / figure.get_figwidth())
    return figure


def title_of(name: str) -> str:
    return re.sub(r"^blocks\.(\d+)\.mlp$", r"layer \1", name)


def draw(folder: Path, names: list[str]) -> None:
    """`names` are those of the layers that route."""
    curves = read_curves(folder)
    figures = {"loss.png": curves_figure(curves, loss_labels(curves))}
    if curves["reward"]:
        figures["rewards.png"] = curves_figure(curves, {"reward": "mean reward", "length": "tokens in an answer"})
    steps = list(curves["loss"])
    routed = [[np.array(load, np.float32) for load in line.get("load", ())] for line in read_metrics(folder)]
    if steps and routed[-1]:
        sizes = list(map(len, routed[-1]))
        kept = [i for i, loads in enumerate(routed) if list(map(len, loads)) == sizes]  # a model may skip its layers
        titles = map(title_of, names) if len(names) == len(sizes) else [f"router {i}" for i in range(len(sizes))]
        loads = {title: np.array([routed[i][layer] for i in kept]) for layer, title in enumerate(titles)}
        figures["experts.png"] = experts_figure([steps[i] for i in kept], loads)
    for name, figure in figures.items():
        with unless_in_use():
            save(figure, folder / name)
