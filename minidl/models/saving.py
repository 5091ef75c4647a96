"""Writing a model as its family's files."""

import os
from pathlib import Path

from minidl.files import write_json, write_tensors
from minidl.layers import Layer
from minidl.models import config_file
from minidl.models.config import Config
from minidl.models.layouts import layouts


def save(model: Layer, config: Config, folder: str | os.PathLike[str]) -> None:
    settings, dtype = config_file.to_json(config), model.parameters()[0].dtype
    tensors = {}
    for name, parameter in model.named_parameters():
        values = parameter.numpy().astype(dtype, copy=False)
        for stored_name, part in layouts(settings["model_type"], config, name, values.shape)[0].items():
            tensors[stored_name] = values[part]
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})  # "pt" is the layout: (outputs, inputs)
    write_json(folder / "config.json", settings | {"dtype": str(dtype)})
    tokens = {"bos_token_id": config.start_token, "eos_token_id": list(config.end_tokens) or None}
    write_json(folder / "generation_config.json", tokens)
