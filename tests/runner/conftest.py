import pytest

from reproductions._runner import Store


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "out")
