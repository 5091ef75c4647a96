"""Assignment 8: the machinery of a fair comparison. README.md has the rules, and run.py puts these to work."""

from dataclasses import replace

import numpy as np
from given import Verdict, t_95

import minidl
from minidl import layers, ops, optim

# Part 1: count


def count_parameters(config):
    """(total, active) for a Transformer of this `models.Config`. Active leaves out the experts that a token skips."""
    raise NotImplementedError


def training_flops(config, context):
    """The flops for each token, forward and backward, of training on windows of `context` tokens. A whole number."""
    raise NotImplementedError


# Part 2: twin


def dense_twin(config, cost, multiple):
    """`config` with no experts and the widest MLP that does not cost more. Only `experts` and `dense_hidden` change.

    `cost` takes a Config, and never falls as `dense_hidden` grows. Call it at most 60 times. The width is a positive
    multiple of `multiple`, and will be below a million. If even the narrowest costs too much, raise ValueError.
    """

    raise NotImplementedError


# Part 3: evaluate


def evaluate(model, tokens, context, stride, batch_size):
    """The mean cross-entropy of tokens[1:], each scored in the first window that predicts it. A float.

    `tokens` is a NumPy array of at least two ids. Windows start at 0, stride, 2 * stride and so on, and hold up to
    `context` inputs, with stride <= context. Give `model`, which is causal, up to `batch_size` of them at a time.
    Run it off the tape and in eval mode, and leave it in the mode in which you found it.
    """
    raise NotImplementedError


# Part 4: train


def train(model, optimizer, batches, flops_per_token, budget, peak, balance_weight):
    """Take a step on each batch in turn, and stop at the first that would take the flops over `budget`.

    `batches` may be endless. Each is a NumPy array of ids (B, T + 1), whose shape can change, and costs
    B * T * flops_per_token(T). If they run out first, with some of the budget left, raise ValueError.
    Returns a list with a pair for each step: the flops spent so far, and the batch's cross-entropy as a float.
    """
    raise NotImplementedError


# Part 5: verdict. `runs` is a list of `given.Run`, in any order.


def best_rate(runs, model):
    """The rate with this model's lowest mean validation loss, or the lower of two that tie.

    A rate at which any seed diverged is out. There is at least one at which none did.
    """
    raise NotImplementedError


def audit(runs, budget):
    """The set of this experiment's faults, out of "budget", "tuning", "seeds" and "edge". Empty if it was fair."""
    raise NotImplementedError


def compare(runs, first, second):
    """A `given.Verdict` on the two models of these names, each at its best rate. They ran with the same seeds."""
    raise NotImplementedError
