"""Train a classifier made of your five parts. `python experiment.py --help` lists what can be changed."""

import argparse

import numpy as np
from network import BatchNorm, NormedDense, RowAdamW, SmoothedLoss, evaluate, fit
from spirals import spirals

import minidl
from minidl import Tensor, layers

COUNTS = np.array([600, 150, 15])  # the third class is rare

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
parser.add_argument("--seed", type=int, default=0, help="of the data, the model and the batches")
parser.add_argument("--epochs", type=int, default=30, help="passes over the data")
parser.add_argument("--weighted", action="store_true", help="weigh each class by one over its count")
parser.add_argument("--smoothing", type=float, default=0.0, help="of the labels")
parser.add_argument("--weight-decay", type=float, default=0.0, help="of the matrices")
options = parser.parse_args()

rng = np.random.default_rng(options.seed)
x, y = spirals(rng, COUNTS, noise=0.45)
test_x, test_y = spirals(rng, [1000, 1000, 1000], noise=0.45)
first, second, last = NormedDense(2, 48, rng), NormedDense(48, 48, rng), NormedDense(48, 3, rng)
model = layers.Sequential(first, layers.ReLU(), second, BatchNorm(48), layers.ReLU(), last)
first.calibrate(Tensor(x))
class_weights = 1 / COUNTS if options.weighted else np.ones(3)


def loss(logits, targets):
    return SmoothedLoss.apply(logits, targets, class_weights, options.smoothing)


optimizer = RowAdamW(model.parameters(), lr=0.02, weight_decay=options.weight_decay)
history = fit(model, loss, optimizer, x, y, options.epochs, 64, rng)
print(f"loss in the first and last epochs: {history[0]:.3f}, {history[-1]:.3f}")
print(f"balanced accuracy on new points:   {evaluate(model, test_x, test_y):.3f}")
for label in range(3):
    print(f"  class {label}: {evaluate(model, test_x[test_y == label], test_y[test_y == label]):.3f}")
print(f"mean length of the second layer's directions: {np.linalg.norm(second.direction.numpy(), axis=1).mean():.3f}")
print(f"mean size of that layer's gains:              {np.abs(second.gain.numpy()).mean():.3f}")
with minidl.no_grad():
    for name, mode in [("evaluation", False), ("training", True)]:
        guesses = model.train(mode)(Tensor(test_x)).numpy().argmax(axis=1)
        print(f"accuracy on all the new points as one batch, in {name} mode: {(guesses == test_y).mean():.3f}")
        guesses = np.concatenate([model(Tensor(part)).numpy().argmax(axis=1) for part in np.split(test_x, 1000)])
        print(f"  and in batches of three: {(guesses == test_y).mean():.3f}")
