"""Reading a model. Only JSON and safetensors are opened: never a pickle, and never code."""

import re
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from minidl.files import open_tensors, read_array, read_json
from minidl.layers.initial import Values, fill
from minidl.layers.state import tensors_in
from minidl.models import config_file, quantized
from minidl.models.adapters import load_adapter
from minidl.models.config import Config
from minidl.models.families import FAMILIES
from minidl.models.hub import Source, locate, needed
from minidl.models.layouts import Layout, as_stored, layouts
from minidl.models.transformer import Transformer
from minidl.runtime.array import Shape
from minidl.runtime.device import get_device
from minidl.runtime.dtypes import BFLOAT16, FLOAT32, FLOATS, WIDE, as_dtype

INDEX = "model.safetensors.index.json"
HEAD = "lm_head.weight"


class Stored(NamedTuple):
    path: Path
    name: str  # in that file
    shape: Shape
    dtype: str


def read_config(source: Source) -> tuple[Config, str]:
    """The model's Config, and its model type."""
    folder = locate(source, ["config.json", "generation_config.json"])
    hint = (
        ". It is the run of a model of your own: name its file with --model FILE.py or, in Python, build it and call "
        "model.load_state_dict(minidl.load(path of model.safetensors))"
    )
    is_a_run = (folder / "run.json").exists() and (folder / "model.safetensors").exists()
    path = needed(folder, "config.json", hint if is_a_run else "")
    saved = read_json(path)
    generating = read_json(path) if (path := folder / "generation_config.json").exists() else {}
    try:
        config = config_file.from_json(saved)
        if generating.get("eos_token_id") is not None:  # a chat model lists the end of its turn only here
            config = replace(config, end_tokens=generating["eos_token_id"])
    except (ValueError, TypeError) as error:
        raise ValueError(f"cannot use {folder / 'config.json'}: {error}") from None
    return config, saved["model_type"]


def catalogue(folder: Path) -> dict[str, Stored]:
    """Every tensor in the files, from their headers alone."""
    shards = ["model.safetensors"]
    if not (folder / shards[0]).exists() and (folder / INDEX).exists():
        places = read_json(folder / INDEX).get("weight_map")
        if not isinstance(places, dict) or not all(isinstance(s, str) and Path(s).name == s for s in places.values()):
            raise ValueError(f"{folder / INDEX} needs a weight_map, from each tensor to a file in the same folder")
        shards = sorted(set(places.values()))
    found = {}
    for shard in shards:
        hint = ". Weights must be safetensors: minidl does not open pickles, which can run code"
        path = needed(folder, shard, hint * (shard == "model.safetensors"))
        with open_tensors(path) as file:
            for name in list(file.keys()):
                header = file.get_slice(name)
                found[name] = Stored(path, name, tuple(header.get_shape()), header.get_dtype())
    return found


def with_usual_names(found: dict[str, Stored], model_type: str) -> dict[str, Stored]:
    """A model that was saved without its output head has no `model.` before its tensors' names."""
    prefix = FAMILIES[model_type].blocks.partition(".")[0] + "."
    if any(name.startswith(prefix) for name in found):
        return found
    return {name if name == HEAD else prefix + name: stored for name, stored in found.items()}


def settle_tying(config: Config, model_type: str, found: dict[str, Stored]) -> Config:
    """A tied weight may be stored under either name, or under both. This leaves it in `found` as the embedding."""
    if not config.tie_embeddings or HEAD not in found:
        return config
    (embedding,) = layouts(model_type, config, "embedding.weight", (config.vocabulary, config.width))[0]
    if embedding not in found or np.array_equal(read(found, HEAD), read(found, embedding)):
        found.setdefault(embedding, found.pop(HEAD))
        return config
    warnings.warn(f"config.json ties {HEAD} to {embedding}, but they differ, so both are kept", stacklevel=4)
    return replace(config, tie_embeddings=False)


def match(model: Transformer, model_type: str, found: dict[str, Stored], folder: Path) -> dict[str, Layout]:
    """Find every parameter in the files, and see that nothing is left over, before any memory is spent."""
    unused = FAMILIES[model_type].unused if model_type in FAMILIES else ""
    chosen, left = {}, {name for name in found if not re.fullmatch(unused, name) and all(found[name].shape)}
    for name, parameter in tensors_in(model).items():
        options = layouts(model_type, model.config, name, parameter.shape)
        chosen[name] = next((layout for layout in options if layout.keys() & found.keys()), options[0])
        for stored_name, part in chosen[name].items():
            if stored_name not in found:
                raise ValueError(f"the weights in {folder} lack {stored_name}, which config.json calls for")
            path, _, shape, dtype = found[stored_name]
            if shape != (wanted := as_stored(model_type, name, np.broadcast_to(0, parameter.shape))[part].shape):
                raise ValueError(f"{stored_name} in {path} has shape {shape}, but config.json calls for {wanted}")
            if dtype not in ("F32", "F16", "BF16", "F64"):
                raise ValueError(
                    f"{stored_name} in {path} is {dtype}, and minidl reads no quantized weights but its own"
                )
        left -= chosen[name].keys()
    if left:
        raise ValueError(f"the weights in {folder} hold {min(left)}, which config.json has no place for")
    return chosen


def read(found: dict[str, Stored], name: str) -> np.ndarray:
    return read_array(found[name].path, found[name].name)


def open_model(source: Source, dtype: Any) -> tuple[Transformer, Values, Any]:
    """The model with blank parameters, a function that reads each one's values, and the dtype of its matrices."""
    if dtype != "auto" and not quantized.is_quantized(dtype) and not is_float(dtype):
        raise TypeError(f"load: dtype must be {', '.join(map(str, FLOATS))}, int8, int4 or auto, got {dtype!r}")
    config, model_type = read_config(source)  # first, so that a model that we cannot run is never downloaded
    folder = locate(source, ["model.safetensors", "model-*.safetensors", INDEX])
    found = catalogue(folder)
    if stored := quantized.stored_dtype(folder):
        model = quantized.blank_model(config, stored)
        read_values = quantized.reading(model, folder, found)
        if str(dtype) in ("auto", stored):
            return model, read_values, stored
        if quantized.is_quantized(dtype):
            advice = "That loses more, and can undo a fine-tuning. Keep it as it is, or start from the original model"
            warnings.warn(f"{source} is {stored} already, and is rounded again to {dtype}. {advice}", stacklevel=3)
    else:
        config, read_values, dtype = float_reader(config, model_type, found, folder, dtype)

    if quantized.is_quantized(dtype):
        model = quantized.blank_model(config, dtype)
        return model, quantized.rounding(model, read_values), dtype
    dtype = as_dtype(dtype)

    def values(name: str, shape: Shape) -> np.ndarray:
        """Vectors are too small to be worth rounding."""
        return read_values(name, shape).astype(dtype if len(shape) > 1 else WIDE[dtype], copy=False)

    return quantized.blank_model(config, None), values, dtype


def float_reader(
    config: Config, model_type: str, found: dict[str, Stored], folder: Path, dtype: Any
) -> tuple[Config, Values, Any]:
    """For files of floats: the Config that they fit, what reads a parameter, and `dtype` without "auto"."""
    if model_type in FAMILIES:
        found = with_usual_names(found, model_type)
        config = settle_tying(config, model_type, found)
    chosen = match(quantized.blank_model(config, None), model_type, found, folder)
    used = [found[stored_name] for layout in chosen.values() for stored_name in layout]
    exact = BFLOAT16 if all(x.dtype == "BF16" for x in used if len(x.shape) > 1) else FLOAT32
    dtype = exact if dtype == "auto" else dtype
    matrices = exact if quantized.is_quantized(dtype) else as_dtype(dtype)

    def read_values(name: str, shape: Shape) -> np.ndarray:
        whole = np.empty(shape, matrices if len(shape) > 1 else WIDE[matrices])
        for stored_name, part in chosen[name].items():
            as_stored(model_type, name, whole)[part] = read(found, stored_name)
        return whole

    return config, read_values, dtype


def is_float(dtype: Any) -> bool:
    with suppress(TypeError):
        return as_dtype(dtype) in FLOATS
    return False


def load(source: Source, *, device: str = "cpu", dtype: Any = "float32", adapter: Source | None = None) -> Transformer:
    """The model in a folder, or with this id on the Hugging Face Hub.

    With `dtype="bfloat16"` each weight takes two bytes, which halves the memory that a token has to read. `"int8"` and
    `"int4"` quantize each matrix as it is read. `"auto"` is bfloat16, int8 or int4 if the files are, and otherwise
    float32. A model with dropout comes in `eval()` mode.
    `adapter` is the folder or id of LoRA adapters in PEFT's form. They are added, unmerged, and the rest is frozen.
    """
    place = get_device(device)
    model, values, dtype = open_model(source, dtype)
    place.check_room(quantized.bytes_of(model, dtype), f"{source} in {dtype}")
    fill(model, values, place)
    if adapter is not None:
        load_adapter(model, adapter, source)
    return model.eval() if model.config.dropout else model
