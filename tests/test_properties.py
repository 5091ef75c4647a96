"""Random expressions, shapes and routings, against PyTorch and NumPy. The same examples are drawn every time."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from minidl import Tensor, ops
from minidl.ops import routing
from tests.checking import assert_close

repeatable = settings(derandomize=True, deadline=None, database=None, max_examples=150)

# Each takes two of the values so far, and the library's ops.
STEPS = [
    lambda a, b, f: a + b,
    lambda a, b, f: a * b,
    lambda a, b, f: a - 2 * b,
    lambda a, b, f: a / (b * b + 1),
    lambda a, b, f: f.where(a > 0.1, a, b),
    lambda a, b, f: a.tanh(),
    lambda a, b, f: f.softmax(a, 0),
    lambda a, b, f: a.mean(-1, keepdims=True),
    lambda a, b, f: (a @ a.transpose(-1, -2)).sum(-1, keepdims=True).tanh(),
]


def both(shape, rng):
    values = rng.standard_normal(shape)
    return Tensor(values, dtype="float64", requires_grad=True), torch.tensor(values, requires_grad=True)


def assert_same_gradients(ours, theirs, leaves, rng):
    upstream = np.asarray(rng.standard_normal(ours.shape))
    ours.backward(upstream)
    theirs.backward(torch.tensor(upstream))
    assert_close(ours, theirs.detach(), 1e-9)
    for mine, other in leaves:
        assert (mine.grad is None) == (other.grad is None)
        if other.grad is not None:
            assert_close(mine.grad, other.grad, 1e-9)


@repeatable
@given(
    arrays.mutually_broadcastable_shapes(num_shapes=3, min_dims=2, max_dims=4, max_side=4),
    st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 99), st.integers(0, 99)), min_size=1, max_size=8),
)
def test_expressions(shapes, steps):
    rng = np.random.default_rng(0)
    leaves = [both(shape, rng) for shape in shapes.input_shapes]
    results = []
    for values, library in zip(map(list, zip(*leaves, strict=True)), (ops, torch), strict=True):
        for step, a, b in steps:
            values.append(step(values[-1 - a % len(values)], values[b % len(values)], library))
        results.append(values[-1])
    assert_same_gradients(*results, leaves, rng)


@repeatable
@given(arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=2, max_side=7))
def test_matmul(shapes):
    rng = np.random.default_rng(0)
    (a, their_a), (b, their_b) = leaves = [both(shape, rng) for shape in shapes.input_shapes]
    assert_same_gradients(a @ b, their_a @ their_b, leaves, rng)


@repeatable
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=4))
def test_indexing(data, shape):
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True) | arrays.integer_array_indices(shape))
    positions = np.arange(np.prod(shape)).reshape(shape)
    x = Tensor(positions, dtype="float32", requires_grad=True)
    picked, upstream = x[index], np.random.default_rng(0).integers(1, 9, positions[index].shape)
    picked.backward(upstream)
    assert picked.tolist() == positions[index].tolist()
    assert x.grad.numpy().ravel().tolist() == np.bincount(positions[index].ravel(), upstream.ravel(), x.size).tolist()


@pytest.mark.parametrize("experts", [1, 3, 33])
def test_routings(experts, device):
    @repeatable
    @given(
        arrays.arrays(np.int64, st.tuples(st.integers(1, 300), st.integers(1, 3)), elements=st.integers(0, experts - 1))
    )
    def check(choices):
        plan = routing.sort_by_expert(Tensor(choices, device=device), experts)
        order = np.argsort(choices.ravel(), kind="stable")
        assert plan.tokens.tolist() == (order // choices.shape[1]).tolist()
        assert plan.slots.numpy().ravel()[order].tolist() == list(range(choices.size))
        assert np.diff(plan.starts.numpy()).tolist() == np.bincount(choices.ravel(), minlength=experts).tolist()

    check()
