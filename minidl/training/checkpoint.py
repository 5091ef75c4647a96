"""The state to resume from. The weights and the optimizer share one file, so that they are always of the same step."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from minidl.files import open_tensors, write_tensors
from minidl.layers import Layer
from minidl.optim import AdamW
from minidl.parallel import Alone
from minidl.tensor import Tensor

FORMAT = "1"


def tensors_of(model: Layer, optimizer: AdamW) -> Iterator[tuple[str, str, Tensor]]:
    for name, parameter in model.named_parameters():
        yield "weight", name, parameter
        yield from ((kind, name, optimizer._buffer(parameter, kind)) for kind in ("mean", "square"))


def collect(model: Layer, optimizer: AdamW, team: Alone) -> dict[str, np.ndarray]:
    """The whole state, on the first rank. However the model was split, the checkpoint is the same."""
    return {f"{kind}/{name}": team.whole(name, tensor) for kind, name, tensor in tensors_of(model, optimizer)}


def weights_in(state: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {key.removeprefix("weight/"): values for key, values in state.items() if key.startswith("weight/")}


def save(path: Path, state: dict[str, np.ndarray], step: int, seconds: float) -> None:
    for name, values in state.items():
        if not np.isfinite(values).all():
            raise FloatingPointError(f"{name} is not finite after step {step}")
    write_tensors(path, state, {"minidl_format": FORMAT, "step": str(step), "seconds": repr(seconds)})


def progress(path: Path) -> tuple[int, float]:
    """How many steps and seconds the run had taken: none, if it has no checkpoint."""
    if not path.exists():
        return 0, 0.0
    with open_tensors(path) as file:
        notes = file.metadata() or {}
    if (version := notes.get("minidl_format")) != FORMAT:
        raise ValueError(f"{path} is in format {version}, and this release of minidl reads format {FORMAT}")
    return int(notes["step"]), float(notes["seconds"])


def load(path: Path, model: Layer, optimizer: AdamW, team: Alone) -> None:
    for kind, name, tensor in tensors_of(model, optimizer):
        with open_tensors(path) as file:  # each time, since what has been read stays in memory until it is closed
            values = team.part(name, file.get_tensor(f"{kind}/{name}"))
        if values.shape != tensor.shape:
            raise ValueError(f"{name} in {path} has shape {values.shape}, but the model's is {tensor.shape}")
        tensor.array.write(values)
    step, _ = progress(path)
    for state in optimizer.state.values():
        state["step"] = step
