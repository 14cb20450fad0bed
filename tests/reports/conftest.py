import pytest

from reports.build import build_all
from tests.support.sample_results import caption_run, translation_run
from tests.support.wandb_server import WandbServer


@pytest.fixture(scope="session")
def built_store(tmp_path_factory):
    """A rendered translation run and captioning run. Tests only read it."""
    store = tmp_path_factory.mktemp("store")
    translation_run(store)
    caption_run(store)
    build_all(store)
    return store


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback W&B server, with the client logged in to it."""
    with WandbServer() as server:
        server.connect(monkeypatch, tmp_path)
        yield server
