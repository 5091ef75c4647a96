import numpy as np
import pytest

import minidl
from minidl import dispatch
from minidl.array import BOOL, INT64, Array

dispatch.DEVICES["reference"] = ("tests.reference_device", "Reference")


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the tests that take a `device` run: cpu, cuda or emulator")
    parser.addoption("--threaded", action="store_true", help="share every CPU kernel among threads, however small")


def pytest_configure(config):
    if config.getoption("--threaded"):
        from minidl.cpu import jit

        jit.threads_from = 0


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.fixture(autouse=True)
def seeded():
    minidl.seed(0)


@pytest.fixture
def poisoned_memory(monkeypatch):
    """Every new array starts as NaN, or as an absurd integer, so that an element that no kernel wrote shows."""
    empty = Array.empty

    def poisoned(shape, dtype, device):
        array = empty(shape, dtype, device)
        if device.captured is None:
            array.write(np.full(shape, {INT64: -(2**40), BOOL: True}.get(dtype, np.nan), dtype))
        return array

    monkeypatch.setattr(Array, "empty", staticmethod(poisoned))
