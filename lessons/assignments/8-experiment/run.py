"""Compare a mixture of experts with its two dense twins, using your functions. Run `python run.py --help`."""

import argparse
import itertools
import time
from functools import partial
from pathlib import Path

import numpy as np
from experiment import audit, compare, count_parameters, dense_twin, evaluate, train, training_flops
from given import Run

import minidl
from minidl import course, models, optim

BATCH, CONTEXT = 16, 64
MOE = models.Config.preset("tiny", layers=2, width=64, head_size=16, hidden=64, context=CONTEXT)


def batches(tokens, seed):
    rng = np.random.default_rng(seed)
    while True:
        yield tokens[rng.integers(len(tokens) - CONTEXT, size=(BATCH, 1)) + np.arange(CONTEXT + 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a file to train on. The default is Python's language reference")
    parser.add_argument("--budget", type=float, default=4e11, help="flops for each run")
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 3e-3, 1e-2, 3e-2])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    if len(args.seeds) < 2:
        parser.error("an interval needs at least two seeds")

    tokens = np.frombuffer(args.text.read_bytes() if args.text else course.text().encode(), np.uint8)
    training, *held_out = np.split(tokens, [len(tokens) * 8 // 10, len(tokens) * 9 // 10])
    configs = {
        "moe": MOE,
        "same_flops": dense_twin(MOE, lambda config: training_flops(config, CONTEXT), 4),
        "same_size": dense_twin(MOE, lambda config: count_parameters(config)[0], 4),
    }
    for name, config in configs.items():
        (total, active), flops = count_parameters(config), training_flops(config, CONTEXT)
        passes = args.budget / flops / len(training)
        print(f"{name}: {total:,} parameters, {active:,} active, {flops:,} flops a token, {passes:.1f} passes")

    print("\nmodel,rate,seed,flops,validation,test,seconds")
    runs = []
    for (name, config), rate, seed in itertools.product(configs.items(), args.rates, args.seeds):
        minidl.seed(seed)
        model, price, start = models.Transformer(config), partial(training_flops, config), time.perf_counter()
        optimizer = optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
        history = train(model, optimizer, batches(training, seed), price, args.budget, rate, config.balance_weight)
        if not history:
            parser.error(f"a budget of {args.budget:g} flops does not pay for one step of {name}")
        seconds = time.perf_counter() - start
        validation, test = (evaluate(model, text, CONTEXT, CONTEXT // 2, BATCH) for text in held_out)
        runs.append(Run(name, rate, seed, history[-1][0], validation, test))
        print(f"{name},{rate},{seed},{runs[-1].flops:.4g},{validation:.4f},{test:.4f},{seconds:.1f}", flush=True)

    print("\nfaults:", ", ".join(sorted(audit(runs, args.budget))) or "none")
    for rival in ["same_flops", "same_size"]:
        difference, low, high, winner = compare(runs, "moe", rival)
        outcome = f"{winner} wins" if winner else "too close to call"
        print(f"moe - {rival}: {difference:+.4f} nats, from {low:+.4f} to {high:+.4f}: {outcome}")


if __name__ == "__main__":
    main()
