"""Assignment 7: routing. README.md has the rules.

There are T tokens of width W, and E experts with C slots each. A route is one of a token's k choices.
Arguments and results are NumPy arrays, unless they are said to be Tensors.
"""

import numpy as np

from minidl import ops

# Part 1: choose


def choose(logits, bias, k, groups, open_groups):
    """(weights, choices), each (T, k), with each token's highest bid first. Ties go to the lower index.

    `logits` (T, E) and `weights` are Tensors, and the gradient must get from one to the other. `bias` is (E,).
    A group has at least two experts, and the open groups hold at least k.
    """
    raise NotImplementedError


# Part 2: slots


def assign_slots(choices, weights, experts, capacity):
    """Integers (T, k): each route's place in its expert's queue, or -1 if that is not below `capacity`.

    All first choices come before any second choice, and so on. Among those, the greater weight goes first, and then
    the earlier token. A choice of -1 is padding, which joins no queue and gets -1.
    """
    raise NotImplementedError


# Part 3: dispatch


def dispatch(x, choices, slots, experts, capacity):
    """The experts' inputs (E, C, W): a copy of x[t] for each route of t that has a slot, and zeros elsewhere."""
    raise NotImplementedError


def dispatch_backward(dinputs, choices, slots):
    """dx (T, W), given the gradient (E, C, W) of `dispatch`'s result. An empty slot's gradient may be NaN."""
    raise NotImplementedError


# Part 4: combine


def combine(outputs, weights, choices, slots):
    """(T, W): for each token, the weighted mean of `outputs` (E, C, W) over its routes that have a slot.

    The weights (T, k) are positive. A token with no such route gets zeros. An empty slot's output may be NaN.
    """
    raise NotImplementedError


def combine_backward(dy, outputs, weights, choices, slots):
    """(doutputs, dweights), given the gradient dy (T, W) of `combine`'s result."""
    raise NotImplementedError


# Part 5: balance


def balance_loss(logits, choices, real):
    """A Tensor of shape (), from the Tensor `logits` (B, T, E) and `choices` (B, T, k).

    `real` (B, T) is false at padding, whose choices may be anything from -1 to E - 1. At least one token is real.
    """
    raise NotImplementedError


# Part 6: recentre


def recentre(weight, tokens):
    """The matrix nearest to `weight` (E, W) that gives every expert the same mean logit on `tokens` (T, W).

    The logits are tokens @ weight.T, and nearest means the least sum of squared changes. Leave `weight` as it is.
    """
    raise NotImplementedError


# Part 7: balancer


class Balancer:
    """Steers `bias` (E,) so that the load evens out. It sees nothing but the load. You may add attributes."""

    def __init__(self, experts):
        self.bias = np.zeros(experts)

    def update(self, load):
        """Change `self.bias`, given how many routes (E,) chose each expert in the last batch, dropped ones included."""
        raise NotImplementedError
