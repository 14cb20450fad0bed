"""The two recipes, and what each paper trains under them."""

from collections import Counter

import pytest

from reproductions.design.config import load_settings
from reproductions.design.papers import PAPERS, load_paper
from reproductions.design.request import ModelRequest
from reproductions.jobs.store import Store
from reproductions.run import open_lab
from tests.support.cli import cli
from tests.support.labs import jobs_of, lab_of

pytestmark = pytest.mark.usefixtures("no_data")


def plan(*arguments):
    return cli(*arguments, "--dry-run", "--json")


@pytest.mark.parametrize("scale", ["demo", "laptop"])
@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_recipe_keeps_its_optimiser_loss_and_clipping(name, scale):
    published, own = (load_settings(load_paper(name), one, "paper").training for one in ("paper", scale))
    for key in ("optimizer", "learning_rate", "embedding_rate", "schedule", "loss_per", "clip_norm"):
        assert getattr(own, key) == getattr(published, key)


@pytest.mark.parametrize(
    ("arguments", "recipe", "optimizer"),
    [
        ("sutskever2014", "paper", "sgd"),
        ("sutskever2014 --recipe modern", "modern", "muon"),
        ("compare sutskever2014", "paper", "sgd"),
        ("train sutskever", "modern", "muon"),
        ("train sutskever --recipe paper", "paper", "sgd"),
        ("train sutskever --scale paper", "paper", "sgd"),
        ("sutskever2014 --scale paper --set training.learning_rate=0.1", "paper", "sgd"),
        ("sutskever2014 --recipe paper --set training.learning_rate=0.1", "paper", "sgd"),
    ],
)
def test_each_command_has_its_default(arguments, recipe, optimizer):
    answer = plan(*arguments.split())
    assert (answer.json["recipe"], answer.json["settings"]["training"]["optimizer"]) == (recipe, optimizer)
    assert "--recipe" not in answer.err
    assert f"Recipe   {recipe}: {optimizer}" in cli(*arguments.split(), "--dry-run").out


@pytest.mark.parametrize("setting", ["learning_rate=0.004", "matrix_rate=0.01", "optimizer=adam"])
def test_a_command_that_sets_a_rate_means_what_it_did_before_there_were_recipes(setting):
    command = ["sutskever2014", "--set", f"training.{setting}"]
    old = plan(*command)
    assert old.json["settings"] == plan(*command, "--recipe", "modern").json["settings"]
    assert "--recipe modern" in old.err


@pytest.mark.parametrize(
    ("system", "key"),
    [("sutskever", "ce865556a1057c3d"), ("cho", "cbf1aca6e799ee3b"), ("bahdanau", "6c007896daf75c66")],
)
def test_the_modern_recipe_finds_the_models_of_the_first_release(system, key):
    assert open_lab(ModelRequest(paper=system)).train(system).key == key


@pytest.mark.parametrize("name", PAPERS)
def test_each_papers_first_claim_has_three_seeds_a_side(name):
    lab = lab_of(name, "laptop")
    trained = [
        len(term.jobs) for term in lab.paper.design(lab).claims[0].terms if isinstance(term.jobs, list)
    ]
    assert trained and min(trained) >= 3


@pytest.mark.parametrize(("overrides", "counts"), [([], (5, 3)), (["experiment.seeds=1"], (1, 1))])
def test_sutskever_trains_three_forward_models_unless_asked_for_fewer(overrides, counts):
    trained = Counter(
        job.settings["model"]["reverse_source"] for job in jobs_of("sutskever2014", "train", *overrides)
    )
    assert (trained[True], trained[False]) == counts


@pytest.mark.parametrize(
    ("options", "halving"),
    [
        ("", (5, 0.5)),
        ("--set training.epochs=15", (10, 1)),
        ("--set training.steps=681", (1, 0.1)),
        ("--set training.batch_size=128", (5, 0.5)),
        ("--set training.batch_size=128 training.steps=681", (2, 0.2)),
        ("--set training.length_share=0.5 training.steps=681", (2, 0.2)),
        ("--set training.epochs=15 --set training.first_halving=6", (6, 0.5)),
        ("--set training.epochs=15 --scale paper", (5, 0.5)),
    ],
)
def test_halving_keeps_its_place_in_a_longer_or_shorter_run(options, halving):
    answer = plan("sutskever2014", "--set", "data.corpus=multi30k", *options.split())
    training = answer.json["settings"]["training"]
    assert (training["first_halving"], training["halving_interval"]) == halving


@pytest.mark.parametrize("change", ["epochs=30", "steps=50"])
def test_a_paper_of_ones_own_stretches_the_halving_as_set_does(change):
    key, value = change.split("=")
    by_set = lab_of("sutskever2014", "demo", f"training.{change}").train("sutskever")
    assert by_set.settings["training"]["first_halving"] != 5
    typed = {key: float(value) if key == "epochs" else int(value)}
    assert lab_of("sutskever2014").train("sutskever", training=typed) == by_set
    from_another_paper = lab_of("cho2014", "demo", f"training.{change}", recipe="paper")
    assert from_another_paper.train("lstm", system="sutskever").settings == by_set.settings


def test_a_halving_that_a_paper_chose_itself_is_not_stretched():
    model = lab_of("sutskever2014").train("lstm", training={"epochs": 30.0, "first_halving": 7.0})
    assert model.settings["training"]["first_halving"] == 7


def test_bahdanaus_rows_take_equal_updates_and_table_2s_at_paper_scale():
    def updates(scale):
        lab = lab_of("bahdanau2015", scale)
        rows = [row for row in lab.paper.design(lab).rows[:5] if row.jobs]
        return [lab.models[row.jobs[0].inputs["model-0"]].steps for row in rows]

    assert updates("paper") == [846_000, 471_000, 600_000, 288_000, 667_000]
    assert updates("workstation")[:4] == [updates("workstation")[0]] * 4


def test_the_reversal_study_shares_the_models_of_both_recipes():
    def keys(name, recipe):
        return {job.key for job in jobs_of(name, "train", recipe=recipe)}

    study = keys("reversal", "paper")
    assert len(study) == 30
    assert [len(study & keys("sutskever2014", recipe)) for recipe in ("paper", "modern")] == [6, 6]


@pytest.mark.parametrize(
    ("system", "changes", "rates"),
    [
        ("bahdanau", "learning_rate=0.000001", (1e-6, 1e-5, 0.01)),
        ("sutskever", "learning_rate=0.0008", (0.0008, 0.008, 0.0025)),
        ("sutskever", "learning_rate=0.0008 embedding_rate=0.5", (0.0008, 0.5, 0.0025)),
        ("sutskever", "learning_rate=0.7 optimizer=sgd", (0.7, None, 0.025)),
    ],
)
def test_every_rate_follows_the_learning_rate_unless_it_is_set(system, changes, rates):
    command = ["train", system, "--set", *(f"training.{change}" for change in changes.split())]
    training = plan(*command).json["settings"]["training"]
    assert (training["learning_rate"], training["embedding_rate"], training["matrix_rate"]) == rates


def test_the_plan_names_every_rate():
    told = cli("train", "sutskever", "--set", "training.learning_rate=0.0007", "--dry-run").out
    assert all(rate in told for rate in ("0.0007", "0.007", "0.0021875"))


@pytest.mark.parametrize(("stored", "shared"), [({}, True), ({"precision": "bf16-mixed"}, False)])
def test_float32_is_served_by_a_stored_model_only_if_that_is_float32(stored, shared, monkeypatch):
    monkeypatch.setattr(Store, "is_done", lambda store, job: True)
    monkeypatch.setattr(Store, "result", lambda store, job: stored)
    auto, exact = (lab_of("cho2014", "demo", f"training.precision={p}").train("cho") for p in ("auto", 32))
    assert (auto == exact) is shared
    assert (exact.settings["training"] | exact.extras["mechanical"])["precision"] == "32"


def test_bfloat16_is_refused_by_the_plan_on_a_cpu_without_it(monkeypatch):
    monkeypatch.setattr("lightning_modules.precision.cpu_has_bfloat16", lambda: False)
    plan("train", "sutskever", "--accelerator", "cpu", "--set", "training.precision=bf16-mixed").refuses(
        "BF16"
    )
