import pytest

from minidl import emulator
from tests.emulator import card


def pytest_configure(config):
    config.addinivalue_line("markers", "emulated: minidl's CUDA kernels on the emulator, which takes minutes")
    config.addinivalue_line("markers", "mutation: the emulator against broken copies of those kernels")


def run_without_faults(kernel, grid, block, *args, shared_bytes=0):
    report = emulator.run(kernel, grid, block, *args, shared_bytes=shared_bytes)
    assert not report.faults, report


@pytest.fixture(params=["emulator", "card"])
def launch(request):
    """A test that takes this holds the emulator and a real card to the same assertions."""
    if request.param == "emulator":
        return run_without_faults
    card.require()
    return card.launch
