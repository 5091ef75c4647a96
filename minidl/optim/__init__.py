"""Optimizers, which turn gradients into changes to the parameters."""

from minidl.optim.adamw import AdamW
from minidl.optim.clipping import clip_grad_norm
from minidl.optim.schedule import warmup_cosine
from minidl.optim.sgd import SGD

__all__ = ["SGD", "AdamW", "clip_grad_norm", "warmup_cosine"]
