"""We replace only the files that we wrote."""

import shutil
from pathlib import Path

import pytest

from datamodules.errors import DataError
from reports.build import build_index, build_report
from reports.files import WRITTEN_NAME, check_run, run_folders, write_files, written_files

THEIRS = {"README.md", "figures/my-plot.png", "hypotheses/deepl.txt", "tables/mine.csv"}
STORED = Path(__file__).parents[1] / "stored" / "format-1" / "runs"


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def add_theirs(folder, names=THEIRS):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")


def test_one_clash_stops_every_write(tmp_path):
    write_files(tmp_path, {"a.txt": "first"})
    add_theirs(tmp_path, ["b.txt"])
    with pytest.raises(DataError, match="b.txt"):
        write_files(tmp_path, {"a.txt": "second", "b.txt": "second"})
    assert [(tmp_path / name).read_text() for name in ("a.txt", "b.txt")] == ["first", "mine"]
    assert written_files(tmp_path) == {WRITTEN_NAME, "a.txt"}


@pytest.mark.parametrize("name", ["index.html", "run/results.json", "run/hypotheses/reversed.txt"])
def test_a_run_is_refused_before_any_work_only_if_it_would_replace_a_users_file(tmp_path, name):
    add_theirs(tmp_path / "run")
    check_run(tmp_path / "run", ["reversed"])
    add_theirs(tmp_path, [name])
    with pytest.raises(DataError, match=Path(name).name):
        check_run(tmp_path / "run", ["reversed"])


def test_a_page_that_a_user_put_in_place_of_ours_is_theirs(tmp_path):
    index = build_index(tmp_path)
    index.write_text("mine")
    with pytest.raises(DataError, match="index.html"):
        build_index(tmp_path)
    assert index.read_text() == "mine"


def test_a_run_of_an_older_release_is_rebuilt_and_its_files_told_from_the_users(tmp_path):
    for stored in run_folders(STORED):
        folder = shutil.copytree(stored, tmp_path / stored.name)
        ours = files_in(folder)
        add_theirs(folder)
        assert written_files(folder) == ours
    build_report(folder)
    assert files_in(folder) - written_files(folder) == THEIRS


def test_pages_and_figures_without_a_list_are_known_by_their_content(built_store, tmp_path):
    store = shutil.copytree(built_store, tmp_path / "old", ignore=shutil.ignore_patterns(WRITTEN_NAME))
    folder = store / "sutskever2014-laptop"
    shutil.copy(folder / "figures" / "length.png", folder / "figures" / "for-my-talk.png")
    add_theirs(folder)
    ours = written_files(folder)
    assert {"report.html", "report.md", "figures/length.pdf", "tables/table1.tex"} <= ours
    assert not ours & {*THEIRS, "figures/for-my-talk.png"}
    build_report(folder, "Every page changes.")
    build_index(store, warnings={folder.name: "Every page changes."})
    assert written_files(store) == {WRITTEN_NAME, "index.html", "compare.html"}
