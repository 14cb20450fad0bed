import subprocess
import sys

from lightning_modules.locating import locate_model
from tests.support.cli import ROOT

HEAVY = {"lightning", "torchmetrics", "datasets", "transformers", "matplotlib", "wandb", "torch._dynamo"}


def test_it_translates_without_the_libraries_that_take_seconds_to_import():
    program = (
        "import sys, reproductions; reproductions.main(['translate', 'builtin:en-fr']); print(*sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", program],
        input=b"Where is the station?",
        capture_output=True,
        cwd=ROOT,
        check=True,
    )
    translation, modules = done.stdout.decode().splitlines()
    assert translation == "Où est la gare ?"
    assert not HEAVY & set(modules.split())


def test_it_is_small_and_credits_its_data():
    folder = locate_model("builtin:en-fr")
    assert sum(path.stat().st_size for path in folder.iterdir()) < 5_000_000
    assert "www.manythings.org/anki and tatoeba.org" in (folder / "README.md").read_text("utf-8")
