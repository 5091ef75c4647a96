"""Assignment 6: a KV cache. README.md explains each part. Every array here is NumPy's.

Both kinds of cache hold one block's keys and values for one sequence, and answer in the same way:

    cache.length                 how many tokens have been appended, including any that it has forgotten
    cache.append(keys, values)   the next T tokens, each (T, kv_heads, head_size)
    cache.read()                 (keys, values, positions) of the N tokens that it holds, in any order. N may be 0
"""

import copy

import numpy as np
from given import OutOfPages, rotate

# Part 1: extend


def extend(model, caches, ids):
    """The logits (T, vocabulary) of the next T tokens, which are also added to `caches`, one for each block."""
    raise NotImplementedError


# Part 2: ring


class RingCache:
    """The first `pinned` tokens and the latest `window`, in two arrays that are made once. You may add attributes."""

    def __init__(self, window, pinned, kv_heads, head_size):
        self.window, self.pinned, self.length = window, pinned, 0
        self.keys = np.full((pinned + window, kv_heads, head_size), np.nan)
        self.values = self.keys.copy()

    def append(self, keys, values):
        """A token stays in one slot until it is forgotten. There may be more new tokens than slots."""
        raise NotImplementedError

    def read(self):
        """Each token that is held, once. A later `append` must not change the arrays that this returned."""
        raise NotImplementedError

    def fork(self):
        return copy.deepcopy(self)

    def close(self):
        """A ring borrows nothing, so it has nothing to give back."""


# Part 3: pages


class PagedCache:
    """Every token, in pages of a `given.Pool`. It keeps no keys or values of its own, and no page that it can spare."""

    def __init__(self, pool):
        self.pool, self.length = pool, 0
        self.pages = []  # the pool's page for the first page_size tokens, then for the next, and so on

    def append(self, keys, values):
        """Never write into a page that another cache holds. If pages run short, raise OutOfPages and change nothing."""
        raise NotImplementedError

    def read(self):
        """Each token, once. A later `append` must not change the arrays that this returned."""
        raise NotImplementedError

    def fork(self):
        """A second cache of the same tokens, in the same pages. Neither can change what the other reads."""
        raise NotImplementedError

    def truncate(self, length):
        """Keep the first `length` tokens, from 0 to self.length, and let go of the pages that they do not need."""
        raise NotImplementedError

    def close(self):
        self.truncate(0)


# Part 4: answers


class Session:
    """Given: a model partway through a sequence."""

    def __init__(self, model, caches):
        self.model, self.caches = model, caches

    def feed(self, ids):
        """The logits (T, vocabulary) of one or more further tokens. Row t scores what comes after ids[t]."""
        return extend(self.model, self.caches, ids)

    def fork(self):
        return Session(self.model, [cache.fork() for cache in self.caches])

    def close(self):
        for cache in self.caches:
            cache.close()


def score_answers(session, prompt, answers):
    """For each answer, the log of the probability that it follows what `session` has been fed and then `prompt`.

    `prompt` is a list of one or more ids, and `answers` is a list of lists, which may be empty or equal. Use only
    `feed`, `fork` and `close`. Feed the prompt once, and likewise any tokens with which several answers begin.
    Close every fork that you make, and leave `session` itself as it was.
    """
    raise NotImplementedError


# Part 5: memory


def cache_bytes(settings, prompt, continuations, page_size, itemsize):
    """The bytes of keys and values in use after a session is fed `prompt` tokens, and then forked several times.

    There is a fork for each number in `continuations`, which is fed that many tokens: perhaps 0. Nothing is closed.
    Blocks with a window have a RingCache, and the others a PagedCache. Rings and pages count in full, even if part
    empty. One number takes `itemsize` bytes. Work it out by arithmetic: the sizes may be far too large to try.
    """
    raise NotImplementedError
