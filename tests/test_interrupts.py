"""Ctrl-C at any moment is raised, and leaves the process usable."""

import gc
import itertools
import signal
import sys
import time
from contextlib import suppress

import numpy as np
import pytest

import minidl
from minidl import layers, ops, optim
from tests.programs import run_python
from tests.small_models import lively_model, random_batch


def interrupt(count, device):
    model, writer = lively_model(layers=1).to(device), lively_model(1, layers=1).to(device)
    optimizer, batch = optim.AdamW(model.parameters(), 1e-4), random_batch(0)
    w = minidl.ones(2, 2, device=device, requires_grad=True)

    def plain():
        with minidl.autocast():
            loss = ops.cross_entropy(model(batch[0]), batch[1])
        optimizer.zero_grad()
        (loss + 0.01 * layers.balance_loss(model)).backward()
        optim.clip_grad_norm(model.parameters(), 1.0)
        optimizer.step()
        return loss

    def from_the_start():
        step = minidl.capture(plain)
        return [step() for _ in range(4)]

    captured = minidl.capture(plain)
    works = [plain, lambda: captured().item(), from_the_start, lambda: writer.generate([1, 2], 6)]
    seconds = []
    for work in works * 2:  # the first round compiles
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    written, rng, unraisable = works[-1](), np.random.default_rng(0), []
    sys.unraisablehook = unraisable.append
    signal.signal(signal.SIGALRM, signal.default_int_handler)

    for number, (work, usual) in zip(range(count), itertools.cycle(zip(works, seconds[4:], strict=True)), strict=False):
        with suppress(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-5, usual))
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                work()
            time.sleep(1)
            pytest.fail(f"interrupt {number} was lost: {unraisable}")
        product = w @ w
        assert product.requires_grad and product.dtype == "float32", f"a mode is stuck after interrupt {number}"
        loss = (captured if number % 8 < 4 else plain)()
        assert np.isfinite(loss.item()) and all(np.isfinite(p.grad.numpy()).all() for p in model.parameters())
        assert model.blocks[0].mlp.load.sum().item() == 2 * batch[0].size
        assert work is not works[-1] or work() == written
    assert not unraisable

    twin = lively_model(layers=1).to(device)
    twin.load_state_dict(model.state_dict())
    with minidl.autocast():
        assert ops.cross_entropy(twin(batch[0]), batch[1]).item() == captured().item()
    print(count, "survived")


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="there is no timer to interrupt with")
@pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.long)])
def test_no_interrupt_is_lost_and_none_does_harm(count, device):
    program = f"from tests.test_interrupts import interrupt; interrupt({count}, {device!r})"
    assert run_python(program, timeout=1200) == f"{count} survived"


def list_finalizers():
    model, batch, called = lively_model(layers=1), random_batch(0), []
    step = minidl.capture(lambda x: ops.cross_entropy(model(x), batch[1]).backward())
    for _ in range(5):
        step(batch[0])
    gc.collect()  # what the compiler left
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    step = model = None
    gc.collect()
    sys.setprofile(None)
    print(called)


def test_no_python_runs_when_a_captured_step_is_freed():
    """Python drops an interrupt that arrives in a __del__ or in a weak reference's callback."""
    assert run_python("from tests.test_interrupts import list_finalizers; list_finalizers()") == "[]"
