import pytest

from minidl.dispatch import get_device


def pytest_configure(config):
    config.addinivalue_line("markers", "compile: compiles the CUDA kernels for several cards, which takes minutes")


@pytest.fixture
def card():
    try:
        return get_device("cuda")
    except RuntimeError as error:
        pytest.skip(str(error))


@pytest.fixture
def gpu(request, device):
    """The emulator if --device names it, or else the card."""
    return get_device("emulator") if device == "emulator" else request.getfixturevalue("card")
