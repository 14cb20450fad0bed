import pytest


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """An empty data folder and cache, so that no test sees or touches the user's."""
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "home"


@pytest.fixture
def online(monkeypatch):
    """Allow downloads. The test must point each of them at a loopback server."""
    monkeypatch.setenv("SEQREPRO_OFFLINE", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
