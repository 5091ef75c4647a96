"""Train a small language model made of your blocks, on packed paragraphs. Run `python train.py --help`."""

import argparse

import numpy as np
from block import block, norm
from given import Settings, first_weights

import minidl
from minidl import course, layers, ops, optim

BATCH, CONTEXT = 8, 64


class Model(layers.Layer):
    def __init__(self, settings, rng):
        self.settings = settings
        self.embedding = layers.Embedding(256, settings.width)
        self.blocks = [
            {name: layers.Parameter(values) for name, values in first_weights(settings, rng).items()} for _ in range(2)
        ]
        self.gain = layers.Parameter(np.zeros(settings.width))
        self.head = layers.Dense(settings.width, 256, bias=False)

    def forward(self, ids, documents):
        x = self.embedding(ids)
        for weights in self.blocks:
            x = block(x, documents, weights, self.settings)
        return self.head(norm(x, self.gain, 1, self.settings.eps))


def pack(paragraphs, rng):
    """(2, bytes): the paragraphs end to end in a random order, and under each byte its paragraph's number."""
    shuffled = [np.frombuffer(paragraphs[i].encode() + b"\n", np.uint8) for i in rng.permutation(len(paragraphs))]
    return np.stack([np.concatenate(shuffled), np.repeat(np.arange(len(shuffled)), [len(p) for p in shuffled])])


def batch_loss(model, packed, rng, one_document):
    ids, documents = packed[:, rng.integers(packed.shape[1] - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]
    targets = np.where(documents[:, 1:] == documents[:, :-1], ids[:, 1:], -100)  # no guessing across a boundary
    labels = np.zeros_like(documents) if one_document else documents
    return ops.cross_entropy(model(ids[:, :-1], labels[:, :-1]), targets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--window", type=int, default=Settings.window)
    parser.add_argument("--rotary", type=int, default=Settings.rotary, choices=range(2, Settings.head_size + 1, 2))
    parser.add_argument("--cap", type=float, default=Settings.cap, help="0 for no cap")
    parser.add_argument("--one-document", action="store_true", help="let attention cross from paragraph to paragraph")
    args = parser.parse_args()

    paragraphs = course.text().split("\n\n")
    cut = len(paragraphs) * 9 // 10
    rng, fixed = np.random.default_rng(args.seed), np.random.default_rng(0)
    training, held_out = pack(paragraphs[:cut], rng), pack(paragraphs[cut:], fixed)
    minidl.seed(args.seed)
    model = Model(Settings(window=args.window, rotary=args.rotary, cap=args.cap or None), rng)
    optimizer = optim.AdamW(model.parameters())
    for step in range(1, args.steps + 1):
        loss = batch_loss(model, training, rng, args.one_document)
        optimizer.zero_grad()
        loss.backward()
        optimizer.lr = optim.warmup_cosine(step, args.steps, peak=1e-2)
        optimizer.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")
    with minidl.no_grad():
        losses = [batch_loss(model, held_out, fixed, args.one_document).item() for _ in range(50)]
    print(f"held-out loss: {np.mean(losses):.3f} nats per byte")


if __name__ == "__main__":
    main()
