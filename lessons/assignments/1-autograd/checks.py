"""How the tests check a rule: against NumPy's value, and against finite differences."""

import weakref

import numpy as np
from graph import Node

from minidl.classroom.testing import expect, trying


def finite_differences(function, arrays, grad, h=1e-6):
    """The gradient of sum(function(*arrays) * grad) for each array, by nudging one element at a time."""
    arrays = [np.array(array) for array in arrays]
    slopes = [np.zeros(array.shape) for array in arrays]
    for array, slope in zip(arrays, slopes, strict=True):
        for place in np.ndindex(array.shape):
            middle = array[place]
            for sign in (1, -1):
                array[place] = middle + sign * h
                slope[place] += sign * np.sum(function(*arrays) * grad) / (2 * h)
            array[place] = middle
    return slopes


def check_rule(rule, function, arrays, rng, hint="", **options):
    """`function` computes the rule's value. `arrays` maps the names of its arguments to their values."""
    arrays = {name: np.array(array, np.float64) for name, array in arrays.items()}
    copies = [array.copy() for array in arrays.values()]

    def value_of(*values):
        return function(*values, **options)

    wanted = value_of(*arrays.values())
    with trying(**arrays, **options), np.errstate(all="ignore"):
        result = rule(*copies, **options)
        assert isinstance(result, tuple) and len(result) == 2, "A rule returns a pair: its value, and its pullback."
        value, pullback = result
        expect(value, wanted, "the value", tolerance=1e-9)
        for call in ("", ", on the pullback's second call,"):
            grad = np.array(rng.normal(size=np.shape(wanted)))
            with trying(grad=grad):
                given = grad.copy()
                actual = pullback(given)
                assert np.array_equal(given, grad), "The pullback wrote to `grad`, which another node may share."
                check_gradients(actual, value_of, arrays, grad, call, hint)
        for name, copy in zip(arrays, copies, strict=True):
            assert np.array_equal(copy, arrays[name]), f"Your rule wrote to `{name}`, which other nodes still need."


def check_gradients(actual, function, arrays, grad, call, hint):
    assert isinstance(actual, tuple | list) and len(actual) == len(arrays), (
        f"The pullback must return a tuple of {len(arrays)}. A tuple of one is written `(gradient,)`."
    )
    slopes = finite_differences(function, arrays.values(), grad)
    for position, (name, got, slope) in enumerate(zip(arrays, actual, slopes, strict=True)):
        if np.shape(got) == slope.shape and np.allclose(got, slope, 1e-5, 1e-5):
            continue
        ignoring_grad = finite_differences(function, arrays.values(), np.ones_like(grad))[position]
        causes = {"The sign is wrong.": -slope, "This leaves out `grad`, which the chain rule needs.": ignoring_grad}
        try:
            expect(got, slope, f"the gradient of {name}{call}", causes=causes, tolerance=1e-5)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{hint}".strip()) from None


def counted(rule, calls, *parents):
    """As graph.apply, but the node is added to the list `calls` whenever its pullback runs."""
    value, pullback = rule(*(parent.value for parent in parents))

    def noting(grad):
        assert node not in calls, "A pullback ran twice. Wait until all of a node's children have sent their gradients."
        calls.append(node)
        return pullback(grad)

    node = Node(value, parents, noting)
    return node


class Steps:
    """Steps for `chain` that count how often they run, and how much of what they made is still in memory."""

    def __init__(self, count, width, rng):
        self.weights = [np.linalg.qr(rng.normal(size=(width, width)))[0] for _ in range(count)]
        self.runs = [0] * count
        self.pullbacks = []  # weak references, which keep nothing alive
        self.most_pullbacks = 0
        self.rules = [lambda x, number=number: self.step(number, x) for number in range(count)]

    def step(self, number, x):
        weight = self.weights[number]
        y = x @ weight + 0.3 * np.sin(x)

        def pullback(grad):
            return (grad @ weight.T + 0.3 * grad * np.cos(x),)

        self.runs[number] += 1
        self.pullbacks.append(weakref.ref(pullback))
        self.most_pullbacks = max(self.most_pullbacks, alive(self.pullbacks))
        return y, pullback

    def value(self, x):
        for weight in self.weights:
            x = x @ weight + 0.3 * np.sin(x)
        return x


def alive(references):
    return sum(reference() is not None for reference in references)
