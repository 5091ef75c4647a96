import numpy as np
import pytest
import torch

import minidl
from minidl import Tensor, layers, optim
from tests.checking import assert_close

SHAPES = [(3, 5), (1,), (4099,), (), (0, 2)]
OPTIMIZERS = [
    ("AdamW", {"lr": 0.01}),
    ("AdamW", {"lr": 0.1, "betas": (0.5, 0.95), "eps": 1e-2, "weight_decay": 0.3}),
    ("SGD", {"lr": 0.1}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 0.1}),
]


def make(library, name, parameters, options):
    groups = [{"params": parameters[:2]}, {"params": parameters[2:], "weight_decay": 0.0, "lr": 0.003}]
    return getattr(library, name)(groups, **options)


@pytest.mark.parametrize("name, options", OPTIMIZERS)
def test_the_update_is_pytorchs_with_clipping_groups_and_a_reload(name, options, device):
    rng = np.random.default_rng(0)
    ours = [Tensor(rng.standard_normal(shape), device=device, requires_grad=True) for shape in SHAPES]
    theirs = [torch.tensor(p.numpy(), requires_grad=True) for p in ours]
    optimizer, peer = make(optim, name, ours, options), make(torch.optim, name, theirs, options)
    for step in range(6):
        for i, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            grad = np.asarray(rng.standard_normal(mine.shape) * (1 if step % 2 else 0.01), np.float32)
            idle = (i, step) == (1, 2)  # a parameter with no gradient keeps its weight and its count of steps
            mine.grad, other.grad = (None, None) if idle else (Tensor(grad, device=device), torch.tensor(grad))
        assert_close(optim.clip_grad_norm(ours, 2.0), torch.nn.utils.clip_grad_norm_(theirs, 2.0), 1e-5)
        optimizer.step()
        peer.step()
        if step == 3:
            saved, optimizer = optimizer.state_dict(), make(optim, name, ours, {"lr": 9.0})
            optimizer.load_state_dict(saved)
    for mine, other in zip(ours, theirs, strict=True):
        assert_close(mine, other.detach(), 2e-6)


def test_a_weight_that_is_used_twice_is_updated_once():
    shared = layers.Dense(1, 1, bias=False)
    shared.load_state_dict({"weight": [[3.0]]})
    net = layers.Sequential(shared, shared)
    net(Tensor([1.0])).backward()
    optim.SGD(net.parameters() * 2, lr=0.25).step()
    assert shared.weight.item() == 3 - 0.25 * 6


def test_a_rounded_weight_follows_the_optimizer(device):
    dense, x = layers.Dense(8, 8).to(device), minidl.ones(2, 8, device=device)
    optimizer = optim.AdamW(dense.parameters(), lr=0.5)
    with minidl.autocast():
        dense(x).sum().backward()
        optimizer.step()
        rounded = dense(x)
    assert rounded.dtype == "bfloat16" and dense.weight.dtype == dense.weight.grad.dtype == "float32"
    assert_close(rounded, dense(x), 3e-2)


def test_the_schedule():
    rates = [optim.warmup_cosine(step, 750, 3.0) for step in (1, 50, 400, 750, 900)]
    assert rates == pytest.approx([0.06, 3, 1.65, 0.3, 0.3])
