import pytest


@pytest.fixture
def no_data(tmp_path, monkeypatch):
    """An empty data folder, and plans that time no steps."""
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("reproductions.design.planning.time_steps", lambda steps, resources: {})
    monkeypatch.chdir(tmp_path)
