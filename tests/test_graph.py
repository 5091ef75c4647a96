"""A captured step does what the ordinary one does."""

from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import minidl
from minidl import Tensor, layers, ops, optim
from minidl.graph import Graph
from minidl.training.batches import IGNORED
from minidl.training.step import Step, make_optimizer
from tests.checking import assert_close
from tests.small_models import random_batch, small_model


def test_a_replay_reads_new_inputs_and_keeps_its_memory_to_itself(device):
    x = Tensor([1.0, 2.0], device=device)
    graph = Graph(lambda: (x * 2 + 1).sum(), x.array.device)
    others = [minidl.ones(2, device=device) for _ in range(20)]
    x.copy_([10, 20])
    assert graph().item() == 62
    assert all(other.tolist() == [1, 1] for other in others)


def test_each_replay_draws_a_new_dropout_mask(device):
    dropout, x = layers.Dropout(), minidl.ones(64, device=device)
    minidl.seed(1)
    expected = [dropout(x).tolist() for _ in range(2)]
    minidl.seed(1)
    graph = Graph(lambda: dropout(x), x.array.device)
    assert [graph().tolist() for _ in range(2)] == expected


def test_a_capture_cannot_ask_the_host(device):
    x = minidl.ones(1, device=device)
    with pytest.raises(RuntimeError, match="captured step"):
        Graph(x.item, x.array.device)
    assert (x + 1).item() == 2


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_replayed_steps_follow_a_plain_loop(precision, device):
    fast, plain = (small_model(z_weight=0.01).to(device) for _ in range(2))
    step, optimizer = Step(fast, make_optimizer(fast), precision=precision), make_optimizer(plain)
    for number in range(1, 5):
        inputs, targets = random_batch(number)
        optimizer.lr = 0.001 * number
        optimizer.zero_grad()
        with minidl.autocast(precision):
            loss = ops.cross_entropy(plain(inputs), targets)
        balance, z = layers.router_losses(plain)
        (loss + 0.01 * balance + 0.01 * z).backward()
        norm = optim.clip_grad_norm(plain.parameters(), 1.0)
        optimizer.step()
        results = step((inputs, targets), 0.001 * number)
        expected = [loss.item(), norm.item(), balance.item()]
        assert [results[key] for key in ("loss", "grad_norm", "balance")] == pytest.approx(expected, rel=1e-5)
        assert results["load"] == [block.mlp.router.load.tolist() for block in plain.blocks]


def test_slices_with_unequal_counts_give_the_whole_batchs_gradient(device):
    inputs, targets = random_batch(0, rows=5)
    targets[0, 1:], targets[3, :4] = IGNORED, IGNORED
    whole, sliced = (small_model(balance_weight=0).to(device) for _ in range(2))
    losses = [
        Step(m, make_optimizer(m), slices)((inputs, targets), 0)["loss"] for m, slices in ((whole, 1), (sliced, 3))
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)
    for a, b in zip(whole.parameters(), sliced.parameters(), strict=True):
        assert_close(b.grad, a.grad, 2e-5)


def test_a_replay_with_a_bad_index_or_gradient_changes_no_weight(device):
    model = small_model().to(device)
    step = Step(model, make_optimizer(model))
    for number in range(2):
        step(random_batch(number), 0.01)
    before = model.head.weight.numpy()
    with minidl.no_grad():
        model.norm.weight[0] = np.inf
    assert np.isnan(step(random_batch(2), 0.01)["loss"])
    with minidl.no_grad():
        model.norm.weight[0] = 1
    inputs, targets = random_batch(3)
    inputs[0, 0] = model.config.vocabulary
    with pytest.raises(IndexError, match="token id"):
        step((inputs, targets), 0.01)
    assert (model.head.weight.numpy() == before).all()


def test_a_capture_leaves_other_threads_alone(device):
    x = Tensor([1.0, 2.0], device=device)
    (x + x).numpy()
    with ThreadPoolExecutor(1) as pool:
        asked = []

        def step():
            asked.append(pool.submit(lambda: (x + x).tolist()))
            wait(asked, timeout=0.2)  # long enough for the other thread to run, if it may
            return x + x + x

        graph = Graph(step, x.array.device)
        assert asked[0].result() == [2, 4] and graph().tolist() == [3, 6]
