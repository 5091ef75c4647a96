"""The definitions, a token at a time. The keyword options make the usual mistakes, so that feedback can name them."""

import numpy as np


def choose(logits, bias, k, groups, open_groups, best=2):
    size, weights, choices = len(bias) // groups, [], []
    for affinities in 1 / (1 + np.exp(-logits)):
        bids = affinities + bias
        ranking = sorted(range(groups), key=lambda g: -sum(sorted(bids[g * size : (g + 1) * size])[-best:]))
        chosen = sorted((e for e in range(len(bias)) if e // size in ranking[:open_groups]), key=lambda e: -bids[e])[:k]
        choices.append(chosen)
        weights.append(affinities[chosen] / affinities[chosen].sum())
    return np.array(weights), np.array(choices)


def assign_slots(choices, weights, experts, capacity, by_rank=True):
    slots, queues = np.full(choices.shape, -1), [[] for _ in range(experts)]
    for route in sorted(np.ndindex(choices.shape), key=lambda route: (by_rank * route[1], -weights[route], route[0])):
        if choices[route] >= 0 and len(queue := queues[choices[route]]) < capacity:
            slots[route] = len(queue)
            queue.append(route)
    return slots


def routes(choices, slots):
    return [(t, r, (choices[t, r], slots[t, r])) for t, r in np.argwhere(slots >= 0)]


def dispatch(x, choices, slots, experts, capacity):
    inputs = np.zeros((experts, capacity, x.shape[1]))
    for t, _, place in routes(choices, slots):
        inputs[place] = x[t]
    return inputs


def dispatch_backward(dinputs, choices, slots):
    dx = np.zeros((len(slots), dinputs.shape[2]))
    for t, _, place in routes(choices, slots):
        dx[t] += dinputs[place]
    return dx


def combine(outputs, weights, choices, slots, shared=True):
    y = np.zeros((len(slots), outputs.shape[2]))
    for t, r, place in routes(choices, slots):
        y[t] += outputs[place] * weights[t, r] / (weights[t, slots[t] >= 0].sum() if shared else 1)
    return y


def balance_loss(logits, choices, real):
    losses, E = [], logits.shape[2]
    for b in np.flatnonzero(real.any(1)):
        affinities, chosen = 1 / (1 + np.exp(-logits[b, real[b]])), choices[b, real[b]]
        f = np.bincount(chosen.ravel(), minlength=E) * E / chosen.size
        losses.append(f @ (affinities / affinities.sum(1, keepdims=True)).mean(0))
    return np.mean(losses)


def recentre(weight, tokens):
    """The least-norm solution of the constraints: each expert's mean logit equals the next one's."""
    constraints = np.kron(np.diff(np.eye(len(weight)), axis=0), tokens.mean(0))
    return weight - np.linalg.lstsq(constraints, constraints @ weight.ravel())[0].reshape(weight.shape)
