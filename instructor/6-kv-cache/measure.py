"""Time your cache against the model's definition, and count its memory. Run `python measure.py`."""

import time

import numpy as np
from cache import PagedCache, RingCache, Session, cache_bytes
from given import Model, Pool, Settings


def new_session(model, pool):
    s = model.settings
    caches = [PagedCache(pool) if w is None else RingCache(w, s.pinned, s.kv_heads, s.head_size) for w in s.windows]
    return Session(model, caches)


def timed(function, ids):
    start = time.perf_counter()
    logits = function(ids)
    return logits[-1], 1000 * (time.perf_counter() - start)


def main():
    rng = np.random.default_rng(0)
    print("Milliseconds for one more token\nwindows            tokens   no cache    cache   largest error")
    for windows in [(None, None), (32, None), (32, 32)]:
        model = Model(Settings(width=128, head_size=32, windows=windows), rng)
        for length in [64, 256, 1024]:
            ids = rng.integers(model.settings.vocabulary, size=length)
            session = new_session(model, Pool(256, 16, model.settings.kv_heads, model.settings.head_size))
            session.feed(ids[:-9])
            steps = [timed(session.feed, [token]) for token in ids[-9:]]
            wanted, slow = timed(model.logits, ids)
            fast, error = np.median([ms for _, ms in steps]), np.abs(steps[-1][0] - wanted).max()
            print(f"{windows!s:18} {length:6} {slow:10.1f} {fast:8.2f} {error:15.1e}")

    print("\nMiB for 32 answers of 50 tokens to a prompt of 3,000, in a model of 24 blocks")
    print("page size   no windows   windows")
    for page_size in [1, 16, 256, 2048]:
        large = [Settings(kv_heads=8, heads=32, head_size=128, windows=w * 12) for w in [(None, None), (512, None)]]
        sizes = [cache_bytes(settings, 3000, [50] * 32, page_size, 2) / 2**20 for settings in large]
        print(f"{page_size:9} {sizes[0]:12.0f} {sizes[1]:9.0f}")


if __name__ == "__main__":
    main()
