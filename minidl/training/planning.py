"""What is settled before the first step: where it runs, whether it fits, and whether it is the run that was saved."""

from dataclasses import asdict
from typing import Any

import numpy as np

from minidl.array import BFLOAT16, FLOAT32
from minidl.device import Device
from minidl.dispatch import get_device
from minidl.models import Config
from minidl.models.config import is_sparse, mlp_width
from minidl.training.progress import say


def find_device(name: str) -> Device:
    if name != "auto":
        return get_device(name)
    try:
        return get_device("cuda")
    except RuntimeError:
        return get_device("cpu")


def choose_device(name: str) -> Device:
    """The same, and `auto` says what it chose."""
    device = find_device(name)
    if name == "auto" and device.name == "cpu":
        say("Using the CPU. If this machine has an NVIDIA card, --device cuda says what it needs.")
    elif name == "auto":
        say(f"Using cuda: {getattr(device, 'model', 'a card')}.")
    return device


def choose_precision(name: str, device: Device) -> np.dtype:
    if name not in ("auto", "float32", "bfloat16"):
        raise ValueError(f"train: dtype must be auto, float32 or bfloat16, got {name!r}")
    is_faster = device.name == "cuda" and device.has_tensor_cores
    return BFLOAT16 if name == "bfloat16" or (name == "auto" and is_faster) else FLOAT32


def check_room(config: Config, parameters: int, rows: int, precision: np.dtype, device: Device) -> None:
    """A parameter takes 16 bytes: itself, its gradient and AdamW's two means. The rest is what backward needs."""
    numbers = 2 * config.vocabulary  # for each token: the logits and their gradient
    for layer in range(config.layers):
        numbers += 4 * config.width + (2 * config.heads + 2 * config.kv_heads) * config.head_size
        numbers += (
            config.k * (2 * config.width + 3 * config.hidden) if is_sparse(config, layer) else 3 * mlp_width(config)
        )
    tokens = rows * config.context
    state, activations = 16 * parameters, tokens * numbers * precision.itemsize
    device.check_room(
        state + activations,
        f"training {parameters:,} parameters ({state / 1e9:,.1f} GB) on {tokens:,} tokens at a time "
        f"({activations / 1e9:,.1f} GB, which --accumulate divides)",
    )


def describe(config: Config, text: dict[str, Any], **options: Any) -> dict[str, Any]:
    """What run.json holds."""
    model = {key: list(value) if isinstance(value, tuple) else value for key, value in asdict(config).items()}
    return {"text": text, "model": model, **options}


def check_resumable(saved: dict[str, Any], asked: dict[str, Any], done: int) -> None:
    """The schedule may change. Whatever would make it another experiment may not."""
    differences = [
        f"{key} was {saved['model'].get(key, getattr(Config, key))} and is now {value}"
        for key, value in asked["model"].items()
        if saved["model"].get(key, getattr(Config, key)) != value
    ]
    differences += [
        f"--{key.replace('_', '-')} was {saved[key]} and is now {asked[key]}"
        for key in ("from", "batch_size", "seed")
        if saved[key] != asked[key]
    ]
    if saved["text"]["sha256"] != asked["text"]["sha256"]:
        then, now = (f"{text['name']} ({text['bytes']:,} bytes)" for text in (saved["text"], asked["text"]))
        differences.insert(0, f"the text differs: it was {then} and is now {now}")
    if asked["steps"] < saved["steps"] and asked["steps"] <= done:
        differences.append(f"{done} steps are done, so --steps cannot be lowered to {asked['steps']}")
    if differences:
        raise ValueError(f"cannot resume, because {'; '.join(differences)}")
    if asked["steps"] != saved["steps"]:
        say(
            f"The run changes from {saved['steps']} to {asked['steps']} steps. The learning rate now follows that "
            f"run's schedule, so it may jump {'up' if asked['steps'] > saved['steps'] else 'down'} before it decays."
        )
    if asked["lr"] != saved["lr"]:
        say(f"The schedule's peak learning rate changes from {saved['lr']:g} to {asked['lr']:g}.")
