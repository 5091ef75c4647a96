"""Train a mixture of experts made of your functions, with each remedy for collapse. Run `python train.py --help`."""

import argparse

import numpy as np
import routing

import minidl
from minidl import Function, Tensor, layers, optim

SEQUENCES, LENGTH, WIDTH, EXPERTS, K = 4, 64, 16, 8, 2
TOKENS = SEQUENCES * LENGTH
CAPACITY = TOKENS * K // EXPERTS * 5 // 4  # a quarter more than an even share


class Dispatch(Function):
    def forward(self, x, choices, slots):
        self.routes = choices, slots
        return Tensor(routing.dispatch(x.numpy(), choices, slots, EXPERTS, CAPACITY))

    def backward(self, grad):
        return Tensor(routing.dispatch_backward(grad.numpy(), *self.routes))


class Combine(Function):
    def forward(self, outputs, weights, choices, slots):
        self.arguments = outputs.numpy(), weights.numpy(), choices, slots
        return Tensor(routing.combine(*self.arguments))

    def backward(self, grad):
        return tuple(map(Tensor, routing.combine_backward(grad.numpy(), *self.arguments)))


class Task:
    """Tokens of eight kinds, each with its own linear map to learn. One linear expert cannot serve them all."""

    def __init__(self, rng):
        self.rng = rng
        self.centres = rng.normal(size=(8, WIDTH))
        self.maps = rng.normal(size=(8, WIDTH, WIDTH)) / np.sqrt(WIDTH)
        self.offset = 3 * rng.normal(size=WIDTH)

    def batch(self):
        kinds, noise = self.rng.integers(8, size=TOKENS), self.rng.normal(size=(TOKENS, WIDTH))
        return self.centres[kinds] + 0.5 * noise + self.offset, np.einsum("ti,tij->tj", noise, self.maps[kinds])


def train(remedy, seed, steps):
    """(loss, share of routes dropped, each expert's share of the load), averaged over the last tenth of the steps."""
    minidl.seed(seed)
    task, balancer = Task(np.random.default_rng(seed)), routing.Balancer(EXPERTS)
    router, experts = layers.Dense(WIDTH, EXPERTS, bias=False), layers.Parameter(np.zeros((EXPERTS, WIDTH, WIDTH)))
    optimizer, history = optim.AdamW([router.weight, experts], weight_decay=0), []
    for step in range(1, steps + 1):
        tokens, targets = task.batch()
        if remedy == "recentre":
            with minidl.no_grad():
                router.weight.copy_(routing.recentre(router.weight.numpy(), tokens))
        x = Tensor(tokens)
        logits = router(x)
        weights, choices = routing.choose(logits, balancer.bias, K, 4, 2)
        slots = routing.assign_slots(choices, weights.numpy(), EXPERTS, CAPACITY)
        y = Combine.apply(Dispatch.apply(x, choices, slots) @ experts, weights, choices, slots)
        loss = total = ((y - targets) ** 2).mean()
        if remedy == "loss":
            shape, real = (SEQUENCES, LENGTH, -1), np.ones((SEQUENCES, LENGTH), bool)
            total = loss + 0.1 * routing.balance_loss(logits.reshape(shape), choices.reshape(shape), real)
        optimizer.zero_grad()
        total.backward()
        optimizer.lr = optim.warmup_cosine(step, steps, peak=0.02)
        optimizer.step()
        load = np.bincount(choices.ravel(), minlength=EXPERTS)
        if remedy == "bias":
            balancer.update(load)
        history.append([loss.item(), (slots < 0).mean(), *load / load.sum()])
    loss, dropped, *shares = np.mean(history[-steps // 10 :], axis=0)
    return loss, dropped, shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("remedy     loss  dropped   each expert's share of the load")
    for remedy in ["none", "loss", "recentre", "bias"]:
        loss, dropped, shares = train(remedy, args.seed, args.steps)
        print(f"{remedy:9} {loss:5.3f} {dropped:8.0%}  ", *(f"{share:4.0%}" for share in shares))


if __name__ == "__main__":
    main()
