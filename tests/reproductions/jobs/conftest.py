import os

import pytest

from reproductions.jobs.store import Store
from tests.reproductions.jobs.command import Command

_LAUNCHER_VARIABLES = ("SLURM_", "TORCHELASTIC_", "GROUP_", "MASTER_", "NODE_RANK", "LOCAL_RANK")


@pytest.fixture(autouse=True)
def _outside_any_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_LAUNCHER_VARIABLES):
            monkeypatch.delenv(name)


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "out")


@pytest.fixture
def start(store, tmp_path):
    """Starts a Command on `store`. Without `torch`, its fork server imports stubs, which saves seconds."""
    stubs, commands = tmp_path / "stubs", []
    stubs.mkdir()
    for name in ("torch", "lightning", "datasets", "wandb", "sacrebleu", "sacremoses"):
        (stubs / f"{name}.py").write_text("raise ImportError")

    def start(*stages, torch=False, environment=None, **options):
        environment = ({} if torch else {"PYTHONPATH": str(stubs)}) | (environment or {})
        log = tmp_path / f"command-{len(commands)}.txt"
        commands.append(Command(stages, store, log, environment, **options))
        return commands[-1]

    yield start
    for command in commands:
        command.kill()
