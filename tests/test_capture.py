"""A captured function gives the plain function's bits, or says why it cannot."""

import dataclasses
import gc
import types
import weakref
from collections import deque
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import minidl
from minidl import CaptureError, Tensor, inspection, layers, ops, optim
from minidl.core.capture import MOST_REPLAYS
from minidl.runtime.borrowed import own_memory
from tests.small_models import random_batch, small_model

pytestmark = pytest.mark.filterwarnings("error")
SCALE = 1.0


def counted(function, **options):
    """The captured function, and a list that grows whenever its Python runs."""
    runs = []

    def noting(*args, **others):
        runs.append(1)
        return function(*args, **others)

    return minidl.capture(noting, **options), runs


def bits(*tensors):
    return [None if x is None else (x.shape, x.dtype, x.numpy().tobytes()) for x in tensors]


# The property


class Smoothed(layers.Layer):
    """It has a buffer that it writes into, one that it replaces, and a Python number."""

    def __init__(self):
        self.mean, self.count, self.gain = layers.Buffer(np.zeros(4)), layers.Buffer(0), 1.0

    def forward(self, x):
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * x.mean(0)
            self.count += 1
        return (x - self.mean) * self.gain


class World:
    """Everything that a step may depend on, and the ways to change it."""

    def __init__(self, device, wrap, kind):
        minidl.seed(0)
        self.net = layers.Sequential(layers.Dense(3, 4), Smoothed(), layers.Dropout(0.25), layers.MoE(4, 3, 3, 2))
        self.net.to(device)
        self.optimizer = kind(self.net.parameters(), lr=0.01)
        self.first = {name: x.clone() for name, x in self.net.state_dict().items()}
        self.device, self.rows, self.dtype, self.factor, self.clip, self.taped = device, 2, "float32", 1.0, 1.0, True
        self.as_tensor, self.rng, self.kept = False, np.random.default_rng(0), []
        self.step = wrap(self.plain_step)

    def plain_step(self, batch, factor):
        x = batch["x"] if isinstance(batch["x"], Tensor) else Tensor(batch["x"] * 2, device=self.device)
        loss = ops.cross_entropy(self.net(x), batch["y"]) * factor + 0.1 * layers.balance_loss(self.net)
        if loss.requires_grad:
            loss.backward()
            optim.clip_grad_norm(self.net.parameters(), self.clip)
            self.optimizer.step()
            if self.rows > 1:  # or else the gradients add up from call to call
                self.optimizer.zero_grad()
        return loss, self.net[3].load

    def call(self):
        x, y = self.rng.normal(size=(self.rows, 3)), self.rng.integers(4, size=self.rows)
        batch = {"x": Tensor(x, device=self.device) if self.as_tensor else x, "y": y}
        with minidl.autocast(self.dtype):
            step = self.step if self.taped else minidl.no_grad()(self.step)
            self.kept += [*step(batch, self.factor), self.net[0].weight.grad]

    def change(self, what, value):
        net = self.net
        if what == "lr":
            self.optimizer.lr = value
        elif what == "decay":
            self.optimizer.param_groups[0]["weight_decay"] = value
        elif what == "mode":
            net.train(value)
        elif what == "freeze":
            net[0].bias.requires_grad = value
        elif what == "load":
            net.load_state_dict(self.first)
        elif what == "reload the optimizer":
            self.optimizer.load_state_dict(self.optimizer.state_dict())
        elif what == "gain":
            net[1].gain = value
        elif what == "layer":
            net.layers[2] = layers.Dropout(value)
        elif what == "seed":
            minidl.seed(value)
        else:
            setattr(self, what, value)

    def state(self):
        states = [x for p in self.net.parameters() for x in self.optimizer.state[p].values() if isinstance(x, Tensor)]
        grads = [p.grad for p in self.net.parameters()]
        return bits(*self.net.state_dict().values(), *grads, *states, self.net[3].load)


CHANGES = {
    "lr": [0.0, 0.001, 0.1], "decay": [0.0, 0.5], "mode": [True, False], "freeze": [True, False], "load": [None],
    "reload the optimizer": [None], "gain": [1.0, 2, 0.5], "layer": [0.0, 0.5], "seed": [1], "rows": [1, 2, 3],
    "dtype": ["float32", "bfloat16"], "factor": [1.0, 1, -0.0, 3.0], "clip": [0.01, 1.0], "taped": [True, False],
    "as_tensor": [True, False],
}  # fmt: skip
CHANGE = st.sampled_from([(what, value) for what, values in CHANGES.items() for value in values])
KINDS = st.sampled_from([optim.AdamW, lambda parameters, lr: optim.SGD(parameters, lr, momentum=0.9)])
SLOW = dict(deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck))


def check_same_bits(device, kind, script):
    def history(wrap):
        world, states = World(device, wrap, kind), []
        for change, calls in script:
            world.change(*change)
            for _ in range(calls):
                world.call()
            states.append(world.state())
        return world, states + bits(*world.kept)

    (_, expected), (world, actual) = history(lambda step: step), history(minidl.capture)
    assert actual == expected
    assert world.step.replays or max(calls for _, calls in script) < 4


@settings(max_examples=40, **SLOW)
@given(kind=KINDS, script=st.lists(st.tuples(CHANGE, st.integers(1, 6)), min_size=4, max_size=12))
def test_the_same_bits_whatever_changes_between_calls(device, kind, script):
    check_same_bits(device, kind, script)


@pytest.mark.emulated
@settings(max_examples=4, **SLOW)
@given(kind=KINDS, script=st.lists(st.tuples(CHANGE, st.integers(2, 4)), min_size=3, max_size=4))
def test_the_same_bits_on_the_emulator(kind, script):
    check_same_bits("emulator", kind, script)


def test_each_change_is_followed_by_a_function_that_is_being_replayed(device):
    for what, values in CHANGES.items():
        check_same_bits(device, optim.AdamW, [(("seed", 0), 5), *(((what, value), 5) for value in values)])


# Inputs and results


def test_it_is_traced_on_calls_1_2_3_4_8_and_16(device, monkeypatch):
    monkeypatch.setattr("minidl.core.capture.replay.TIME_FOR_CHECKS", 1e-9)
    double, runs = counted(lambda x: x * 2)
    traced = []
    for number in range(1, 21):
        before = len(runs)
        assert double(Tensor(number, device=device)).item() == 2 * number
        traced += [number] * (len(runs) - before)
    assert traced == [1, 2, 3, 4, 8, 16]


def test_a_result_is_the_callers_to_keep(device):
    w = minidl.ones(2, device=device, requires_grad=True)

    @minidl.capture
    def step(x):
        w.grad = None
        (w * x).sum().backward()
        return {"x": x, "view": x.reshape(2, 1), "w": w, "pair": (x + 1, 7)}

    kept = [(step(x), w.grad, x) for x in (Tensor([n, -n], dtype="float32", device=device) for n in range(10))]
    for n, (result, grad, x) in enumerate(kept):
        assert result["x"] is x and result["w"] is w and result["pair"][1] == 7
        assert grad.tolist() == result["view"].reshape(2).tolist() == [n, -n]
        assert result["pair"][0].tolist() == [n + 1, 1 - n]


def replayed_step(device, monkeypatch):
    """A weight, and a step that has been captured, after which its gradient is `[n, n]`."""
    monkeypatch.setattr("minidl.core.capture.replay.TIME_FOR_CHECKS", 1e-9)
    w = minidl.ones(2, device=device, requires_grad=True)

    @minidl.capture
    def step(x, ids):
        w.grad = None
        (w * x)[ids].sum().backward()

    def call(n, ids=(0, 1)):
        step(np.full(2, n, np.float32), np.array(ids))

    for n in range(17):  # the next trace is at call 32
        call(n)
    return w, call


def test_a_gradient_that_nobody_has_kept_is_not_made_again(device, monkeypatch):
    w, call = replayed_step(device, monkeypatch)
    first = weakref.ref(w.grad.array.storage)
    for n in range(3):
        call(n)
        assert w.grad.array.storage is first() and w.grad.tolist() == [n, n]


@pytest.mark.parametrize(
    "keep", [lambda grad: grad, Tensor.detach, lambda grad: grad.reshape(2, 1)], ids=["itself", "array", "storage"]
)
def test_a_gradient_that_is_kept_stays_as_it_was(keep, device, monkeypatch):
    w, call = replayed_step(device, monkeypatch)
    call(1)
    kept = keep(w.grad)
    call(2), call(3)
    assert kept.reshape(2).tolist() == [1, 1] and w.grad.tolist() == [3, 3]


def test_a_weak_reference_to_an_old_gradient_dies(device, monkeypatch):
    w, call = replayed_step(device, monkeypatch)
    old = weakref.ref(w.grad)
    call(1)
    assert old() is None


@pytest.mark.parametrize("change", ["replace", "write", "move", "tape"])
def test_a_gradient_that_is_changed_between_calls_is_new_again(change, device, monkeypatch):
    w, call = replayed_step(device, monkeypatch)
    if change == "replace":
        old, w.grad = w.grad, w.grad * 2  # so it has as many references as before
    elif change == "write":
        w.grad *= 2
    elif change == "move":
        own_memory(w.grad.array.storage)  # as another capture does to what it reads
    else:
        w.grad.source = (w * 2).source
    call(5)
    assert w.grad.tolist() == [5, 5] and not w.grad.requires_grad
    assert change != "replace" or old.tolist() == [16, 16]


def test_a_replay_that_fails_leaves_no_half_written_gradient(monkeypatch):
    w, call = replayed_step("cpu", monkeypatch)
    with pytest.raises(IndexError):
        call(1, ids=(0, 2))
    assert w.grad is None


def test_a_result_may_be_the_next_input_and_an_input_may_be_written(device):
    @minidl.capture
    def swap(a, b):
        b += 1
        return b + a, a

    a, b = (minidl.zeros(1, device=device) for _ in range(2))
    x, y = 0, 0
    for _ in range(12):
        old, (a, b) = b, swap(a, b)
        x, y, written = y + 1 + x, x, y + 1
        assert (a.item(), b.item(), old.item()) == (x, y, written)


def test_an_argument_that_is_also_reached_in_another_way(device):
    total = minidl.zeros(1, device=device)

    @minidl.capture
    def add(x, y):
        total.copy_(total + 1)
        y += 1
        return x + total

    other = minidl.zeros(1, device=device)
    for n in range(1, 13):
        x = total if n % 3 == 0 else other if n % 3 == 1 else minidl.zeros(1, device=device)
        assert add(x, other).item() == (n if n % 3 == 2 else 2 * n)


def test_state_that_is_carried_from_call_to_call(device):
    state = types.SimpleNamespace(a=minidl.ones(1, device=device), b=minidl.ones(1, device=device))
    h = minidl.zeros(1, device=device)

    def step():
        nonlocal h
        state.a, state.b, h = state.b, state.a + state.b, h + 1

    step, runs = counted(step)
    history, (a, b) = [], (1, 1)
    for n in range(20):
        if n == 12:
            h = minidl.zeros(1, device=device)
        step()
        a, b = b, a + b
        history.append((state.a, h, a, n % 12 + 1))
    assert all((x.item(), y.item()) == (a, count) for x, y, a, count in history) and len(runs) < 12


def test_a_tensor_that_is_rebound_outside_becomes_an_input(device):
    batch = None
    double, runs = counted(lambda: batch * 2)
    for n in range(20):
        batch = Tensor(n, device=device)
        assert double().item() == 2 * n
    assert len(runs) < 12


def test_a_tensor_that_the_function_leaves_in_a_list_has_its_values(device):
    log = []
    step = minidl.capture(lambda x: log.append(x + 1))
    for n in range(4):
        step(Tensor(n, device=device))
    assert [x.item() for x in log] == [1, 2, 3, 4]


def test_numpy_arrays_are_live_through_numpys_own_operations(device):
    table = minidl.randn(9, 5, device=device)

    def plain(ids):
        inputs, targets = ids[:, :-1].astype(np.int32), np.where(ids[:, 1:] == 0, 4, ids[:, 1:] % 5)
        logits = table[inputs]
        return ops.cross_entropy(logits, targets) / (ids > 0).sum() + logits[np.arange(2), ids[:, 0] % 3, 1:].sum()

    fast, runs = counted(plain)
    for seed in range(15):
        ids = np.random.default_rng(seed).integers(9, size=(2, 4)).astype(np.uint8)
        assert bits(fast(ids)) == bits(plain(ids))
    assert len(runs) < 10


@pytest.mark.parametrize(
    "pick",
    [
        lambda x, i, j: x[i], lambda x, i, j: x[:, i], lambda x, i, j: x[i, :, j], lambda x, i, j: x[..., j, None],
        lambda x, i, j: x[None, 1:, i, j], lambda x, i, j: x[1, :, i], lambda x, i, j: x[i[0, 0]],
        lambda x, i, j: x[[0, 1, 2], j], lambda x, i, j: x[np.array([True, False, True, True]), j, ...],
    ],
)  # fmt: skip
def test_tensors_as_indices(pick, device):
    values = np.arange(60.0).reshape(4, 3, 5)
    x, fast = Tensor(values, device=device), minidl.capture(pick)
    for seed in range(6):
        i, j = (np.random.default_rng(seed).integers(-3, 3, shape) for shape in ((2, 1), 3))
        assert fast(x, Tensor(i, device=device), Tensor(j, device=device)).tolist() == pick(values, i, j).tolist()


def test_random_numbers_are_new_at_every_call(device):
    def draw():
        return layers.Dropout()(minidl.randn(16, device=device))

    results = []
    for function in draw, minidl.capture(draw):
        minidl.seed(1)
        results.append(bits(*(function() for _ in range(9))))
    assert results[0] == results[1] and len(set(results[0])) == 9


def test_the_number_of_captures_is_bounded_and_their_memory_is_freed(device):
    total = minidl.capture(lambda x: x.sum())
    for size in range(1, 3 * MOST_REPLAYS):
        assert [total(minidl.ones(size, device=device)).item() for _ in range(3)] == [size] * 3
    assert len(total.replays) == MOST_REPLAYS
    (arena,) = map(weakref.ref, total.memory.arenas.values())
    del total
    gc.collect()
    assert arena() is None


def test_methods_keywords_records_and_nesting(device):
    @dataclasses.dataclass
    class Result:
        y: Tensor

    class Net(layers.Layer):
        gain = 2

        @minidl.capture
        def forward(self, x, *, shift=0):
            return Result(x * self.gain + shift)

    nets = Net(), Net()
    both = minidl.capture(lambda x: nets[0](x).y + nets[1](x, shift=x).y)
    for n in range(12):
        nets[1].gain = gain = 2 + n // 6
        x = Tensor(n, device=device)
        assert both(x).item() == (3 + gain) * n and nets[1](x, shift=1).y.item() == gain * n + 1


# Python state


def scaled(x):
    return x * SCALE


def test_a_global_is_followed_even_in_a_function_that_it_calls(device, monkeypatch):
    step = minidl.capture(lambda x: scaled(x) + 1)
    for n in range(30):
        monkeypatch.setitem(globals(), "SCALE", float(n // 6))
        assert step(minidl.ones(1, device=device)).item() == n // 6 + 1


@pytest.mark.parametrize("size", [3, 100_000])
def test_attributes_items_and_arrays_are_followed(size, device):
    class Settings:
        shift = 0

        @property
        def twice(self):
            return 2 * self.shift

    options, items, array, other = Settings(), {"scale": [1]}, np.zeros(size), types.SimpleNamespace(unread=0, x=1)
    step, runs = counted(lambda x: x * items["scale"][0] * other.x + options.twice + Tensor(array, device=device).max())
    changes = [
        lambda: setattr(Settings, "shift", 1), lambda: setattr(options, "shift", 2), lambda: array.fill(5),
        lambda: items["scale"].insert(0, 3), lambda: items.update(scale=[4]), lambda: setattr(other, "x", 2),
    ]  # fmt: skip
    for change in changes:
        change()
        for _ in range(14):
            other.unread += 1
            expected = items["scale"][0] * other.x + options.twice + array.max()
            assert step(minidl.ones(1, device=device)).item() == expected
    assert len(runs) < 50


def test_a_counter_that_it_uses_is_followed_and_named(device):
    calls = 0

    @minidl.capture
    def step(x):
        nonlocal calls
        calls += 1
        return x * (2 if calls > 20 else 1)

    with pytest.warns(UserWarning, match="calls keeps changing"):
        assert [step(minidl.ones(1, device=device)).item() for _ in range(60)] == [1] * 20 + [2] * 40


def test_a_switch_that_it_sets_is_set_by_every_call(device):
    net = layers.Dropout(1.0)
    step = minidl.capture(lambda x: net.train()(x))
    for _ in range(10):
        net.eval()
        assert step(minidl.ones(1, device=device)).item() == 0 and net.training


def test_state_that_no_guard_sees_is_an_error_on_the_third_call(device):
    rng = np.random.default_rng(0)
    step = minidl.capture(lambda x: x + rng.random())
    x = minidl.ones(1, device=device)
    step(x), step(x)
    with pytest.raises(CaptureError, match=r"(?s)Python state that changes.*x \+ rng.random\(\)"):
        step(x)


def test_state_that_changes_late_is_found_by_a_later_trace(device):
    hidden = iter([1] * 5 + [2] * 99)  # it moves on only when the function is traced
    step = minidl.capture(lambda x: x * next(hidden))
    with pytest.raises(CaptureError, match="stale"):
        for _ in range(16):
            step(minidl.ones(1, device=device))


# What is refused


@pytest.mark.parametrize(
    "read",
    [
        lambda x: x.sum().item(),
        lambda x: 1 if x.sum() > 0 else 2,
        lambda x: x[x > 0],
        lambda x: repr(x),
        lambda x: np.sin(x),
    ],
)
def test_reading_a_value_names_the_users_line(read, device):
    with pytest.raises(CaptureError, match=rf'test_capture.py", line {read.__code__.co_firstlineno}\n'):
        minidl.capture(read)(minidl.ones(2, device=device))
    assert (minidl.ones(1, device=device) + 1).item() == 2


@pytest.mark.parametrize("use", [lambda a: float(a[0]), lambda a: a.tolist(), lambda a: a.fill(0), lambda a: a + 1])
def test_what_cannot_be_done_with_a_numpy_argument(use):
    step = minidl.capture(use)
    with pytest.raises(CaptureError, match="NumPy array"):
        for _ in range(2):
            step(np.ones(2))


def test_a_fallback_is_told_once_and_no_call_is_lost(device):
    rng = np.random.default_rng(0)
    for disturb in lambda x: x.item(), lambda x: x + rng.random():
        reasons, total = [], minidl.zeros(1, device=device)

        def step(x, disturb=disturb, total=total):
            total += x
            disturb(x)

        step = minidl.capture(step, fallback=reasons.append)
        for _ in range(9):
            step(minidl.ones(1, device=device))
        assert total.item() == 9 and len(reasons) == 1


def test_backward_outside_is_an_error_and_a_taped_argument_gets_its_gradient(device):
    w = minidl.ones(1, device=device, requires_grad=True)
    square = minidl.capture(lambda x: (x * x).sum())
    for _ in range(5):
        square(w * 3).backward()
    assert w.grad.item() == 5 * 18
    square(w)
    with pytest.raises(RuntimeError, match="keeps no tape"):
        square(w).backward()


def test_a_failed_trace_leaves_everything_as_it_was(device):
    w, fail = minidl.ones(1, device=device, requires_grad=True), iter([False, True, False, False])
    optimizer = optim.SGD([w], lr=1.0)

    @minidl.capture
    def step():
        optimizer.zero_grad()
        (w * 2).sum().backward()
        optimizer.step()
        if next(fail):
            raise KeyError

    step()
    with pytest.raises(KeyError):
        step()
    assert (w.item(), w.grad.item(), optimizer.state[w]["step"]) == (-1, 2, 1)
    step(), step()
    assert w.item() == -5


@pytest.mark.parametrize("kind", [optim.AdamW, optim.SGD])
def test_a_bad_index_raises_by_the_next_read_and_changes_no_weight(kind, device):
    check_bad_index(kind, device)


@pytest.mark.emulated
def test_a_bad_index_on_the_emulator():
    check_bad_index(optim.SGD, "emulator")


def check_bad_index(kind, device):
    net = layers.Sequential(layers.Embedding(5, 4), layers.Dense(4, 5)).to(device)
    optimizer = kind(net.parameters(), lr=0.1)

    @minidl.capture
    def step(ids, targets):
        loss = ops.cross_entropy(net(ids), targets)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    good = np.array([1, 2])
    for bad in (np.array([1, 5]), good), (good, np.array([-1, 0])):
        for _ in range(5):
            step(good, good)
        before = bits(*net.parameters())
        with pytest.raises(IndexError, match="from 0 to 4"):
            step(*bad).item()
        assert bits(*net.parameters()) == before
        step(good, good).item()
        assert bits(*net.parameters()) != before


# Living with the rest


def test_under_an_instrument_it_runs_the_plain_function():
    model, calls = small_model(), []
    forward = minidl.capture(minidl.no_grad()(lambda ids: model(ids)))
    ids = random_batch(0)[0]
    for _ in range(6):
        forward(ids)
    with minidl.override("rms_norm", lambda x, weight, eps: calls.append(1) or x):
        forward(ids), forward(ids)
    assert len(calls) == 2 * 9 and "attention" in inspection.profile(lambda: forward(ids)).kernels
    assert bits(forward(ids)) == bits(model(ids))


def test_gradients_pass_from_one_captured_function_to_another(device):
    def train(wrap):
        model = small_model().to(device)
        optimizer = optim.AdamW(model.parameters())
        add = wrap(lambda inputs, targets: ops.cross_entropy(model(inputs), targets).backward())
        clip, update = wrap(lambda: optim.clip_grad_norm(model.parameters(), 0.1)), wrap(optimizer.step)
        for number in range(8):
            optimizer.zero_grad()
            for part in range(3):
                add(*random_batch(3 * number + part))
            clip(), update()
        return bits(*model.parameters()), [getattr(function, "replays", None) for function in (add, clip, update)]

    (expected, _), (actual, replays) = train(lambda function: function), train(minidl.capture)
    assert actual == expected and all(replays)


def test_a_trace_leaves_other_threads_alone(device):
    x = Tensor([1.0, 2.0], device=device)
    with ThreadPoolExecutor(1) as pool:

        @minidl.capture
        def step():
            (answer,), _ = wait([pool.submit(lambda: (x + x).tolist())])
            assert answer.result() == [2, 4]
            return x + x + x

        assert [step().tolist() for _ in range(5)] == [[3, 6]] * 5


def test_a_deque_is_guarded_as_a_list_is():
    recent = deque([Tensor(0.0), Tensor(0.0)], maxlen=2)
    difference = minidl.capture(lambda: recent[1] - 2 * recent[0])
    for number in range(1, 20):
        recent.append(Tensor(float(number)))
        assert difference().item() == number - 2 * (number - 1)


def test_drawing_on_the_host_is_warned_of():
    seldom_dropped = minidl.capture(lambda x: x * (np.random.random() > 1e-9))
    with pytest.warns(UserWarning, match="cannot draw again"):
        for _ in range(3):
            seldom_dropped(Tensor(1.0))
