"""Another right answer: closed forms, a doubling search, a softmax in NumPy, and the statistics module."""

import dataclasses
import math
import statistics
from collections import Counter

import numpy as np
from given import Verdict, t_95

from minidl import layers, no_grad, ops, optim


def sizes(c, biases):
    """The blocks' matrices and biases: (those that every token uses, one expert from each mixture)."""
    gates = {"swiglu": 2, "gelu": 1}[c.activation]

    def mlp(hidden):
        return (gates + 1) * hidden * c.width + biases * c.mlp_bias * (gates * hidden + c.width)

    sparse = c.layers - len(set(c.dense_layers)) if c.experts else 0
    attention = 2 * (c.heads + c.kv_heads) * c.head_size * c.width
    attention += biases * c.attention_bias * ((c.heads + 2 * c.kv_heads) * c.head_size + c.width)
    plain = (c.layers - sparse) * mlp(c.dense_hidden or c.hidden * c.k)
    return c.layers * attention + plain + sparse * c.experts * c.width, sparse * mlp(c.hidden)


def count_parameters(c):
    shared, expert = sizes(c, True)
    shared += (2 - c.tie_embeddings) * c.vocabulary * c.width + c.qk_norm * c.layers * 2 * c.head_size
    shared += (2 * c.layers + 1) * c.width * (1 + (c.norm == "layer"))
    return shared + c.experts * expert, shared + c.k * expert


def training_flops(c, context):
    shared, expert = sizes(c, False)
    forward = 2 * (shared + c.k * expert + c.vocabulary * c.width)
    return round(3 * (forward + 4 * c.layers * c.heads * c.head_size * (context + 1) / 2))


def dense_twin(config, cost, multiple):
    limit, width, jump = cost(config), 0, multiple

    def fits(width):
        return cost(dataclasses.replace(config, experts=0, dense_hidden=width)) <= limit

    while fits(jump):
        width, jump = jump, 2 * jump
    if width == 0:
        raise ValueError("no twin")
    while (jump := jump // 2) >= multiple:
        width += jump * fits(width + jump)
    return dataclasses.replace(config, experts=0, dense_hidden=width)


@no_grad()
def evaluate(model, tokens, context, stride, batch_size):
    mode, by_length, losses = model.training, {}, {}
    for start in range(0, len(tokens), stride):
        window = tokens[start : start + context + 1]
        by_length.setdefault(len(window), []).append((start, window))
        if start + len(window) == len(tokens):
            break
    for windows in by_length.values():
        for i in range(0, len(windows), batch_size):
            starts, rows = zip(*windows[i : i + batch_size], strict=True)
            for start, row, logits in zip(starts, rows, model.eval()(np.stack(rows)[:, :-1]).numpy(), strict=True):
                for t, target in enumerate(row[1:]):
                    losses.setdefault(start + t, float(np.logaddexp.reduce(logits[t]) - logits[t, target]))
    model.train(mode)
    return statistics.fmean(losses.values())


def train(model, optimizer, batches, flops_per_token, budget, peak, balance_weight):
    history, left, batches = [], budget, iter(batches)
    while left > 0:
        if (batch := next(batches, None)) is None:
            raise ValueError("too few batches")
        B, T = len(batch), batch.shape[1] - 1
        before, left = left, left - B * T * flops_per_token(T)
        if left >= 0:
            optimizer.zero_grad()
            loss = ops.cross_entropy(model(batch[:, :T]), batch[:, 1:])
            history.append((budget - left, float(loss)))
            balance, _ = layers.router_losses(model)
            (balance * balance_weight + loss).backward()
            optim.clip_grad_norm(model.parameters(), 1)
            optimizer.lr = peak * np.interp((before + left) / 2 / budget, [0, 0.3, 0.9, 1], [0, 1, 1, 0])
            optimizer.step()
    return history


def best_rate(runs, model):
    def badness(rate):
        mean = statistics.fmean(run.validation for run in runs if run[:2] == (model, rate))
        return math.inf if math.isnan(mean) else mean, rate

    return min((run.rate for run in runs if run.model == model), key=badness)


def audit(runs, budget):
    faults, cells, seeds = set(), {run[:2] for run in runs}, {run.seed for run in runs}
    tried = Counter(model for model, _ in cells)
    if max(run.flops for run in runs) > budget or min(run.flops for run in runs) / budget < 0.95:
        faults.add("budget")
    if min(tried.values()) != max(tried.values()):
        faults.add("tuning")
    if len(seeds) < 3 or not len(runs) == len({run[:3] for run in runs}) == len(cells) * len(seeds):
        faults.add("seeds")
    for model in tried:
        if best_rate(runs, model) not in sorted(rate for name, rate in cells if name == model)[1:-1]:
            faults.add("edge")
    return faults


def compare(runs, first, second):
    ours, theirs = (first, best_rate(runs, first)), (second, best_rate(runs, second))
    d = [float(a.test - b.test) for a in runs if a[:2] == ours for b in runs if b[:3] == (*theirs, a.seed)]
    mean, half = statistics.mean(d), t_95(len(d) - 1) * math.sqrt(statistics.variance(d) / len(d))
    low, high = mean - half, mean + half
    return Verdict(mean, low, high, first if high < 0 else second if low > 0 else None)
