"""Another way: the weight is built first, the optimizer works on Tensors, and the batches are sliced."""

import copy

import numpy as np

import minidl
from minidl import Tensor
from minidl.layers import Layer, Parameter


class NormedDense(Layer):
    def __init__(self, inputs, outputs, rng):
        self.bias = Parameter(minidl.zeros(outputs))
        self.gain = Parameter(minidl.ones(outputs))
        self.direction = Parameter(0.05 * rng.standard_normal((inputs, outputs)).T)

    def forward(self, x):
        columns = self.direction.T
        return x @ (columns * self.gain / (columns * columns).sum(axis=0, keepdims=True).sqrt()) + self.bias

    def calibrate(self, x):
        with minidl.no_grad():
            self.gain.copy_(minidl.ones(len(self.gain)))
            self.bias *= 0
            self.gain /= Tensor(self(x).numpy().std(axis=0))
            self.bias -= self(x).mean(axis=0)


class BatchNorm(Layer):
    def __init__(self, width, momentum=0.1, eps=1e-5):
        self.weight, self.bias = Parameter([1.0] * width), Parameter([0.0] * width)
        self.running_mean, self.running_var = Tensor([0.0] * width), Tensor([1.0] * width)
        self.momentum, self.eps = momentum, eps

    def forward(self, x):
        mean, variance = self.running_mean, self.running_var
        if self.training:
            axes, count = tuple(range(x.ndim - 1)), x.size // x.shape[-1]
            if count == 1:
                raise ValueError("one example is too few")
            mean = x.mean(axes)
            squares = ((x - mean) * (x - mean)).sum(axes)
            variance = squares / count
            with minidl.no_grad():
                for running, new in [(self.running_mean, mean), (self.running_var, squares / (count - 1))]:
                    running.copy_((1 - self.momentum) * running + self.momentum * new)
        return (x - mean) * (self.weight / (variance + self.eps).sqrt()) + self.bias


class SmoothedLoss(minidl.Function):
    def forward(self, logits, targets, class_weights, smoothing):
        z = logits.numpy().astype(np.float64)
        self.log_p = z - np.logaddexp.reduce(z, axis=1)[:, None]
        self.targets, self.weights, self.smoothing = targets, class_weights[targets], smoothing
        picked = np.take_along_axis(self.log_p, targets[:, None], axis=1)[:, 0]
        return Tensor(-np.average((1 - smoothing) * picked + smoothing * self.log_p.mean(1), weights=self.weights))

    def backward(self, grad):
        slope = np.exp(self.log_p) - self.smoothing / self.log_p.shape[1]
        slope[range(len(slope)), self.targets] -= 1 - self.smoothing
        return grad * Tensor(slope * self.weights[:, None] / self.weights.sum())


class RowAdamW:
    def __init__(self, parameters, lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.01):
        self.lr, self.settings = lr, (*betas, eps, weight_decay)
        self.state = {
            p: [0, minidl.zeros(p.shape), minidl.zeros(p.shape if p.ndim < 2 else (*p.shape[:-1], 1))]
            for p in parameters
        }

    def zero_grad(self):
        for p in self.state:
            p.grad = None

    def step(self):
        beta1, beta2, eps, decay = self.settings
        with minidl.no_grad():
            for p in [p for p in self.state if p.grad is not None]:
                self.state[p][0] += 1
                t, m, v = self.state[p]
                squared = p.grad * p.grad
                if p.ndim > 1:
                    p *= 1 - self.lr * decay
                    squared = squared.sum(-1, keepdims=True) / p.shape[-1]
                m += (1 - beta1) * (p.grad - m)
                v += (1 - beta2) * (squared - v)
                p -= self.lr / (1 - beta1**t) * m / (v.sqrt() / (1 - beta2**t) ** 0.5 + eps)

    def state_dict(self):
        return [{"step": t, "mean": m.numpy(), "square": v.numpy()} for t, m, v in self.state.values()]

    def load_state_dict(self, saved):
        for p, each in zip(self.state, copy.deepcopy(saved), strict=True):
            self.state[p] = [each["step"], Tensor(each["mean"]), Tensor(each["square"])]


def batches(count, size, rng):
    order = np.argsort(rng.random(count))
    pieces = [order[start : start + size] for start in range(0, count, size)]
    return pieces if len(pieces[-1]) > 1 else [*pieces[:-2], np.concatenate(pieces[-2:])]


def evaluate(model, x, y):
    mode, recalls = model.training, []
    with minidl.no_grad():
        for label in set(y.tolist()):
            recalls.append(np.mean(model.eval()(Tensor(x[y == label])).numpy().argmax(-1) == label))
    model.train(mode)
    return sum(recalls) / len(recalls)


def fit(model, loss, optimizer, x, y, epochs, batch_size, rng):
    history = []
    optimizer.zero_grad()
    for lr in optimizer.lr * np.arange(epochs, 0, -1) / epochs:
        optimizer.lr, losses = float(lr), np.zeros(len(x))
        for batch in batches(len(y), batch_size, rng):
            value = loss(model.train()(Tensor(x[batch])), y[batch])
            losses[batch] = value.item()
            value.backward()
            optimizer.step()
            optimizer.zero_grad()
        history.append(float(losses.mean()))
    return history
