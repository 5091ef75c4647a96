"""Another right answer: a token at a time, a ring that records its positions, and a sweep of sorted answers."""

import math

import numpy as np
from given import OutOfPages, rotate


def extend(model, caches, ids):
    s, rows = model.settings, []
    for token in ids:
        x = model.embed([token])
        for block, cache in zip(model.blocks, caches, strict=True):
            q, k, v = block.project(x)
            q = rotate(q, [cache.length])[0]
            cache.append(rotate(k, [cache.length]), v)
            keys, values = (np.repeat(held, s.heads // s.kv_heads, axis=1) for held in cache.read()[:2])
            scores = (keys * q).sum(-1, keepdims=True) / math.sqrt(s.head_size)
            x = block.finish(x, (np.exp(scores - np.logaddexp.reduce(scores)) * values).sum(0, keepdims=True))
        rows.append(model.unembed(x)[0])
    return np.stack(rows)


class RingCache:
    def __init__(self, window, pinned, kv_heads, head_size):
        self.window, self.pinned, self.length = window, pinned, 0
        self.keys, self.values = (np.zeros((pinned + window, kv_heads, head_size)) for _ in range(2))
        self.positions = np.full(pinned + window, -1)

    def append(self, keys, values):
        for key, value in zip(keys, values, strict=True):
            slot = self.window + self.length if self.length < self.pinned else self.positions[: self.window].argmin()
            self.keys[slot], self.values[slot], self.positions[slot] = key, value, self.length
            self.length += 1

    def read(self):
        used = self.positions >= 0
        return self.keys[used], self.values[used], self.positions[used]


class PagedCache:
    def __init__(self, pool):
        self.pool, self.length, self.table = pool, 0, ()

    def append(self, keys, values):
        pool, users, table = self.pool, self.pool.users.copy(), list(self.table)
        writes = [divmod(self.length + t, pool.page_size) for t in range(len(keys))]
        for index, slot in writes:
            if slot == 0 or users[table[index]] > 1:
                if users.all():
                    raise OutOfPages
                page = users.argmin()
                users[page] = 1
                if slot:
                    old = table.pop()
                    users[old] -= 1
                    pool.keys[page], pool.values[page] = pool.keys[old], pool.values[old]
                table.append(page)
        for (index, slot), key, value in zip(writes, keys, values, strict=True):
            pool.keys[table[index], slot], pool.values[table[index], slot] = key, value
        pool.users[:], self.table, self.length = users, tuple(table), self.length + len(keys)

    def read(self):
        both = self.pool.keys, self.pool.values
        keys, values = (x[list(self.table)].reshape(-1, *x.shape[2:])[: self.length] for x in both)
        return keys, values, np.arange(self.length)

    def fork(self):
        twin = PagedCache(self.pool)
        twin.table, twin.length = self.table, self.length
        for page in self.table:
            self.pool.users[page] += 1
        return twin

    def truncate(self, length):
        self.length = length
        while (len(self.table) - 1) * self.pool.page_size >= length:
            self.pool.users[self.table[-1]] -= 1
            self.table = self.table[:-1]


def score_answers(session, prompt, answers):
    root = session.fork()
    nodes = {(): (root, root.feed(prompt)[-1], 0.0)}
    for prefix in sorted({tuple(answer[: t + 1]) for answer in answers for t in range(len(answer))}):
        parent, logits, score = nodes[prefix[:-1]]
        child, shifted = parent.fork(), logits - logits.max()
        nodes[prefix] = child, child.feed(prefix[-1:])[0], score + shifted[prefix[-1]] - np.log(np.exp(shifted).sum())
    for fork, _, _ in nodes.values():
        fork.close()
    return [nodes[tuple(answer)][2] for answer in answers]


def cache_bytes(settings, prompt, continuations, page_size, itemsize):
    total = 0
    for window in settings.windows:
        if window:
            total += (window + settings.pinned) * (len(continuations) + 1)
            continue
        shared, rest = divmod(prompt, page_size)
        own = [rest] + [rest + tokens for tokens in continuations if tokens > 0]
        total += page_size * (shared + sum(math.ceil(tokens / page_size) for tokens in own))
    return total * settings.kv_heads * settings.head_size * itemsize * 2
