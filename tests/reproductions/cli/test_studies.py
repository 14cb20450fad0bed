"""`study`, the built-in study, a paper of one's own, and `train --from`."""

import json
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file

from reproductions.design.estimate import agreed_steps
from reproductions.design.request import Request
from reproductions.design.settings import Training
from reproductions.run import open_lab
from reproductions.studies.reversal import _learning_curves
from tests.support.cli import ROOT, cli, settings

TINY = ["--scale", "demo", *settings(training__steps=20, model__embedding=16, data__max_pairs=150)]
SMALL = [*TINY, *settings(model__hidden=16)]
PAPER = (
    "from reproductions import Paper, register_paper\n"
    "register_paper(Paper(name='mine', title='Mine', system='cho', design="
)


def models_in(store):
    return set(store.glob("jobs/train-*"))


def test_a_study_gives_each_cell_the_mean_of_the_models_that_train_makes(store):
    command = ["study", "cho", *TINY, "--vary", "model.hidden=8,16", "decoding.beam=1,2", "--seeds", 2]
    results = cli(*command, "--out", store, "--json").json
    assert [(row["label"], row["seeds"]) for row in results["rows"]] == [
        (f"hidden {hidden}, beam {beam}", 2) for hidden in (8, 16) for beam in (1, 2)
    ]
    before = models_in(store)
    alone = [
        cli(
            "train",
            "cho",
            *SMALL,
            *settings(decoding__beam=2),
            "--test",
            "--seed",
            seed,
            "--out",
            store,
            "--json",
        )
        for seed in (1, 2)
    ]
    assert models_in(store) == before
    last = results["rows"][-1]
    assert last["scores"]["chrf"] == pytest.approx(fmean(one.json["test"]["scores"]["chrf"] for one in alone))
    assert last["intervals"]["bleu"][0] <= last["scores"]["bleu"] <= last["intervals"]["bleu"][1]
    (figure,) = results["figures"]
    assert figure["x_ticks"] == ["8", "16"] and len(figure["series"]) == 2
    first = results["rows"][0]
    assert [claim["rows"] for claim in results["claims"]] == [
        [row["id"], first["id"]] for row in results["rows"][1:]
    ]
    gain = last["scores"]["bleu_tokenized"] - first["scores"]["bleu_tokenized"]
    assert results["claims"][-1]["effect"] == pytest.approx(gain, abs=1e-6)
    assert cli("verify", results["dir"], "--json").json["checked"]["outputs"] > 0
    assert "hidden 16, beam 2" in Path(results["dir"], "report.html").read_text()


def test_a_study_of_the_data_lists_no_varied_setting_as_a_departure(store):
    options = [*settings(training__steps=2, model__hidden=8), "--seeds", 1, "--out", store, "--json"]
    results = cli("study", "cho", "--scale", "demo", "--vary", "data.max_pairs=40,150", *options).json
    assert len({row["models"][0] for row in results["rows"]}) == 2
    # The generated test sets grow with the training set, so these two cannot be paired.
    assert [claim["reason"] for claim in results["claims"]] == ["not-testable"]
    assert "max_pairs" not in " ".join(results["departures"])
    assert all(0 <= low <= high <= 100 for row in results["rows"] for low, high in row["intervals"].values())


def test_a_study_trains_one_phrase_based_system_for_each_choice_of_data(tmp_path):
    pytest.importorskip("thot", reason="needs the baseline extra")
    axes = ["--vary", "decoding.beam=1,2", "data.max_words=7,40", "--seeds", 1]
    quick = settings(experiment__tuning_seconds=0, experiment__candidates=1)
    results = cli("study", "cho", *SMALL, *axes, *quick, "--with-baseline", "--out", tmp_path, "--json").json
    bleu = {row["id"]: row["scores"]["bleu_tokenized"] for row in results["rows"]}
    few, many = (bleu[f"data.max_words={words},kind=phrase-based"] for words in (7, 40))
    assert len(bleu) == 6 and len(list(tmp_path.glob("jobs/lists-*"))) == 2 and few != many
    effects = {claim["id"]: claim["effect"] for claim in results["claims"]}
    cell = "decoding.beam=2,data.max_words=7"
    assert effects[f"{cell}-beats-phrase-based"] == pytest.approx(bleu[cell] - few, abs=1e-6)
    lines = {series["label"]: series["y"] for series in results["figures"][0]["series"]}
    assert lines["max_words 40, kind phrase-based"] == pytest.approx([many, many]) and len(lines) == 4
    assert cli("verify", results["dir"], "--json").json["checked"]["claims"] == 7


def test_each_optimiser_of_a_study_brings_its_own_rate():
    from reproductions.studies.vary import study
    from tests.support.labs import lab_of

    lab = lab_of("sutskever2014", "demo", "experiment.seeds=1")
    rows = study(lab, {"training.optimizer": ["sgd", "adam", "muon"]}).rows
    rates = [row.jobs[0].inputs["model-0"].settings["training"]["learning_rate"] for row in rows]
    assert rates == [0.7, 0.004, 0.008]


def test_a_study_of_systems_trains_each_as_train_does():
    def lab(name, **options):
        return open_lab(Request(paper=name, scale="demo", settings=["model.hidden=8"], **options))

    studied = lab("cho", vary={"system": ["cho", "bahdanau"]})
    design = studied.paper.design(studied)
    models = [row.jobs[0].inputs["model-0"] for row in design.rows]
    assert models == [lab("cho2014").train("cho"), lab("bahdanau2015").train("bahdanau")]
    assert [claim.id for claim in design.claims] == ["system=bahdanau-beats-first"]


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("", "Say what to vary"),
        ("--vary model.hidden", "KEY=V1,V2"),
        ("--vary model.hiden=1,2", "Did you mean model.hidden?"),
        ("--vary model.hidden=8,wide", "cannot be 'wide'"),
        ("--vary model.hidden=8 model.hidden=9", "twice"),
        ("--vary data.seed=1,2", "share their seeds and test set"),
        ("--vary training.matrix_rate=0.1,0.2 --recipe paper", "has no effect"),
        ("--vary training.epochs=1,2 --hours 1", "--hours chooses"),
        ("--vary system=cho,luong", "--plugin FILE"),
        ("--vary system=cho,sutskever model.maxout=8,9", "sutskever has no setting model.maxout"),
        ("--vary recipe=paper,old", "The recipes are"),
    ],
)
def test_a_mistaken_study_is_refused(arguments, phrase, tmp_path):
    cli("study", "cho", "--scale", "demo", *arguments.split(), "--out", tmp_path / "runs").refuses(phrase)
    assert not list(tmp_path.iterdir())


def test_before_training_the_gradient_at_a_word_is_larger_if_that_word_was_read_last(store):
    results = cli("reversal", *SMALL, *settings(experiment__seeds=1), "--out", store, "--json").json
    assert len(results["rows"]) == 10 and all(row["scores"]["perplexity"] > 1 for row in results["rows"])
    before = next(figure for figure in results["figures"] if figure["id"] == "gradient-before")
    norms = {series["label"]: series["y"] for series in before["series"]}
    forward, backward = norms["SGD, forward"], norms["SGD, reversed"]
    assert backward[0] > forward[0] and forward[-1] > backward[-1]


def test_one_claim_of_the_reversal_study_draws_the_cells_that_it_ran(store):
    command = ["reversal", *SMALL, *settings(experiment__seeds=1), "--claim", "reversal-helps-muon"]
    results = cli(*command, "--out", store, "--json").json
    measured = [claim["id"] for claim in results["claims"] if claim["reason"] != "not-run"]
    assert measured == ["reversal-helps-muon"]
    means, curves = results["figures"]
    assert means["x_ticks"] == ["Muon"]
    assert [series["label"] for series in curves["series"]] == ["Muon, forward", "Muon, reversed"]


@pytest.mark.parametrize(
    ("claim_id", "more", "less"),
    [
        ("optimiser-matters", ("sgd", "deep-lstm"), ("muon", "deep-lstm")),
        ("initial-weights-matter", ("muon", "deep-lstm"), ("muon", "fan-in")),
    ],
)
def test_the_reversal_study_tells_the_optimiser_from_the_initial_weights(claim_id, more, less):
    lab = open_lab(Request(paper="reversal"))
    claim = next(claim for claim in lab.paper.design(lab).claims if claim.id == claim_id)
    weights = {}
    for term in claim.terms:
        for decoded in term.jobs:
            trained = decoded.inputs["model-0"].settings
            training = Training(**trained["training"])  # a job leaves out the defaults
            weights[training.optimizer, training.init, trained["model"]["reverse_source"]] = term.weight
    assert weights == {(*more, True): 1, (*more, False): -1, (*less, True): -1, (*less, False): 1}


def test_learning_curves_join_seeds_that_logged_different_steps():
    curves = {1: [(step, 2.0) for step in (10, 20, 30)], 2: [(step, 4.0) for step in (10, 14, 20, 30)]}
    outcome = SimpleNamespace(
        curves=lambda model: {"train/loss": curves[model]}, result=lambda model: {"epochs": 3, "steps": 30}
    )
    (series,) = _learning_curves(outcome, {("SGD", "forward"): [1, 2]}).series
    assert (series.low, series.y, series.high, series.x[-1]) == ([2] * 3, [3] * 3, [4] * 3, 3)


def test_a_paper_of_ones_own_is_a_command_with_a_report(store, monkeypatch):
    monkeypatch.setattr("reproductions.design.papers._registered", {})
    plugin = ROOT / "examples" / "own_paper.py"
    options = [*SMALL, *settings(experiment__seeds=1), "--out", store, "--json"]
    cli("two-summaries", *options).refuses("Unknown paper or command")
    results = cli("--plugin", plugin, "two-summaries", *options).json
    systems = [
        json.loads(Path(results["dir"], row["models"][0], "model.json").read_text())["system"]
        for row in results["rows"]
    ]
    (claim,), (cho, sutskever) = results["claims"], results["rows"]
    assert systems == ["cho", "sutskever"]
    assert claim["effect"] == pytest.approx(
        cho["scores"]["bleu_tokenized"] - sutskever["scores"]["bleu_tokenized"]
    )
    assert results["title"] == "Two fixed summaries" and Path(results["dir"], "report.html").is_file()


def test_a_plugins_mistake_is_named_before_anything_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("reproductions.design.papers._registered", {})
    (tmp_path / "broken.py").write_text("\n\nundefined_name\n")
    cli("ls", "--plugin", tmp_path / "broken.py").refuses("line 3", "undefined_name")
    text = (ROOT / "examples" / "own_paper.py").read_text().replace('Row("cho"', 'Row("chou"')
    (tmp_path / "slip.py").write_text(text)
    cli("two-summaries", "--plugin", tmp_path / "slip.py", "--scale", "demo", "--dry-run").refuses(
        "the row 'cho'"
    )


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("import sys\nsys.exit(0)", "line 2: SystemExit"),
        (f"{PAPER}lambda lab: 1 / 0))", "line 2: ZeroDivisionError"),
        (f"{PAPER}lambda lab: exit(0)))", "line 2: it ended the program"),
        (f"{PAPER}lambda lab: None))", "must return a Design"),
    ],
)
def test_a_plugin_that_fails_or_exits_is_one_line(text, phrase, tmp_path, monkeypatch):
    monkeypatch.setattr("reproductions.design.papers._registered", {})
    (tmp_path / "mine.py").write_text(text)
    cli("mine", "--plugin", tmp_path / "mine.py", "--scale", "demo", "--dry-run").refuses(phrase)


def test_training_goes_on_from_a_stored_models_weights_and_vocabularies(attention_model, store):
    other_data = settings(data__max_pairs=100, training__learning_rate=1e-9, training__embedding_rate=1e-9)
    command = ["train", "bahdanau", "--scale", "demo", "--from", attention_model, "--steps", 2, *other_data]
    model = Path(cli(*command, "--recipe", "modern", "--out", store, "--json").json["model"])
    before, after = (load_file(folder / "weights.safetensors") for folder in (attention_model, model))
    torch.testing.assert_close(after, before, atol=1e-6, rtol=0)
    assert (model / "target.vocab.json").read_bytes() == (attention_model / "target.vocab.json").read_bytes()
    cli("train", "cho", "--from", attention_model).refuses("train bahdanau")
    cli(*command, *settings(model__hidden=8)).refuses("model.hidden", "cannot be set")


def test_going_on_with_words_that_the_model_lacks_is_warned_of_before_training(
    attention_model, store, tmp_path
):
    (tmp_path / "new.tsv").write_text(
        "".join(f"The dog sees zorb{n}.\tQuux{n} blip{n} zap.\n" for n in range(40))
    )
    options = ["--data", tmp_path / "new.tsv", "--steps", 2, "--scale", "demo", "--out", store]
    told = cli("train", "bahdanau", "--from", attention_model, *options).err
    assert told.index("unknown") < told.index("started train")


def test_the_steps_that_hours_chose_stand_when_the_machine_seems_slower(store, monkeypatch):
    def run(step_seconds):
        monkeypatch.setattr(
            "reproductions.design.planning.time_steps", lambda trials, _: dict.fromkeys(trials, step_seconds)
        )
        small = settings(model__hidden=8, data__max_pairs=150)
        return cli(
            "compare",
            "cho2014",
            "--scale",
            "demo",
            *small,
            "--beams",
            1,
            "--hours",
            0.01,
            "--out",
            store,
            "--json",
        )

    first, second = run(2.0), run(4.0)
    steps = first.json["training"][0]["steps"]
    assert 5 < steps < 40 and f"--hours 0.01 chose {steps} steps." in first.json["departures"]
    assert "started" not in second.err and second.json["dir"] == first.json["dir"]


def test_of_two_nodes_that_fit_steps_at_once_the_first_decides(tmp_path):
    assert [agreed_steps(tmp_path / "budgets" / "run.json", steps) for steps in (700, 900)] == [700, 700]
