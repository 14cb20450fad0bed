import pytest

from reports.build import build_index, build_report
from tests.support.sample_results import caption_run, grid_run, render, seeded_run, translation_run
from tests.support.wandb_server import WandbServer


@pytest.fixture(scope="session")
def built_store(tmp_path_factory):
    """A rendered translation run and captioning run. Tests only read it."""
    store = tmp_path_factory.mktemp("store")
    translation_run(store)
    caption_run(store)
    render(store)
    return store


@pytest.fixture(scope="session")
def paired_store(tmp_path_factory):
    """Two runs that differ in one setting, rendered one after the other as two commands would."""
    store = tmp_path_factory.mktemp("paired")
    for name, hidden in ("narrow", 128), ("wide", 256):
        build_report(seeded_run(store, f"sutskever2014-{name}", hidden))
        build_index(store)
    return store


@pytest.fixture(scope="session")
def grid_folder(tmp_path_factory):
    """A rendered run of `compare`."""
    return build_report(grid_run(tmp_path_factory.mktemp("grid"))).parent


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A loopback W&B server, with the client logged in to it."""
    with WandbServer() as server:
        server.connect(monkeypatch, tmp_path)
        yield server
