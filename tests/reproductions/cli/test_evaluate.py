import json
import shutil
from pathlib import Path

import pytest
import sacrebleu

from reproductions.cli.evaluation_sets import training_corpus
from tests.support.cli import cli, settings

pytestmark = pytest.mark.xdist_group("commands")


def lines(results, relative):
    return Path(results["dir"], relative).read_text().split("\n")[:-1]


@pytest.fixture(scope="module")
def on_its_split(attention_model, store):
    return cli("evaluate", attention_model, "--split", "valid", "--beams", 1, "--out", store, "--json").json


@pytest.fixture
def files(on_its_split, tmp_path):
    items = [json.loads(line) for line in lines(on_its_split, on_its_split["test"]["items"])][:60]
    texts = {
        "test.en": [item["source"] for item in items],
        "test.fr": [item["references"][0] for item in items],
        "other.fr": ["rien du tout"] * 60,
    }
    for name, text in texts.items():
        (tmp_path / name).write_text("\n".join(text) + "\n")
    return [tmp_path / name for name in texts]


def test_a_split_scores_as_it_did_at_the_end_of_training(on_its_split, attention_model):
    trained = json.loads((attention_model.parent / "done.json").read_text())["result"]
    assert on_its_split["rows"][0]["scores"]["bleu"] == pytest.approx(trained["valid_bleu"], abs=0.1)


def test_models_are_compared_and_joined_on_files_and_a_second_run_decodes_nothing(
    attention_model, store, files
):
    small = settings(data__max_pairs=6000, model__hidden=8)
    weak = cli("train", "bahdanau", "--scale", "demo", "--steps", 2, *small, "--out", store, "--json").json[
        "model"
    ]
    command = [
        "evaluate",
        attention_model,
        weak,
        "--test",
        *files,
        "--beams",
        2,
        "--ensemble",
        "--out",
        store,
        "--json",
    ]
    results = cli(*command).json
    references = [path.read_text().splitlines() for path in files[1:]]
    for row, models in zip(
        results["rows"], ([attention_model], [weak], [attention_model, weak]), strict=True
    ):
        said = cli("translate", *models, "--beam", 2, stdin=files[0].read_text()).lines
        assert lines(results, row["hypotheses"]) == said
        assert row["scores"]["bleu"] == pytest.approx(sacrebleu.corpus_bleu(said, references).score)
    assert results["claims"][0]["verdict"] == "contradicted"
    again = cli(*command)
    assert "started" not in again.err and again.json["rows"] == results["rows"]
    assert Path(results["dir"], "report.html").is_file()
    assert cli("verify", results["dir"], "--json").json["checked"]["outputs"] > 0


def test_a_test_set_that_the_model_trained_on_is_warned_of_and_so_is_a_cap(attention_model, store, tmp_path):
    pairs = list(training_corpus(attention_model).iter_text("train"))[:60]
    for name, side in zip(("seen.en", "seen.fr"), zip(*pairs, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side) + "\n")
    options = ["--beams", 1, "--max-length", 2, "--out", store, "--json"]
    answer = cli("evaluate", attention_model, "--test", tmp_path / "seen.en", tmp_path / "seen.fr", *options)
    overlap, cap = answer.json["warnings"]
    assert "training data" in overlap and answer.err.index(overlap) < answer.err.index("started")
    assert "--max-length N" in cap


def test_mistakes_are_refused_before_any_job(attention_model, files, tmp_path):
    moved, out = shutil.copytree(attention_model, tmp_path / "moved"), tmp_path / "runs"
    files[2].write_text("one line\n")
    for arguments, phrase in [
        (["--split", "test"], "Use --test"),
        (["--test", *files], "other.fr"),
        (["--test", files[0]], "SOURCE REFERENCE"),
        (["--test", "wmt41"], "Did you mean"),
        (["--test", "wmt14/full"], "SEQREPRO_OFFLINE"),
        (["--test", *files[:2], "--ensemble"], "at least two"),
    ]:
        cli("evaluate", moved, *arguments, "--out", out).refuses(phrase)
    assert not out.exists()
