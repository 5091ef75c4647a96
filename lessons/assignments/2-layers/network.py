"""Assignment 2: everything that a classifier needs, but the tape. README.md gives the formulas."""

import numpy as np

import minidl
from minidl import Tensor
from minidl.layers import Layer, Parameter


class NormedDense(Layer):
    """A Dense layer that learns the direction of each row of its weight apart from that row's length."""

    def __init__(self, inputs, outputs, rng):
        """Make the Parameters `direction` (outputs, inputs), `gain` (outputs,) and `bias` (outputs,).

        The direction is drawn from the NumPy generator `rng`: normal, with mean 0 and standard deviation 0.05.
        The gains start at 1, and the biases at 0.
        """
        raise NotImplementedError

    def forward(self, x):
        """From a Tensor (..., inputs) to a Tensor (..., outputs)."""
        raise NotImplementedError

    def calibrate(self, x):
        """Set the gain and the bias so that, on this Tensor (N, inputs), each output has mean 0 and variance 1."""
        raise NotImplementedError


class BatchNorm(Layer):
    """Normalise each feature over the examples: those of this batch in training, and those seen so far after it."""

    def __init__(self, width, momentum=0.1, eps=1e-5):
        """Make the Parameters `weight` (ones) and `bias` (zeros), and the plain Tensors `running_mean` (zeros) and
        `running_var` (ones). All four have shape (width,).
        """
        raise NotImplementedError

    def forward(self, x):
        """From a Tensor (..., width) to one of the same shape. `self.training` says which statistics to use."""
        raise NotImplementedError


class SmoothedLoss(minidl.Function):
    """Cross-entropy with smoothed labels and a weight for each class. Call it with `SmoothedLoss.apply(...)`."""

    def forward(self, logits, targets, class_weights, smoothing):
        """Return the loss as a Tensor of shape (), and keep on `self` whatever backward will need.

        `logits` is a Tensor (N, C). `targets` (N,) and `class_weights` (C,) are NumPy arrays, and `smoothing` a number.
        """
        raise NotImplementedError

    def backward(self, grad):
        """Given the loss's gradient, a Tensor of shape (), return that of the logits, a Tensor (N, C)."""
        raise NotImplementedError


class RowAdamW:
    """AdamW that keeps one mean square for each row of a matrix, where the original keeps one for each element."""

    def __init__(self, parameters, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
        """`parameters` is a list of Parameters. Keep the rate in `self.lr`, which a schedule will change."""
        raise NotImplementedError

    def zero_grad(self):
        """Set every parameter's `grad` to None."""
        raise NotImplementedError

    def step(self):
        """Update, in place, every parameter that has a gradient."""
        raise NotImplementedError

    def state_dict(self):
        """A list with a dict for each parameter, in order: "step", an int, and "mean" and "square", NumPy arrays.

        It is a snapshot, which later steps do not change.
        """
        raise NotImplementedError

    def load_state_dict(self, saved):
        """Carry on from what `state_dict` gave, and leave `saved` fit to be loaded again."""
        raise NotImplementedError


def batches(count, size, rng):
    """One epoch: a list of index arrays, which hold each of range(count) once, in an order drawn from `rng`.

    Each has `size` indices, and the last has what is left. But if that would be a single index, it joins the batch
    before, because BatchNorm cannot learn from one example. `count` and `size` are at least 2.
    """
    raise NotImplementedError


def evaluate(model, x, y):
    """The balanced accuracy of a model on the NumPy arrays x (N, inputs) and y (N,), as a float.

    Run the model in evaluation mode and off the tape, and leave it in the mode that it came in.
    """
    raise NotImplementedError


def fit(model, loss, optimizer, x, y, epochs, batch_size, rng):
    """Train on the NumPy arrays x (N, inputs) and y (N,). Return a list of each epoch's loss per example, as floats.

    `loss(logits, targets)` takes a Tensor and a NumPy array, and gives a batch's mean loss as a Tensor.
    """
    raise NotImplementedError
