"""Writing a model as its family's files."""

import os
from pathlib import Path

import numpy as np

from minidl.array import FLOATS
from minidl.files import write_json, write_tensors
from minidl.models import config_file
from minidl.models.config import Config
from minidl.models.layouts import layouts


def save(weights: dict[str, np.ndarray], config: Config, folder: str | os.PathLike[str]) -> None:
    settings = config_file.to_json(config)
    dtype = max((values.dtype for values in weights.values() if values.ndim > 1), key=FLOATS.index)  # the widest
    tensors = {}
    for name, values in weights.items():
        for stored_name, part in layouts(settings["model_type"], config, name, values.shape)[0].items():
            tensors[stored_name] = values[part].astype(dtype, copy=False)
    folder = Path(folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})  # "pt" is the layout: (outputs, inputs)
    write_json(folder / "config.json", settings | {"dtype": str(dtype)})
    tokens = {"bos_token_id": config.start_token, "eos_token_id": list(config.end_tokens) or None}
    write_json(folder / "generation_config.json", tokens)
