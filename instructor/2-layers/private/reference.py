"""The right answers in float64 NumPy, with the results of common mistakes. Gradients are by finite differences."""

import numpy as np


def gradients(function, inputs, dy):
    """The gradient of sum(function(**inputs) * dy), for each of the inputs."""
    found = {}
    for name, values in inputs.items():
        found[name] = np.zeros(values.shape)
        for index in np.ndindex(values.shape):
            nudge = np.zeros(values.shape)
            nudge[index] = 1e-6
            above, below = (function(**inputs | {name: values + sign * nudge}) for sign in (1, -1))
            found[name][index] = ((above - below) * dy).sum() / 2e-6
    return found


def dense(x, direction, gain, bias, lengths=None):
    lengths = np.linalg.norm(direction, axis=1, keepdims=True) if lengths is None else lengths
    return x @ (gain[:, None] * direction / lengths).T + bias


def dense_output(inputs):
    direction = inputs["direction"]
    wrong_lengths = {
        "The lengths are those of the columns. Each row of `direction` is one output's.": np.linalg.norm(
            direction, axis=0
        ),
        "There is one length for the whole matrix. Each row needs its own.": np.linalg.norm(direction),
        "The lengths are missing their square root.": (direction**2).sum(axis=1, keepdims=True),
        "The directions are not divided by their lengths.": 1.0,
    }
    return dense(**inputs), {cause: dense(**inputs, lengths=lengths) for cause, lengths in wrong_lengths.items()}


def dense_gradients(inputs, dy):
    lengths = np.linalg.norm(inputs["direction"], axis=1, keepdims=True)
    frozen = gradients(lambda **given: dense(**given, lengths=lengths), inputs, dy)
    cause = "The lengths are treated as constants. They depend on the direction, so they must stay on the tape."
    return gradients(dense, inputs, dy), {cause: frozen}


def moments(x, ddof=0):
    rows = x.reshape(-1, x.shape[-1])
    return rows.mean(axis=0), rows.var(axis=0, ddof=ddof)


def norm(x, weight, bias, eps, statistics=None):
    mean, variance = statistics or moments(x)
    return (x - mean) / np.sqrt(variance + eps) * weight + bias


def norm_output(inputs, eps):
    x = inputs["x"]
    wrong_statistics = {
        "The variance is divided by N - 1. That is for the running variance alone.": moments(x, ddof=1),
        "The statistics are over the features, as in LayerNorm.": (x.mean(-1, keepdims=True), x.var(-1, keepdims=True)),
        "The statistics are over the first axis alone. Use all but the last.": (x.mean(0), x.var(0)),
    }
    causes = {cause: norm(**inputs, eps=eps, statistics=each) for cause, each in wrong_statistics.items()}
    mean, variance = moments(x)
    outside = (x - mean) / (np.sqrt(variance) + eps) * inputs["weight"] + inputs["bias"]
    return norm(**inputs, eps=eps), causes | {"eps goes inside the square root.": outside}


def norm_gradients(inputs, eps, dy):
    frozen = gradients(lambda **given: norm(**given, eps=eps, statistics=moments(inputs["x"])), inputs, dy)
    cause = "The batch's mean and variance are treated as constants. They depend on x, so they must stay on the tape."
    return gradients(lambda **given: norm(**given, eps=eps), inputs, dy), {cause: frozen}


def running(batches, momentum):
    def follow(momentum, ddof):
        mean, variance = np.zeros(batches[0].shape[-1]), np.ones(batches[0].shape[-1])
        for x in batches:
            new_mean, new_variance = moments(x, ddof)
            mean = (1 - momentum) * mean + momentum * new_mean
            variance = (1 - momentum) * variance + momentum * new_variance
        return {"running_mean": mean, "running_var": variance}

    return follow(momentum, 1), {
        "The running variance takes the unbiased variance, with N - 1.": follow(momentum, 0),
        "The momentum is the share of the new batch, and not of the old value.": follow(1 - momentum, 1),
    }


def norm_afterwards(inputs, eps, mean, variance):
    cause = "These are the batch's own statistics. In evaluation mode, use the running ones."
    return norm(**inputs, eps=eps, statistics=(mean, variance)), {cause: norm(**inputs, eps=eps)}


def loss(logits, targets, class_weights, smoothing, divisor=None, others_only=False):
    classes, weights = logits.shape[1], class_weights[targets]
    hot = np.eye(classes)[targets]
    wanted = (1 - smoothing) * hot + smoothing * ((1 - hot) / (classes - 1) if others_only else 1 / classes)
    each = (wanted * (np.logaddexp.reduce(logits, axis=1, keepdims=True) - logits)).sum(axis=1)
    return (weights * each).sum() / (divisor or weights.sum())


def loss_mistakes(logits):
    return {
        "The sum is divided by N. Divide it by the sum of the examples' weights.": {"divisor": len(logits)},
        "The smoothing is shared among the wrong classes only. Share it among all C.": {"others_only": True},
        "The smoothing is left out.": {"smoothing": 0.0},
    }


def loss_value(inputs):
    return loss(**inputs), {cause: loss(**inputs | each) for cause, each in loss_mistakes(inputs["logits"]).items()}


def loss_gradient(inputs, dy):
    def slope(changes, dy):
        return gradients(lambda logits: loss(**inputs | changes | {"logits": logits}), only_logits, dy)["logits"]

    only_logits = {"logits": inputs["logits"]}
    causes = {cause: slope(each, dy) for cause, each in loss_mistakes(inputs["logits"]).items()}
    return slope({}, dy), {"backward ignores `grad`. By the chain rule, multiply by it.": slope({}, 1.0)} | causes


def adamw(values, grads, rates, betas, eps, weight_decay, mistake=None):
    """One parameter after each step. A step whose gradient is None leaves it alone."""
    mean = square = count = 0
    path = []
    for number, (grad, lr) in enumerate(zip(grads, rates, strict=True), 1):
        if grad is not None:
            count = number if mistake == "one count" else count + 1
            lr = rates[0] if mistake == "first rate" else lr
            decay = weight_decay if values.ndim >= 2 or mistake == "decay all" else 0
            if mistake == "coupled":
                grad, decay = grad + decay * values, 0
            squared = grad**2
            if values.ndim >= 2 and mistake != "elements":
                squared = squared.mean(axis=0 if mistake == "columns" else -1, keepdims=True)
            mean = betas[0] * mean + (1 - betas[0]) * grad
            square = betas[1] * square + (1 - betas[1]) * squared
            first, second = (1, 1) if mistake == "uncorrected" else (1 - beta**count for beta in betas)
            root = np.sqrt(square / second + eps) if mistake == "eps inside" else np.sqrt(square / second) + eps
            values = values - lr * decay * values - lr * mean / first / root
        path.append(values)
    return np.array(path)


def adamw_path(values, grads, rates, settings):
    mistakes = {
        "elements": "This is plain AdamW. A matrix has one mean square for each row.",
        "columns": "The mean square is taken down the columns. Take it along the last axis.",
        "uncorrected": "The two means start at zero, and need their bias corrections.",
        "coupled": "The decay is added to the gradient, as in Adam. AdamW shrinks the weight directly.",
        "decay all": "Vectors and scalars are not decayed.",
        "eps inside": "eps goes outside the square root.",
        "first rate": "The rate is the one given at the start. Read `self.lr` at each step.",
        "one count": "Each parameter counts its own steps: those in which it had a gradient.",
    }
    causes = {cause: adamw(values, grads, rates, **settings, mistake=name) for name, cause in mistakes.items()}
    return adamw(values, grads, rates, **settings), causes


def balanced_accuracy(guesses, y):
    recalls = np.bincount(y, guesses == y)[np.unique(y)] / np.unique(y, return_counts=True)[1]
    return recalls.mean(), {"This is plain accuracy. Give each class an equal say.": (guesses == y).mean()}
