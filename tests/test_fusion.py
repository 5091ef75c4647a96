"""A captured step on a GPU is fused, and keeps the plain function's bits. Without --device cuda, on the emulator."""

from collections import Counter

import numpy as np
import pytest

import minidl
from minidl import layers, models, ops, optim
from minidl.cuda import fused
from minidl.runtime.device import get_device
from minidl.runtime.fusion import gathering, rewrites
from minidl.training.recipes import RECIPES, make_optimizer

SIZES = dict(vocabulary=24, width=16, layers=1, heads=2, kv_heads=1, head_size=16, experts=3, hidden=8)


@pytest.fixture
def gpu(device):
    return "cuda" if device == "cuda" else "emulator"


def bits(value):
    if isinstance(value, list | tuple):
        return [bits(item) for item in value]
    values = value.numpy()
    return values.dtype, values.shape, np.where(values != values, 7, values).astype(values.dtype).tobytes()


def kernels_in(captured):
    return Counter(step.contract.name for step in captured.replays[0].program.steps if step.contract)


def compare(make, calls=2):
    """`make` returns a function, and what gives each call's arguments. Returns the kernels of the replay."""
    results = []
    for wrap in (lambda function: function), minidl.capture:
        minidl.seed(0)
        function, arguments = make()
        function = wrap(function)
        results.append([bits(function(*arguments(number))) for number in range(calls)])
    assert results[0] == results[1]
    return kernels_in(function)


def training(gpu, precision="bfloat16", recipe="adamw", shape=(2, 5), **sizes):
    def make():
        model = models.Transformer(models.Config(**SIZES | sizes))
        optimizer = make_optimizer(model.to(gpu), 0.01, RECIPES[recipe], precision)

        def step(ids, targets):
            with minidl.autocast(precision):
                loss = ops.cross_entropy(model(ids), targets)
            optimizer.zero_grad()
            (loss + 0.01 * layers.balance_loss(model)).backward()
            optim.clip_grad_norm(model.parameters(), 0.1)
            optimizer.step()
            return loss, [(p.detach().clone(), p.grad) for p in model.parameters()]

        return step, lambda number: np.random.default_rng(number).integers(model.config.vocabulary, size=(2, *shape))

    return make


@pytest.mark.emulated
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_every_rewrite_applies_to_a_transformer(precision, monkeypatch):
    monkeypatch.setattr(gathering, "LEAST_BYTES", 0)
    found = compare(training("emulator", precision))
    assert found["take_rows"] == 3  # the embedding, and the experts' rows twice
    assert set(fused.__all__) - set(found) == ({"convert_all"} if precision == "float32" else set())
    assert found["rms_norm"] == 1  # the first follows no addition
    assert found["rms_norm_backward"] == (precision == "float32")  # the last has only rounding to be fused with
    assert not {"rope", "combine", "softmax", "swiglu", "cross_entropy", "scale_all"} & set(found)


VARIANTS = {
    "dense": dict(experts=0, qk_norm=False, tie_embeddings=True),
    "muon": dict(recipe="muon"),
    "scaled": dict(residual_scale=0.5, dropout=0.1, shape=(1, 1)),
}


@pytest.mark.emulated
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_models_keep_their_bits(variant):
    assert compare(training("emulator", **VARIANTS[variant]))["run_chain"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    "options",
    [
        *VARIANTS.values(),
        dict(width=128, layers=2, heads=4, kv_heads=2, head_size=32, experts=8, hidden=64, shape=(16, 128)),
        dict(vocabulary=4096, width=1280, heads=4, head_size=64, experts=4, hidden=1024, shape=(8, 1000), context=1000),
    ],
    ids=[*VARIANTS, "tiny", "wide"],
)
def test_the_gpus_compiler_keeps_them_too(options, precision, device):
    if device != "cuda":
        pytest.skip("needs --device cuda")
    assert compare(training("cuda", precision, **options), calls=3)["run_chain"]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("width", [7, 48, 200, 1040, rewrites.WIDEST_NORM, rewrites.WIDEST_NORM + 16])
def test_norms_of_any_width_keep_their_bits(width, dtype, gpu):
    rows = 2 * get_device(gpu).sm_count + 1  # with fewer, each row would get a larger group of threads

    @minidl.autocast(dtype)
    def function(x, y, weight):
        x, weight = x.detach(), weight.detach()
        x.requires_grad = weight.requires_grad = True
        total = x + y
        normed = ops.rms_norm(total, weight)
        head = ops.rms_norm(x, weight).reshape(1, rows, 1, width)
        turned = ops.rope(head) if width % 2 == 0 else head
        (total + normed + turned.reshape(rows, width)).backward(y)
        return normed, turned, x.grad, weight.grad

    def arguments(_):
        x, y = (minidl.randn(rows, width, device=gpu).astype(dtype) for _ in range(2))
        return x, y, minidl.randn(width, device=gpu)

    found, fits = compare(lambda: (function, arguments)), width <= rewrites.WIDEST_NORM
    assert bool(found["add_and_norm"]) == bool(found["norm_backward_and_add"]) == fits
    assert found["norm_and_rope"] == found["norm_and_rope_backward"] == (fits and width % 16 == 0)


def test_a_learners_own_norm_takes_effect(gpu):
    class Doubled(layers.RMSNorm):
        def forward(self, x):
            return super().forward(x) * 2

    def make():
        attention = layers.Attention(8, 2, head_size=16, qk_norm=True)
        attention.q_norm = Doubled(16)
        return minidl.no_grad()(attention.to(gpu)), lambda number: [minidl.randn(1, 3, 8, device=gpu)]

    found = compare(make)
    assert found["norm_and_rope"] == found["rope"] == 1  # the keys are fused, and the queries are not


def test_an_array_that_is_read_elsewhere_is_kept(gpu):
    def function(logits, targets, x):
        logits = (logits * 1).detach()
        logits.requires_grad = True
        ops.cross_entropy(logits, targets).backward()
        normed = ops.rms_norm(x, minidl.ones(16, device=gpu))
        return logits.grad * 2, logits.detach() + 1, normed, ops.rope(normed)

    def arguments(_):
        return minidl.randn(3, 8, device=gpu), np.array([1, 7, 2]), minidl.randn(1, 2, 1, 16, device=gpu)

    assert {"cross_entropy_in_place", "norm_and_rope"}.isdisjoint(compare(lambda: (function, arguments)))


def test_a_sum_that_is_also_the_norms_weight_is_not_read_too_early(gpu):
    def function(x, y):
        total = x + y
        return ops.rms_norm(total, total)

    found = compare(lambda: (function, lambda _: [minidl.randn(64, device=gpu), minidl.randn(64, device=gpu)]))
    assert "add_and_norm" not in found


def test_a_weight_that_changes_is_rounded_again(gpu):
    def make():
        first, second = layers.Dense(8, 8, bias=False).to(gpu), layers.Dense(8, 8, bias=False).to(gpu)

        @minidl.no_grad()
        @minidl.autocast()
        def function(x):
            before = second(first(x))
            second.weight *= 2
            return before, second(x)

        return function, lambda _: [minidl.randn(2, 8, device=gpu)]

    assert compare(make, calls=3)["convert_all"] == 1


def test_it_can_be_turned_off(gpu, monkeypatch):
    def make():
        return lambda x: (x * 2 + 1).tanh(), lambda _: [minidl.randn(5, device=gpu)]

    assert compare(make) == {"run_chain": 1}
    monkeypatch.setenv("MINIDL_FUSE", "0")
    assert compare(make) == {"elementwise": 3}


def write(a, b):
    a.copy_(b)
    return a


def write_row(a, b):
    a[1] = b[2]
    return a


def add_in_place(a, b):
    a += b
    return a


# Each takes two of the (4, 4) values so far. Some write into one, which may be an argument or the lasting state.
STEPS = [
    lambda a, b: a + b,
    lambda a, b: a * b - 0.3,
    lambda a, b: ops.where(a > b, a, 0.5),
    lambda a, b: a.astype("bfloat16"),
    lambda a, b: (a > 0).astype("int64") * b.astype("float16"),
    lambda a, b: a.T,
    lambda a, b: a + b[0],
    lambda a, b: a * b[:, :1],
    lambda a, b: a - b.sum(),
    lambda a, b: ops.concat([a[:1] * 2, b[1:]]),
    lambda a, b: a.flip(1),
    lambda a, b: ops.rms_norm(a + b, b[3].astype("float32")),
    write,
    write_row,
    add_in_place,
]


@pytest.mark.parametrize("seed", range(24))
def test_random_programs(seed, gpu):
    rng = np.random.default_rng(seed)
    program = [(STEPS[i], a, b) for i, a, b in rng.integers(len(STEPS), size=(10, 3)).tolist()]
    is_returned = [*(rng.random(12) < 0.2).tolist(), True]

    def make():
        state = minidl.randn(4, 4, device=gpu)

        def function(x, y):
            values = [state, x, y]
            for step, a, b in program:
                values.append(step(values[-1 - a % 3], values[b % len(values)]))
            return [value.clone() for value, wanted in zip(values, is_returned, strict=True) if wanted]

        return function, lambda _: [minidl.randn(4, 4, device=gpu), minidl.randn(4, 4, device=gpu)]

    compare(make, calls=3)
