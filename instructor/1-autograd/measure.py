"""Put the parts together, and print the measurements for report.md. Run it with `python measure.py`."""

import time
import tracemalloc

import engine
import numpy as np
from graph import Node, add, apply, multiply, tanh


def loss_of(filters, head, signals, labels):
    """A convolutional classifier, in your rules alone."""
    patches = apply(engine.windows, signals, size=8, step=2)  # (batch, windows, 8)
    features = apply(engine.einsum, patches, filters, spec="bwk,fk->bwf")
    pooled = apply(engine.logsumexp, features, axis=1)  # a smooth maximum over time: (batch, filters)
    scores = apply(engine.einsum, pooled, head, spec="bf,fc->bc")
    rows = np.arange(len(labels))
    wrong = apply(engine.take, scores, index=(rows, 1 - labels))
    minus_right = apply(multiply, apply(engine.take, scores, index=(rows, labels)), Node(-np.ones(len(labels))))
    margins = apply(add, wrong, minus_right)
    losses = apply(engine.logaddexp, margins, Node(0.0))  # the cross-entropy of two classes
    return apply(engine.einsum, losses, Node(1 / len(labels)), spec="b,->")


def main():
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=64)
    waves = np.sin(np.arange(32) * (0.5 + 0.4 * labels[:, None]) + rng.uniform(0, 6, (64, 1)))
    signals = Node(waves + rng.normal(0, 0.3, waves.shape))
    weights = [Node(rng.normal(0, 0.3, (4, 8))), Node(rng.normal(0, 0.3, (4, 2)))]

    print("Telling slow waves from fast ones")
    for step in range(201):
        loss = loss_of(*weights, signals, labels)
        grads = engine.gradients(loss, weights, np.ones(()))
        if step % 50 == 0:
            print(f"  step {step:3}: loss {loss.value:.3f}")
        if step < 200:
            weights = [Node(weight.value - 0.05 * grad) for weight, grad in zip(weights, grads, strict=True)]

    print("How far (loss(w + h) - loss(w - h)) / 2h is from your gradient, along one direction")
    direction = rng.normal(size=(4, 8))
    for h in 10.0 ** -np.arange(1, 14, 2):
        up, down = (loss_of(Node(weights[0].value + d * direction), weights[1], signals, labels) for d in (h, -h))
        print(f"  h = {h:.0e}: {abs((up.value - down.value) / (2 * h) - np.sum(grads[0] * direction)):.1e}")

    print("A chain of 256 steps, forward and backward")
    x = rng.normal(size=50_000)
    for every in 1, 4, 16, 64, 256:
        tracemalloc.start()
        start = time.perf_counter()
        engine.chain(x, [tanh] * 256, every)[1](x)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"  every = {every:3}: at most {peak / x.nbytes:3.0f} arrays, {seconds:.2f} seconds")


if __name__ == "__main__":
    main()
