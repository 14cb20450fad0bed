"""What the first release stored must open in every later one. Never regenerate a folder here: add one."""

import json
import shutil
from pathlib import Path

import pytest

from datamodules.tokens import UNK
from lightning_modules import Translator
from lightning_modules.decoding.search import SearchOptions
from tests.support.cli import cli

STORED = Path(__file__).with_name("format-1")
COMMANDS = json.loads((STORED / "commands.json").read_text())
OWN_DATA = STORED.with_name("format-1-own-data")
OWN_COMMANDS = json.loads((OWN_DATA / "commands.json").read_text())


@pytest.fixture
def store(tmp_path, monkeypatch):
    return shutil.copytree(STORED / "runs", tmp_path / "runs")


def stored_run(store, paper):
    (folder,) = store.glob(f"{paper}-*")
    results = json.loads((folder / "results.json").read_text())
    items = [json.loads(line) for line in (folder / results["test"]["items"]).read_text().splitlines()]
    row = results["rows"][0]
    return folder, items, folder / row["models"][0], (folder / row["hypotheses"]).read_text().splitlines()


def test_results_render(store):
    stored = {path.parent: json.loads(path.read_text()) for path in store.glob("*/results.json")}
    pages = list(map(Path, cli("report", "--out", store, "--json").json["pages"]))
    assert {page.parent for page in pages} == stored.keys()
    for page in pages:
        results = stored[page.parent]
        (row,), column = results["rows"], results["tables"][0]["columns"][0]
        assert f"{row['scores'][column['key']]:.{column['digits']}f}" in page.read_text()
        assert results["title"] in page.read_text()


@pytest.mark.parametrize("paper", ["sutskever2014", "cho2014", "bahdanau2015"])
def test_translators_say_what_they_said(store, paper):
    _, items, model, said = stored_run(store, paper)
    translator, sources = Translator(model), [item["source"] for item in items]
    encoded = translator.encode(sources)
    found = translator.search(encoded, SearchOptions(2, alpha=1.0))
    assert list(map(translator.text, found)) == said and any(said)
    # `translate` leaves out the characters that a model lacks, where a job gives it an unknown piece.
    known = [index for index, ids in enumerate(encoded) if UNK not in ids]
    lines = cli("translate", model, "--beam", 2, stdin="\n".join(sources)).lines
    assert [lines[index] for index in known] == [said[index] for index in known] and known


def test_the_captioner_says_what_it_said(store):
    folder, items, model, said = stored_run(store, "vinyals2015")
    answer = cli(
        "caption",
        "--model",
        model,
        "--beam",
        1,
        "--images",
        *(folder / item["image"] for item in items),
        "--json",
    )
    assert [one["caption"] for one in answer.json["captions"]] == said and any(said)


@pytest.mark.parametrize("command", COMMANDS["finished"], ids=lambda command: command[1])
def test_finished_jobs_are_found_again(store, command):
    jobs = cli(*command, "--out", store, "--dry-run", "--json").json["jobs"]
    assert {job["kind"] for job in jobs if job["done"]} >= {"prepare", "train", "decode"}
    # A grid now also decodes the validation set, and diagnoses the search.
    assert {job["kind"] for job in jobs if not job["done"]} <= {"items", "decode", "analyse"}


def test_an_interrupted_training_resumes(store):
    (checkpoint,) = store.glob("jobs/*/checkpoints/*.ckpt")
    history = checkpoint.parents[1] / "metrics.jsonl"
    first = history.read_text().splitlines()[0]
    model = Path(cli(*COMMANDS["interrupted"], "--out", store, "--json").json["model"])
    assert model.parent == history.parent and history.read_text().splitlines()[0] == first


def test_a_damaged_corpus_is_prepared_again_and_keeps_its_models(store):
    (corpus,) = store.glob("jobs/prepare-*/corpus.json")
    ids = corpus.with_name("train.arrow")
    ids.write_bytes(ids.read_bytes()[::-1])
    told = cli(*COMMANDS["finished"][0], "--out", store).err
    assert "started prepare" in told and "started train" not in told and "Report:" in told


@pytest.fixture
def own_store(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(OWN_DATA, tmp_path / "own"))
    return Path("runs").absolute()


def records(store):
    return {path.parent.name: path.read_bytes() for path in store.glob("jobs/*/done.json")}


@pytest.mark.parametrize("command", OWN_COMMANDS["finished"], ids=["tsv", "captions"])
def test_models_of_a_users_data_are_not_trained_again(own_store, command):
    before = records(own_store)
    answer = cli(*command)
    assert answer.status == 0 and "started train" not in answer.err, answer.err
    assert records(own_store).items() >= before.items() and not (own_store / "set-aside").exists()


def test_an_interrupted_training_with_patience_ends_as_it_would_have(own_store):
    history = own_store / "jobs" / "train-e8c36787474eaf2a" / "metrics.jsonl"
    first = history.read_text().splitlines()[0]
    answer = cli(*OWN_COMMANDS["interrupted"], "--json").json
    assert Path(answer["model"]).parent == history.parent and history.read_text().splitlines()[0] == first
    assert (answer["steps"], answer["best_step"]) == (200, 200)
    assert answer["valid_perplexity"] == pytest.approx(2.5573, rel=0.02)


def test_an_interrupted_redo_resumes(own_store):
    (redo,) = own_store.glob("jobs/*/redo")
    first = (redo / "metrics.jsonl").read_text().splitlines()[0]  # with a speed that no other run repeats
    old = (redo.parent / "done.json").read_bytes()
    assert cli(*OWN_COMMANDS["redo"]).status == 0
    assert (redo.parent / "metrics.jsonl").read_text().splitlines()[0] == first
    assert (own_store / "set-aside" / "1" / redo.parent.name / "done.json").read_bytes() == old
