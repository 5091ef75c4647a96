"""An autograd engine for float64 NumPy arrays. README.md explains each part.

A rule returns `(value, pullback)`. The pullback takes the gradient of the value, and returns a tuple with a gradient
for each of the rule's array arguments, in that argument's shape. It may be called more than once.
Neither of them may write to an array that it was given.
"""

import numpy as np

# Part: broadcast


def unbroadcast(grad, shape):
    """An array of `shape` was broadcast to grad.shape. Return its gradient."""
    raise NotImplementedError


def divide(a, b):
    """a / b, with broadcasting."""
    raise NotImplementedError


def maximum(a, b):
    """np.maximum(a, b), with broadcasting. Where they are equal, each gets half of the gradient."""
    raise NotImplementedError


def logaddexp(a, b):
    """log(exp(a) + exp(b)), with broadcasting. The value and the gradients must be right at 1000, and at -1000."""
    raise NotImplementedError


# Part: reduce


def logsumexp(x, axis=None, keepdims=False):
    """log(sum(exp(x))), without overflow. `axis` and `keepdims` mean what they do to np.sum, so axis may be a tuple."""
    raise NotImplementedError


def cumsum(x, axis):
    """np.cumsum(x, axis), along one axis."""
    raise NotImplementedError


def prod(x, axis):
    """np.prod(x, axis), along one axis. The gradient must be right where x holds zeros."""

    raise NotImplementedError


# Part: einsum


def einsum(a, b, spec):
    """np.einsum(spec, a, b), for a spec such as "bij,jk->bik".

    The spec has an arrow, lower-case letters, and no spaces or dots. A letter has the same size wherever it occurs.
    It may occur in one operand alone ("ij,k->k"), or twice in one operand ("ii,i->i").
    """
    raise NotImplementedError


# Part: index


def take(x, index):
    """x[index], for any index that NumPy takes: integers, slices, None, masks, arrays of integers, or a tuple."""

    raise NotImplementedError


def windows(x, size, step):
    """Windows along the last axis: y[..., w, k] = x[..., w * step + k], for each w at which all `size` elements fit."""
    raise NotImplementedError


# Part: graph


def gradients(output, inputs, grad):
    """Given `grad`, the gradient of the Node `output`, return a list with the gradient of each Node in `inputs`.

    - An input may be any node. If `output` does not depend on it, its gradient is zeros.
    - Call a pullback at most once, and only if one of its node's ancestors is in `inputs`.
    - The graph may be 10,000 nodes deep. Leave it as it was, since it may be walked again.
    - The caller may write to the arrays that you return, so they share no memory with each other, or with `grad`.
    """
    raise NotImplementedError


# Part: checkpoint


def chain(x, steps, every):
    """One rule that applies each of `steps` in turn, in little memory. A step is a rule with one argument.

    When this returns, it holds on to none of the steps' pullbacks, and to the input of only every `every`-th step.
    Its own pullback may run each step once more, and may hold `every` of their pullbacks at a time, or one more.
    """
    raise NotImplementedError
