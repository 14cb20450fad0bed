"""A job whose code behaves differently runs again, and no other job does."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lightning_modules import systems
from reproductions.jobs.behaviour import BEHAVIOUR
from tests.support.cli import ROOT, cli, settings

TINY = ["--scale", "demo", "--steps", "2", "--test"]
TINY += settings(data__max_pairs=40, model__hidden=8, model__embedding=8, decoding__beam=2)


def edit(path, old, new):
    assert old in (text := path.read_text())
    path.write_text(text.replace(old, new))


def started(told):
    return {line.split()[1] for line in told.splitlines() if line.startswith("started ")}


def test_an_edited_plugin_trains_again_and_an_edited_comment_does_not(store, tmp_path, monkeypatch):
    monkeypatch.setattr(systems, "_systems", {one.name: one for one in systems.all_systems() if one.built_in})
    monkeypatch.setattr(systems, "_loaded", [])
    plugin = Path(shutil.copy(ROOT / "examples" / "luong.py", tmp_path))
    command = ["train", "luong", "--plugin", plugin, *TINY, "--out", store.path, "--json"]
    weights = Path(cli(*command).json["model"], "weights.safetensors")
    before = weights.read_bytes()

    edit(plugin, "# W_s", "# the output layer")
    edit(plugin, "Global attention", "Attention")
    assert not started(cli(*command).err)

    edit(plugin, "c = (a[", "c = 0 * (a[")
    assert started((answer := cli(*command)).err) == {"train", "decode"} and answer.status == 0
    (old,) = store.path.glob("set-aside/*/train-*/model/weights.safetensors")
    assert old.read_bytes() == before != weights.read_bytes()
    assert not started(cli(*command).err)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the networks' package, which stands before the real one."""
    ignored = shutil.ignore_patterns("builtin", "__pycache__")
    return shutil.copytree(
        ROOT / "lightning_modules", tmp_path / "copy" / "lightning_modules", ignore=ignored
    )


def test_a_built_in_is_judged_by_its_numbers_even_for_jobs_older_than_the_record(
    store, checkout, monkeypatch
):
    command = ["train", "bahdanau", *TINY, "--out", str(store.path), "--json"]
    assert cli(*command).status == 0
    for record in store.path.glob(f"jobs/*/{BEHAVIOUR}"):
        record.unlink()
    assert not started(cli(*command).err)

    def pending():
        program = [
            sys.executable,
            "-B",
            "-c",
            "import reproductions; reproductions.main()",
            *command,
            "--dry-run",
        ]
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        plan = subprocess.run(program, cwd=checkout.parent, env=environment, capture_output=True, check=True)
        return [job["kind"] for job in json.loads(plan.stdout)["jobs"] if not job["done"]]

    edit(checkout / "bahdanau.py", "\nclass ", "\n_UNUSED = 1\n\n\nclass ")
    edit(checkout / "decoding" / "search.py", "** self.alpha", "** (2 * self.alpha)")
    assert pending() == ["decode", "analyse"]
    edit(checkout / "bahdanau.py", "torch.tanh(", "torch.relu(")
    assert pending() == ["train", "decode", "analyse"]
