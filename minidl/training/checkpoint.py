"""The state to resume from. The weights and the optimizer share one file, so that they are always of the same step."""

from pathlib import Path

import numpy as np

from minidl.files import open_tensors, write_tensors
from minidl.layers import Layer
from minidl.optim import AdamW
from minidl.tensor import Tensor

FORMAT = "1"


def tensors_of(model: Layer, optimizer: AdamW) -> dict[str, Tensor]:
    named: dict[str, Tensor] = {}
    for name, parameter in model.named_parameters():
        named[f"weight/{name}"] = parameter
        named |= {f"{kind}/{name}": optimizer._buffer(parameter, kind) for kind in ("mean", "square")}
    return named


def save(path: Path, model: Layer, optimizer: AdamW, step: int, seconds: float) -> None:
    arrays = {name: tensor.numpy() for name, tensor in tensors_of(model, optimizer).items()}
    for name, values in arrays.items():
        if not np.isfinite(values).all():
            raise FloatingPointError(f"{name} is not finite after step {step}")
    write_tensors(path, arrays, {"minidl_format": FORMAT, "step": str(step), "seconds": repr(seconds)})


def load(path: Path, model: Layer, optimizer: AdamW) -> tuple[int, float]:
    """Fill the model and the optimizer, and return how many steps and seconds the run had taken."""
    with open_tensors(path) as file:
        notes = file.metadata() or {}
        if (version := notes.get("minidl_format")) != FORMAT:
            raise ValueError(f"{path} is in format {version}, and this release of minidl reads format {FORMAT}")
        for name, tensor in tensors_of(model, optimizer).items():
            values = file.get_tensor(name)
            if values.shape != tensor.shape:
                raise ValueError(f"{name} in {path} has shape {values.shape}, but the model's is {tensor.shape}")
            tensor.array.write(values)
    for state in optimizer.state.values():
        state["step"] = int(notes["step"])
    return int(notes["step"]), float(notes["seconds"])
