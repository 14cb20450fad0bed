import errno
import json
import os
import shutil
import subprocess
import sys
from argparse import Namespace
from pathlib import Path

import pytest

from reproductions.cli.report import run_report
from reproductions.errors import UsageError
from tests.support.sample_results import caption_run, editing, translation_run


def report(store, **options):
    run_report(
        Namespace(**{"out": store, "publish": False, "export": None, "bundle": None, "json": False} | options)
    )


def test_every_run_is_rebuilt_and_exported(tmp_path, capsys):
    store = tmp_path / "my runs"
    names = [translation_run(store, figures=False).name, caption_run(store).name]
    report(store, export=tmp_path / "results", json=True)
    printed = json.loads(capsys.readouterr().out)
    assert printed == {
        "format": 1,
        "index": str(store / "index.html"),
        "pages": [str(store / name / "report.html") for name in names],
        "exports": [str(tmp_path / "results" / name / "README.md") for name in names],
        "bundles": [],
        "published": [],
        "skipped": {},
        "superseded": {},
        "unverified": {},
    }
    assert all(Path(path).is_file() for path in [printed["index"], *printed["pages"], *printed["exports"]])


@pytest.mark.parametrize("absolute", [False, True])
def test_a_store_copied_to_another_depth_keeps_its_photographs_and_learns_its_place(tmp_path, absolute):
    folder = caption_run(tmp_path / "runs")
    (folder / "images").rename(tmp_path / "images")
    items = (folder / "test.jsonl").read_text()
    (folder / "test.jsonl").write_text(
        items.replace('"images/', f'"{tmp_path if absolute else "../.."}/images/')
    )
    report(folder.parent)
    page, before = (
        (folder / "report.html").read_text("utf-8"),
        json.loads((folder / "results.json").read_bytes()),
    )
    assert "5 of 6 photographs are shown" in page
    copy = shutil.copytree(folder.parent, tmp_path / "far" / "down" / "runs") / folder.name
    if absolute:
        (copy / "report.html").unlink()
    report(copy.parent)
    assert (copy / "report.html").read_text("utf-8") == page
    assert json.loads((copy / "results.json").read_bytes()) == before | {"dir": str(copy)}


def test_a_bundle_brings_its_photographs(tmp_path):
    folder = caption_run(tmp_path / "runs")
    report(folder.parent, bundle=tmp_path / "bundle")
    shutil.rmtree(folder.parent)
    page = tmp_path / "bundle" / folder.name / "report.html"
    page.unlink()
    report(tmp_path / "bundle")
    assert page.read_text("utf-8").count('"/9j/') == 5  # how a JPEG starts in base 64


def test_a_moved_store_is_rebuilt_without_a_slow_import(built_store, tmp_path):
    store = shutil.copytree(built_store, tmp_path / "moved")
    page = store / "sutskever2014-laptop" / "report.html"
    page.unlink()
    script = (
        "import sys, reproductions\n"
        "reproductions.main(['report', '--out', sys.argv[1]])\n"
        "print(sorted({'torch', 'matplotlib', 'wandb'} & set(sys.modules)))"
    )
    root = Path(__file__).parents[2]
    output = subprocess.check_output([sys.executable, "-c", script, store], cwd=root, text=True)
    assert output.splitlines()[-2:] == [f"Index      {store / 'index.html'}", "[]"]
    assert page.read_bytes() == (built_store / page.relative_to(store)).read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:200], "is damaged: it is not JSON"),
        (lambda text: "", "is damaged: it is not JSON"),
        (lambda text: "[]", "is damaged: it has no format number"),
        (lambda text: '{"format": 2}', "has format 2, and this version reads up to 1. Upgrade seqrepro"),
        (lambda text: text.replace('"holds"', '"maybe"'), "is damaged: claims.0.verdict"),
        (lambda text: text.replace('"id": "forward"', '"id": "other"'), "names no stored row"),
    ],
)
def test_damaged_results_are_named_and_hide_no_others(tmp_path, capsys, damage, message):
    path = translation_run(tmp_path, "cho2014-demo", figures=False, grid=False) / "results.json"
    sound = translation_run(tmp_path, figures=False, grid=False)
    damaged = damage(path.read_text("utf-8"))
    path.write_text(damaged, "utf-8")
    with pytest.raises(UsageError, match=f"cho2014-demo was left out: .*results.json.*{message}"):
        report(tmp_path, json=True)
    printed = json.loads(capsys.readouterr().out)
    assert (printed["pages"], list(printed["skipped"])) == ([str(sound / "report.html")], ["cho2014-demo"])
    index = (tmp_path / "index.html").read_text("utf-8")
    assert f'href="{sound.name}/report.html"' in index
    assert message in index
    assert path.read_text("utf-8") == damaged


def test_the_index_does_not_link_to_a_page_that_could_not_be_made(tmp_path):
    folder = translation_run(tmp_path, grid=False)
    with editing(folder) as results:
        results.figures, results.training = results.figures[:1], []
        results.figures[0].series[0].y.pop()
    with pytest.raises(UsageError, match="figure 'length'"):
        report(tmp_path)
    assert "report.html" not in (tmp_path / "index.html").read_text("utf-8")


@pytest.mark.parametrize("publish", [False, True])
def test_a_store_without_results_is_refused_and_not_created(tmp_path, capsys, server, publish):
    with pytest.raises(UsageError, match="typo holds no"):
        report(tmp_path / "typo", publish=publish)
    assert not (tmp_path / "typo").exists()
    assert capsys.readouterr().out == ""


def test_a_full_disk_is_named_and_leaves_the_old_pages_whole(tmp_path, monkeypatch):
    translation_run(tmp_path, figures=False, grid=False)
    report(tmp_path)

    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with editing(tmp_path / "sutskever2014-laptop") as results:
        results.warnings = ["Every page changes."]
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(UsageError, match="cannot write .*index.html: No space left"):
        report(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


@pytest.mark.parametrize(
    ("option", "name"),
    [
        ("out", "index.html"),
        ("out", "compare.html"),
        ("bundle", "index.html"),
        ("bundle", "sutskever2014-laptop/report.html"),
        ("export", "scoreboard.md"),
        ("export", "sutskever2014-laptop/README.md"),
    ],
)
def test_a_users_file_stops_the_command_before_anything_is_written(tmp_path, option, name):
    store = translation_run(tmp_path / "out", figures=False, grid=False).parent
    theirs = tmp_path / option / name
    theirs.parent.mkdir(parents=True, exist_ok=True)
    theirs.write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(UsageError, match=name):
        report(store, **{option: tmp_path / option})
    assert (sorted(tmp_path.rglob("*")), theirs.read_text()) == (before, "mine")
