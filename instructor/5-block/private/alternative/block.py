"""Another right answer: matrices for the groups and the rotation, a loop over heads, and a softmax written out."""

import itertools

import numpy as np

from minidl import Tensor, ops


def group_means(x, groups):
    n = x.shape[-1] // groups
    return x @ np.kron(np.eye(groups), np.full((n, n), 1 / n))


def norm_forward(x, gain, groups, eps):
    return (x + x * gain) * (group_means(x**2, groups) + eps) ** -0.5


def norm_backward(dy, x, gain, groups, eps):
    inverse, g = (group_means(x**2, groups) + eps) ** -0.5, dy + dy * gain
    dx = g * inverse - x * inverse**3 * group_means(g * x, groups)
    return dx, np.sum(dy * x * inverse, axis=tuple(range(x.ndim - 1)))


def norm(x, gain, groups, eps):
    return x * (1 + gain) / (group_means(x * x, groups) + eps).sqrt()


def rotate(x, positions, rotary, theta):
    turn = np.tile(np.eye(x.shape[-1]), (*positions.shape, 1, 1))
    for i in range(0, rotary, 2):
        angle = positions / theta ** (i / rotary)
        turn[..., i, i] = turn[..., i + 1, i + 1] = np.cos(angle)
        turn[..., i, i + 1], turn[..., i + 1, i] = np.sin(angle), -np.sin(angle)
    return x @ Tensor(turn)


def positions_in_documents(documents):
    return np.array(
        [[i * (label != -1) for label, run in itertools.groupby(row) for i, _ in enumerate(run)] for row in documents]
    )


def attention_mask(documents, window):
    mask = np.zeros((*documents.shape, documents.shape[1]), bool)
    for (b, t), position in np.ndenumerate(positions_in_documents(documents)):
        mask[b, t, t - min(position, window - 1) : t + 1] = documents[b, t] != -1
    return mask


def attend(q, k, v, mask, sinks, cap):
    heads = []
    for h in range(q.shape[2]):
        g = h * k.shape[2] // q.shape[2]
        scores = (q[:, :, h] * q.shape[3] ** -0.5) @ k[:, :, g].transpose(1, 2)
        scores = ((scores / cap).tanh() * cap if cap else scores) + np.where(mask, 0, -1e9)
        top = np.maximum(scores.numpy().max(-1, keepdims=True), sinks[h].item())
        powers = (scores - top).exp()
        heads.append(powers @ v[:, :, g] / (powers.sum(-1, keepdims=True) + (sinks[h] - top).exp()))
    return ops.stack(heads, axis=2)


def block(x, documents, w, s):
    def project(h, name):
        return h @ w[name].transpose(0, 1)

    def normed(h, name, groups=1):
        return norm(h, gain=w[name], groups=groups, eps=s.eps)

    def turned(h):
        return rotate(h.reshape(*shape), positions_in_documents(documents), rotary=s.rotary, theta=s.theta)

    shape = (*documents.shape, -1, s.head_size)
    h = normed(x, "before_attention")
    q = turned(normed(project(h, "query"), "query_gain", s.heads))
    k = turned(normed(project(h, "key"), "key_gain", s.kv_heads))
    mask = attention_mask(documents, window=s.window)
    y = attend(q, k, project(h, "value").reshape(*shape), mask=mask, sinks=w["sinks"], cap=s.cap)
    y = y / (1 + (-project(h, "head_gate")).exp())[..., None]
    x = x + normed(project(y.reshape(*documents.shape, -1), "out"), "after_attention")
    h = normed(x, "before_mlp")
    return x + normed(project(project(h, "up") * ops.gelu(project(h, "gate")), "down"), "after_mlp")
