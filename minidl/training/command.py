"""`minidl train`, as a function: from its options to a run."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from minidl import models, random
from minidl.device import turn
from minidl.layers.initial import Values, blank_parameters
from minidl.models import Config, Tokenizer, Transformer
from minidl.models.config import changed
from minidl.models.loading import open_model, read_config
from minidl.models.tokenizer import byte_tokenizer, learn_tokenizer
from minidl.models.transformer import first_values
from minidl.ops import checks
from minidl.parallel import join
from minidl.training import checkpoint, planning
from minidl.training.batches import Batches, tokenize
from minidl.training.folder import STATE, claim, read_settings, write_settings
from minidl.training.loop import Run
from minidl.training.progress import say
from minidl.training.text import language_reference, on_disk, passages, read_files, split, standard_library

Place = str | os.PathLike[str]

RECIPES = {"tiny": (16, 3e-3), "small": (32, 1e-3), "base": (16, 6e-4)}  # the batch size and the peak learning rate
FINE_TUNING, FINE_TUNING_CONTEXT = (8, 1e-4), 256
TUNABLE = ("context", "balance_weight", "z_weight")  # the settings that fine-tuning may change
BYTES = 256  # a vocabulary of this size is just the bytes
BPE_SAMPLE = 100_000_000  # bytes of the text, at most, to learn tokens from


def train(
    text: Place | Iterable[Place] = (),
    *,
    preset: str | None = None,
    settings: Mapping[str, Any] | None = None,
    from_model: Place | None = None,
    steps: int = 750,
    batch_size: int | None = None,
    context: int | None = None,
    accumulate: int = 1,
    lr: float | None = None,
    seed: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    encoding: str = "utf-8",
    out: Place | None = None,
    save_every: int = 250,
    resume: bool = False,
    parallel: str | None = None,
) -> Path:
    """Train a language model on text files and folders, and return the run's folder, which `models.load` opens.

    The options are those of `minidl train`: `settings` is its --set, as a dict of Config's fields, and `from_model`
    its --from. See docs/training.md.
    """
    with join(parallel) as team, ExitStack() as cleanup:
        config = choose_config(preset, dict(settings or {}), context, from_model)
        usual_size, usual_lr = FINE_TUNING if from_model else RECIPES[preset or "tiny"]
        batch_size = usual_size if batch_size is None else batch_size
        lr, seed = checks.positive("train", "lr", usual_lr if lr is None else lr), random.checked_seed(seed)
        checks.counts("train", steps=steps, batch_size=batch_size, accumulate=accumulate, save_every=save_every)
        if accumulate > batch_size:
            raise ValueError(f"train: a batch of {batch_size} cannot be cut into --accumulate {accumulate} slices")
        team.check(config, batch_size, accumulate)
        place = planning.choose_device(device)
        precision = planning.choose_precision(dtype, place)

        model, values = blank_model(config, from_model)
        parameters, sharing = sum(p.size for p in model.parameters()), team.neighbours if place.name != "cuda" else 1
        rows = -(-batch_size // accumulate) * sharing // team.size
        planning.check_room(config, team.share_out(model) * sharing, rows, precision, place)

        name, corpus = gather(text, encoding, lots=config.vocabulary > BYTES and not from_model)
        about_text = {"name": name, "bytes": len(corpus), "sha256": hashlib.sha256(corpus.data).hexdigest()}
        if len(set(team.gather(about_text["sha256"]))) > 1:
            raise ValueError(f"{name} is not the same text on every rank")
        options = {"from": from_model and Path(from_model).as_posix(), "batch_size": int(batch_size), "seed": seed}
        asked = planning.describe(config, about_text, **options, steps=int(steps), lr=lr)

        def open_folder() -> tuple[Path, Tokenizer]:
            folder = cleanup.enter_context(claim(None if out is None else Path(out).expanduser(), resume))
            if saved := read_settings(folder):
                planning.check_resumable(saved, asked, checkpoint.progress(folder / STATE)[0])
            return folder, choose_tokenizer(corpus, config, folder if (folder / STATE).exists() else from_model)

        folder, tokenizer = team.on_first(open_folder)
        tokens, held_out = (tokenize(part, tokenizer) for part in split(corpus))
        check_length(name, tokens, held_out, config.context)
        with turn:  # or another thread might draw some of our numbers
            random.seed(seed)
            team.fill(model, values, place)
        longest = max(config.context, model.config.context)  # fine-tuning on short windows does not undo the long ones
        model.config = replace(config, known_tokens=len(tokenizer), context=longest)
        batches = Batches(tokens, batch_size, config.context, seed)
        run = Run(folder, model, batches, held_out, steps, lr, accumulate, precision, save_every, team)

        team.on_first(lambda: write_settings(folder, asked))
        team.on_first(lambda: tokenizer.save(folder))
        ranks = f", on {team.size} ranks in {parallel} mode" if parallel else ""
        say(
            f"Training {parameters:,} parameters in {precision} on {len(tokens):,} tokens of {name}, "
            f"into {folder}{ranks}"
        )
        run.train()
    return folder


def blank_model(config: Config, source: Place | None) -> tuple[Transformer, Values]:
    """The model before it has any memory, and where its values will come from."""
    if source is not None:
        return open_model(source, "float32")[:2]
    with blank_parameters():
        return Transformer(config), first_values


def choose_config(preset: str | None, settings: dict[str, Any], context: int | None, source: Place | None) -> Config:
    if "known_tokens" in settings:
        raise ValueError("train: known_tokens cannot be set: it is the tokenizer's size")
    if context is not None and settings.get("context", context) != context:
        raise ValueError(f"train: --context {context} and --set context={settings['context']} disagree")
    if context is not None:
        settings["context"] = context
    if source is None:
        config = Config.preset(preset or "tiny", **settings)
        if config.vocabulary < BYTES:
            raise ValueError(f"train: vocabulary={config.vocabulary} is too few to give each of the 256 bytes a token")
        return config
    if preset or settings.keys() - set(TUNABLE):
        raise ValueError(f"train: --from fixes the model, so it takes no --preset, and --set only {', '.join(TUNABLE)}")
    config, _ = read_config(source)
    return changed(config, {"context": min(config.context, FINE_TUNING_CONTEXT), **settings})


def gather(text: Place | Iterable[Place], encoding: str, lots: bool) -> tuple[str, np.ndarray]:
    """A name for the text, and its bytes. With none given, it is something that came with Python."""
    paths = [Path(path).expanduser() for path in ([text] if isinstance(text, str | os.PathLike) else text)]
    if paths:
        name, pieces = str(paths[0]) + f" and {len(paths) - 1} more" * (len(paths) > 1), read_files(paths, encoding)
    elif lots:
        name, pieces = "Python's standard library", standard_library()
    else:
        name, pieces = "Python's language reference", language_reference()
    return name, on_disk((piece.encode() for piece in pieces), np.uint8)


def choose_tokenizer(corpus: np.ndarray, config: Config, source: Place | None) -> Tokenizer:
    training, _ = split(corpus)
    if source is not None:
        tokenizer = models.load_tokenizer(source)
    elif config.vocabulary == BYTES:
        tokenizer = byte_tokenizer()
    else:
        say(f"Learning up to {config.vocabulary:,} tokens from the text.")
        every = -(-max(len(training), 1) // BPE_SAMPLE)
        tokenizer = learn_tokenizer(itertools.islice(passages(training), 0, None, every), config.vocabulary)
    if len(tokenizer) > config.vocabulary:
        raise ValueError(
            f"the tokenizer has {len(tokenizer)} tokens, but the model's vocabulary is {config.vocabulary}"
        )
    return tokenizer


def check_length(name: str, tokens: np.ndarray, held_out: np.ndarray, context: int) -> None:
    if len(tokens) <= context or len(held_out) < 2:
        raise ValueError(
            f"{name} is too short: it has {len(tokens) + len(held_out):,} tokens, and a context of {context} needs at "
            f"least {max(-(-(context + 1) * 10 // 9), 20):,}. To learn anything takes 100,000 or more"
        )
