"""Another right answer: one-hot matrices in place of indexing, and a balancer with a single gain."""

import numpy as np

from minidl import Tensor, ops


def choose(logits, bias, k, groups, open_groups):
    affinities = 1 / (1 + (-logits).exp())
    bids = (affinities.detach() + bias).reshape(len(logits), groups, -1)
    opened = ops.top_k(ops.top_k(bids, 2)[0].sum(-1), open_groups)[1].numpy()
    is_open = (opened[..., None] == np.arange(groups)).any(1)
    choices = ops.top_k(ops.where(is_open[..., None], bids, -1e9).reshape(logits.shape), k)[1].numpy()
    chosen = affinities[np.arange(len(logits))[:, None], choices]
    return chosen / chosen.sum(1).reshape(-1, 1), choices


def assign_slots(choices, weights, experts, capacity):
    tokens, ranks = np.indices(choices.shape)
    order = np.lexsort((tokens.ravel(), -weights.ravel(), ranks.ravel()))
    hot = choices.ravel()[order, None] == np.arange(experts)
    places = ((hot.cumsum(0) * hot).sum(1) - 1)[order.argsort()].reshape(choices.shape)
    return np.where(places < capacity, places, -1)


def one_hot(choices, slots, experts, capacity):
    return (
        1.0
        * (choices[..., None, None] == np.arange(experts)[:, None])
        * (slots[..., None, None] == np.arange(capacity))
    )


def dispatch(x, choices, slots, experts, capacity):
    return np.einsum("trec,tw->ecw", one_hot(choices, slots, experts, capacity), x)


def dispatch_backward(dinputs, choices, slots):
    return np.einsum("trec,ecw->tw", one_hot(choices, slots, *dinputs.shape[:2]), np.nan_to_num(dinputs))


def combine(outputs, weights, choices, slots):
    mix = np.einsum("trec,tr->tec", one_hot(choices, slots, *outputs.shape[:2]), weights)
    return np.einsum("tec,ecw->tw", mix, np.nan_to_num(outputs)) / (mix.sum((1, 2))[:, None] + 1e-20)


def combine_backward(dy, outputs, weights, choices, slots):
    hot, y = one_hot(choices, slots, *outputs.shape[:2]), combine(outputs, weights, choices, slots)
    scaled = dy / (np.einsum("trec,tr->t", hot, weights)[:, None] + 1e-20)
    dweights = np.einsum("trec,ecw,tw->tr", hot, np.nan_to_num(outputs), scaled)
    return np.einsum("trec,tr,tw->ecw", hot, weights, scaled), dweights - np.einsum("trec,tw,tw->tr", hot, y, scaled)


def balance_loss(logits, choices, real):
    losses, experts = [], logits.shape[-1]
    for b, row in enumerate(real):
        if row.any():
            affinities = ops.sigmoid(logits[b][np.flatnonzero(row)])
            f = Tensor([experts * np.mean(choices[b][row] == e) for e in range(experts)])
            losses.append(((affinities * f).sum(1) / affinities.sum(1)).mean())
    return sum(losses) / len(losses)


def recentre(weight, tokens):
    mean = tokens.mean(0, keepdims=True)
    return weight - (weight - weight.mean(0)) @ np.linalg.pinv(mean) @ mean


class Balancer:
    def __init__(self, experts):
        self.bias, self.error, self.gain = np.zeros(experts), np.zeros(experts), 1e-3

    def update(self, load):
        error = 1 - load / load.mean()
        self.gain = min(max(self.gain * (1.2 if error @ self.error > 0 else 0.7), 1e-5), 0.05)
        self.bias, self.error = self.bias + self.gain * error, error
