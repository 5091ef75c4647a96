"""The tape, and the numerical corners where a framework can be silently wrong."""

import copy
import gc
import weakref

import numpy as np
import pytest

import minidl
from minidl import Tensor, layers, ops


def leaf(values, device="cpu"):
    return Tensor(values, device=device, requires_grad=True)


def test_a_long_chain_runs_backward_and_is_freed_without_recursion():
    x = leaf(1.0)
    for run_backward in True, False:
        y = x
        for _ in range(100_000):
            y = -y
        if run_backward:
            y.backward()
        node = weakref.ref(y.source.node)
        del y
        assert node() is None
    assert x.grad.item() == 1


def test_a_value_used_twice_gets_both_gradients(device):
    a = leaf(3.0, device)
    b = a + a
    (b * b).backward()
    assert a.grad.item() == 24


def test_gradients_add_up_until_they_are_cleared(device):
    x = leaf([1.0, 2.0], device)
    (x * 2).sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [5, 5]


def test_two_leaves_never_share_one_gradient(device):
    a, b = leaf([1.0], device), leaf([1.0], device)
    (a + b).sum().backward()
    with minidl.no_grad():
        a.grad *= 5
    assert (a.grad.item(), b.grad.item()) == (5, 1)


def test_a_second_backward_is_an_error():
    y = (leaf([1.0]) * 2).sum()
    y.backward()
    with pytest.raises(RuntimeError, match="freed by an earlier backward"):
        y.backward()


def test_backward_through_a_changed_value_is_an_error():
    x = leaf([1.0, 2.0])
    y = (x * x).sum()
    with minidl.no_grad():
        x.reshape(2, 1)[0] = 5
    with pytest.raises(RuntimeError, match="changed in place"):
        y.backward()


def test_writing_in_place(device):
    p = leaf([1.0, 2.0, 3.0], device)
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= 1
    loss = (p * p).sum()
    loss += p.sum()
    loss.backward()
    with minidl.no_grad():
        p -= 0.5 * p.grad
        p[np.array([0, 2])] = Tensor([7.0, 9.0], device=device)
    assert p.tolist() == [7, -0.5, 9]
    assert p.requires_grad and p.source is None


def test_what_copies_and_what_shares(device):
    values = np.arange(6, dtype=">f8").reshape(2, 3).T
    x = Tensor(values, device=device)
    views, copies = [x.reshape(6), x.detach()], [x[:], x.T, x.numpy()]
    x.copy_(0)
    assert x.dtype == "float32" and values.sum() == 15
    assert [np.asarray(y).sum() for y in views + copies] == [0, 0, 15, 15, 15]


def test_no_grad_records_nothing():
    x = leaf(2.0)
    with minidl.no_grad():
        assert not (x * x).requires_grad
    assert (x * x).requires_grad


def test_a_step_leaves_nothing_for_the_garbage_collector():
    net = layers.MoE(4, 4, 3, 2)
    gc.collect()
    gc.disable()
    try:
        y = net(minidl.randn(5, 4))
        storage = weakref.ref(y.source.node)
        del y
        assert storage() is None
    finally:
        gc.enable()


def test_a_function_of_ones_own_in_either_style():
    class Cube(minidl.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x * x

        @staticmethod
        def backward(ctx, grad):
            return 3 * ctx.saved_tensors[0] ** 2 * grad

    class Forgetful(minidl.Function):
        def forward(self, x):
            return x * 2

        def backward(self, grad):
            return grad.sum()

    x = leaf([2.0, 3.0])
    Cube.apply(x).sum().backward()
    assert x.grad.tolist() == [12, 27]
    with pytest.raises(RuntimeError, match=r"Forgetful.backward: input 0 needs a Tensor of shape \(2,\)"):
        Forgetful.apply(x).sum().backward()


def test_repeated_ids_add_their_gradients(device):
    table = leaf(np.zeros((3, 2)), device)
    ops.embedding([1, 1, 1], table).backward([[1, 2], [10, 20], [100, 200]])
    assert table.grad.tolist() == [[0, 0], [111, 222], [0, 0]]


def test_extreme_softmax(device):
    assert ops.softmax(Tensor([1e4, 0, -np.inf], device=device)).tolist() == [1, 0, 0]


def test_a_query_that_sees_no_key_gives_zeros_and_zero_gradients(device):
    q, k, v = (minidl.randn(1, 11, 2, 8, device=device, requires_grad=True) for _ in range(3))
    out = ops.attention(q, k, v, key_mask=np.zeros((1, 11), bool))
    out.backward(minidl.randn(*out.shape, device=device))
    assert all((x.numpy() == 0).all() for x in (out, q.grad, k.grad, v.grad))


def test_a_batch_of_ignored_targets_has_no_loss(device):
    logits = minidl.randn(3, 5, device=device, requires_grad=True)
    loss = ops.cross_entropy(logits, [-100] * 3)
    loss.backward()
    assert loss.item() == 0 and (logits.grad.numpy() == 0).all()


def test_layer_norm_far_from_zero(device):
    x = (1e4 + np.random.default_rng(0).uniform(-1, 1, (3, 70))).astype(np.float32)
    centred = x - x.mean(1, keepdims=True, dtype=np.float64)
    result = ops.layer_norm(Tensor(x, device=device), minidl.ones(70, device=device))
    np.testing.assert_allclose(result.numpy(), centred / np.sqrt(centred.var(1, keepdims=True) + 1e-5), atol=1e-5)


ROW_OPS = {
    "exp": Tensor.exp, "tanh": Tensor.tanh, "relu": ops.relu, "silu": ops.silu, "gelu": ops.gelu,
    "sigmoid": ops.sigmoid, "shrink": ops.shrink, "thresholded_relu": ops.thresholded_relu, "softmax": ops.softmax,
    "log_softmax": ops.log_softmax, "max": Tensor.max, "cross_entropy": lambda x: ops.cross_entropy(x, 0),
    "attention": lambda x: ops.attention(*[x.reshape(1, 20, 1, 4)] * 3),
}  # fmt: skip


@pytest.mark.parametrize("name", ROW_OPS)
def test_nan_in_gives_nan_out(name, device):
    x = np.linspace(-2, 2, 80)
    x[37] = np.nan
    assert np.isnan(ROW_OPS[name](Tensor(x, device=device)).numpy()).any()


def test_a_router_given_nan_still_chooses_experts(device):
    moe = layers.MoE(4, 3, 5, 2).to(device)
    out = moe(Tensor(np.full((7, 4), np.nan), device=device))
    assert np.isnan(out.numpy()).all() and moe.router.load.tolist() == [7, 7, 0, 0, 0]


def test_tied_scores_choose_the_lowest_experts(device):
    _, choices = layers.Router(4, 6, 3).to(device)(minidl.zeros(2, 4, device=device))
    assert choices.tolist() == [[0, 1, 2]] * 2


def test_a_copied_network_is_its_own():
    net = layers.Dense(2, 2)
    twin = copy.deepcopy(net)
    with minidl.no_grad():
        twin.weight += 1
    assert isinstance(twin.weight, layers.Parameter)
    np.testing.assert_allclose(twin.weight.numpy(), net.weight.numpy() + 1)


def test_numpy_on_the_left_and_numpys_functions():
    x, a = leaf([1.0, 2.0]), np.array([2.0, 2.0])
    (a * x + (a - x) + a / x + a**x + a @ x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), [3 + 2 * np.log(2), 4.5 + 4 * np.log(2)], 1e-6)
    assert [(a > x).tolist(), (a >= x).tolist(), (a < x).tolist()] == [[True, False], [True, True], [False, False]]
    assert (np.array([True, False]) | (a == x)).tolist() == [True, True]
    assert np.allclose(x, [1, 2]) and np.shape(x) == (2,) and np.sum(x.detach()) == 3 and "ab"[x.argmax()] == "b"
    with pytest.raises(AttributeError, match="copy_"):
        x.data = a
    with minidl.no_grad():
        x[0] = Tensor([7.0])
    assert x.tolist() == [7, 2]
