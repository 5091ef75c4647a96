"""Models of awkward sizes that are quick on any device."""

import numpy as np

import minidl
from minidl import models

SIZES = dict(vocabulary=37, width=20, layers=2, heads=4, kv_heads=2, head_size=6, experts=5, hidden=11, context=16)


def small_model(seed=0, **changes):
    minidl.seed(seed)
    return models.Transformer(models.Config.preset("tiny", **SIZES | changes))


def lively_model(seed=0, **changes):
    """With weights large enough that what it says depends on every token before."""
    model, rng = small_model(seed, **changes), np.random.default_rng(seed)
    state = {
        name: rng.normal(p.ndim == 1, 1 if name == "embedding.weight" else 0.2, p.shape)
        for name, p in model.named_parameters()
    }
    model.load_state_dict(state)
    return model


def random_batch(seed, rows=3):
    ids = np.random.default_rng(seed).integers(0, SIZES["vocabulary"], (rows, 12))
    return ids[:, :-1].copy(), ids[:, 1:].copy()
