"""The definitions, in NumPy. The keyword options make the usual mistakes, so that feedback can name them."""

import math

import numpy as np


def norm(x, gain, groups, eps):
    runs = np.split(x, groups, axis=-1)
    return np.concatenate([run / np.sqrt((run**2).mean(-1, keepdims=True) + eps) for run in runs], -1) * (1 + gain)


def norm_backward(dy, x, gain, groups, eps, through_r=True):
    dx = []
    for run, g in zip(np.split(x, groups, -1), np.split(dy * (1 + gain), groups, -1), strict=True):
        r = np.sqrt((run**2).mean(-1, keepdims=True) + eps)
        dx.append(g / r - through_r * run * (g * run).mean(-1, keepdims=True) / r**3)
    return np.concatenate(dx, -1), (dy * norm(x, 0, groups, eps)).sum(tuple(range(x.ndim - 1)))


def rotate(x, positions, rotary, theta, halves=False):
    y = x.copy()
    for i in range(rotary // 2):
        a, b = (i, i + rotary // 2) if halves else (2 * i, 2 * i + 1)
        turned = (x[..., a] + 1j * x[..., b]) * np.exp(1j * positions[:, :, None] * theta ** (-2 * i / rotary))
        y[..., a], y[..., b] = turned.real, turned.imag
    return y


def positions_in_documents(documents):
    positions = np.zeros_like(documents)
    for b, t in np.ndindex(documents.shape):
        if t and documents[b, t] == documents[b, t - 1] != -1:
            positions[b, t] = positions[b, t - 1] + 1
    return positions


def attention_mask(documents, window):
    B, T = documents.shape
    mask = np.zeros((B, T, T), bool)
    for b, i, j in np.ndindex(mask.shape):
        mask[b, i, j] = 0 <= i - j < window and documents[b, i] != -1 and len(set(documents[b, j : i + 1])) == 1
    return mask


def attend(q, k, v, mask, sinks, cap, take_turns=False, cap_last=False):
    (B, T, H, D), Hkv = q.shape, k.shape[2]
    y = np.zeros(q.shape)
    for b, t, h in np.ndindex(B, T, H):
        g = h % Hkv if take_turns else h * Hkv // H
        scores = np.where(mask[b, t], k[b, :, g] @ q[b, t, h] / math.sqrt(D), -np.inf)
        if cap is not None:
            scores = np.where(mask[b, t] | cap_last, cap * np.tanh(scores / cap), -np.inf)
        y[b, t, h] = np.exp(scores - np.logaddexp.reduce([*scores, sinks[h]])) @ v[b, :, g]
    return y


def block(x, documents, w, s, side_by_side=False):
    def normed(x, name, groups=1):
        return norm(x, w[name], groups, s.eps)

    def heads(x):
        return x.reshape(*documents.shape, -1, s.head_size)

    h, positions = normed(x, "before_attention"), positions_in_documents(documents)
    q = rotate(heads(normed(h @ w["query"].T, "query_gain", s.heads)), positions, s.rotary, s.theta)
    k = rotate(heads(normed(h @ w["key"].T, "key_gain", s.kv_heads)), positions, s.rotary, s.theta)
    y = attend(q, k, heads(h @ w["value"].T), attention_mask(documents, s.window), w["sinks"], s.cap)
    y = y / (1 + np.exp(-h @ w["head_gate"].T))[..., None]
    middle = x + normed(y.reshape(*documents.shape, -1) @ w["out"].T, "after_attention")
    h = normed(x if side_by_side else middle, "before_mlp")
    gate = h @ w["gate"].T
    gelu = gate * (1 + np.vectorize(math.erf)(gate / math.sqrt(2))) / 2
    return middle + normed((gelu * (h @ w["up"].T)) @ w["down"].T, "after_mlp")
