import pytest

from tests.classroom import small


@pytest.fixture
def source(tmp_path):
    small.make(tmp_path / "small")
    return tmp_path / "small"


@pytest.fixture
def assignment(tmp_path):
    return small.make(tmp_path / "small")
