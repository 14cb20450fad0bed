"""The path from Python, one claim at a time, a system of one's own in a paper, and repeating a run."""

import json
import shutil

import pytest

import reproductions
from lightning_modules import systems
from reproductions import DataError, UsageError, load_results, reproduce
from reproductions.cli.verify import differences_between
from reproductions.design.design import Claim, Design, Row, Table, better
from reproductions.design.request import Request
from reproductions.run import open_lab, plan_run
from tests.support.cli import ROOT, cli
from tests.support.cli import settings as as_flags
from tests.support.labs import lab_of

LUONG = ROOT / "examples" / "luong.py"
TINY = {
    "training.steps": 4,
    "model.hidden": 8,
    "model.embedding": 8,
    "data.max_pairs": 60,
    "decoding.beam": 1,
}
TWO_SEEDS = TINY | {"experiment.headline_seeds": 2}
CLAIMS = "summary-every-step-helps", "reader-reversed-helps"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return reproduce(
        "cho2014", scale="demo", seed=5, settings=TWO_SEEDS, out=tmp_path_factory.mktemp("whole")
    )


@pytest.fixture
def no_plugin_stays(monkeypatch):
    built_in = {system.name: system for system in systems.all_systems() if system.built_in}
    monkeypatch.setattr(systems, "_systems", built_in)
    monkeypatch.setattr(systems, "_loaded", [])


def same_command(run, *options):
    return cli(*run.results.provenance.command[1:], *options, "--json")


def scored(results):
    """Without speeds, which no two runs share."""
    return {
        row["id"]: {key: value for key, value in row["scores"].items() if "second" not in key}
        for row in results["rows"]
        if row["scores"]
    }


def test_every_seeds_scores_and_the_claims_are_data_frames(whole):
    scores, claims = whole.scores(), whole.claims()
    assert list(scores.columns) == ["row", "seed", "measure", "value", "ensemble", "beam", "alpha"]
    chrf = scores[(scores.row == "rnnenc") & (scores.measure == "chrf")]
    mean = next(row for row in whole.results.rows if row.id == "rnnenc-mean")
    assert list(chrf.seed) == [5, 6] and chrf.value.mean() == pytest.approx(mean.scores["chrf"])
    assert "rnnenc-mean" not in set(scores.row)
    assert list(zip(claims.id, claims.verdict, strict=True)) == [
        (c.id, c.verdict) for c in whole.results.claims
    ]
    for stored in (whole.folder, whole.folder / "results.json"):
        assert load_results(stored).scores().equals(scores)
    assert whole.report.is_file()


def test_a_notebook_shows_the_claims_and_users_text_stays_text(whole):
    shown = load_results(whole.folder)
    claim = next(claim for claim in shown.results.claims if claim.id == CLAIMS[0])
    shown.results.tables[0].title = shown.results.rows[0].label = claim.statement = "<script>"
    shown.results.tables[0].columns[0].label = "<script>"
    page = shown._repr_html_()
    assert CLAIMS[0] in page and "Synthetic data" in page and "rescoring-helps" not in page
    assert "<script>" not in page and page.count("&lt;script&gt;") >= 4


def test_the_stored_command_is_the_same_experiment(whole):
    again = same_command(whole)
    assert again.json["dir"] == str(whole.folder) and "started" not in again.err


def test_mistakes_raise_and_do_not_exit(tmp_path):
    for paper, options, phrase in [
        ("cho2015", {}, "Did you mean cho2014"),
        ("cho2014", {"scael": "demo"}, "Did you mean scale"),
        ("cho2014", {"scale": "tiny"}, "scale cannot be 'tiny'"),
        ("cho2014", {"settings": {"model.hidden": 0}}, "model.hidden cannot be"),
    ]:
        with pytest.raises(UsageError, match=phrase):
            reproduce(paper, out=tmp_path, **options)
    with pytest.raises(DataError, match="results.json is missing"):
        load_results(tmp_path)
    assert not list(tmp_path.iterdir())


def test_the_manual_lists_every_public_name():
    manual = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in reproductions.__all__ if f"`{name}`" not in manual] == []
    assert all(hasattr(reproductions, name) for name in reproductions.__all__)


def test_a_claim_alone_has_the_whole_runs_numbers_and_reads_no_other_job(whole):
    answer = same_command(whole, "--claim", CLAIMS[0])
    alone, full = answer.json, whole.results.model_dump(mode="json")
    assert "started" not in answer.err and alone["dir"] != full["dir"]
    assert scored(alone) == {name: scored(full)[name] for name in ("rnnenc", "rnnenc-mean", "summary-once")}
    for claim, in_full in zip(alone["claims"], full["claims"], strict=True):
        if claim["id"] == CLAIMS[0]:
            assert claim == in_full and claim["effect"] is not None
        else:
            assert claim["effect"] is None
            assert (f"--claim {claim['id']}" in claim["remedy"]) == (in_full["effect"] is not None)
    (kept, *_), (drawn, *_) = alone["figures"], full["figures"]
    assert kept["series"] and kept["series"] == [line for line in drawn["series"] if line in kept["series"]]
    assert cli("verify", alone["dir"]).status == 0


def test_the_length_claim_alone_draws_figure_2_for_its_two_systems(tmp_path):
    settings = TINY | {"data.join": 2, "experiment.seeds": 1, "experiment.headline_seeds": 1}
    claims = ["attention-helps-more-on-long"]
    run = reproduce("bahdanau2015", scale="demo", settings=settings, claims=claims, out=tmp_path)
    figure = next(figure for figure in run.results.figures if figure.id == "bleu-by-joined-length")
    assert [line.label for line in figure.series] == ["RNNencdec, long", "RNNsearch, long"]
    scores = scored(run.results.model_dump())["rnnsearch-long"]
    assert "bleu_tokenized" in scores and "bleu_no_unk" not in scores  # that takes a search of its own
    assert cli("verify", run.folder).status == 0


def test_a_row_with_only_some_seeds_selected_shows_no_other_mean():
    lab = lab_of("cho2014")
    first, second = ([lab.decode([lab.train("cho", seed)], beam) for seed in range(3)] for beam in (1, 2))
    design = Design(
        [Row("plain", "Plain", first), Row("mean", "Mean", second, only_mean=True)],
        [Table("table", "Table", ["plain", "mean"])],
        [Claim("two-seeds", "Two seeds decide.", better(first[:2], second[:2]))],
    )
    assert [row.jobs for row in design.for_claims(["two-seeds"]).rows] == [first[:1], []]


def test_two_machines_share_an_experiment_by_claims_and_copied_jobs(whole, tmp_path):
    here, there = tmp_path / "here", tmp_path / "there"
    assert same_command(whole, "--claim", CLAIMS[0], "--out", here).status == 0
    assert same_command(whole, "--claim", CLAIMS[1], "--out", there).status == 0
    for job in (there / "jobs").iterdir():
        if not (here / "jobs" / job.name).exists():
            shutil.copytree(job, here / "jobs" / job.name)
    both = same_command(whole, "--claim", *CLAIMS, "--out", here)
    assert "started train" not in both.err
    assert scored(both.json).items() <= scored(whole.results.model_dump()).items()
    assert "reader-reversed" in scored(both.json)


def test_rerun_leaves_the_original_and_says_that_it_reused_models(whole):
    original = (whole.folder / "results.json").read_bytes()
    answer = cli("rerun", whole.folder / "results.json", "--out", whole.folder.parent)
    assert "were reused" in answer.out and "Verdicts that changed: none" in answer.out
    assert (whole.folder / "results.json").read_bytes() == original


def test_rerun_names_scores_outside_their_intervals_and_changed_verdicts(whole):
    before = load_results(whole.folder).results
    next(row for row in before.rows if row.id == "rnnenc-mean").intervals["bleu"] = (50, 60)
    before.claims[0].verdict = "holds"
    found = differences_between(before, whole.results)
    assert [(score["row"], score["measure"]) for score in found["scores"] if score["outside"]] == [
        ("rnnenc-mean", "bleu")
    ]
    assert found["verdicts"] == [{"id": before.claims[0].id, "before": "holds", "after": "unresolved"}]


def test_older_results_open_and_rerun_by_their_settings_and_load_no_plugin(whole, tmp_path):
    stored = json.loads((whole.folder / "results.json").read_text())
    for row in stored["rows"]:
        del row["seed_scores"], row["seed_numbers"]
    (tmp_path / "theirs.py").write_text("raise RuntimeError")
    stored["provenance"]["request"]["plugins"] = [str(tmp_path / "theirs.py")]
    del stored["provenance"]["settings"]["data"]["join"]
    (tmp_path / "results.json").write_text(json.dumps(stored))
    chrf = load_results(tmp_path).scores().query("measure == 'chrf'").set_index("row")
    assert chrf.seed["rnnenc"] == 5 and chrf.seed.isna()["rnnenc-mean"]
    plan = cli("rerun", tmp_path, "--out", whole.folder.parent, "--dry-run", "--json").json
    assert plan["jobs"] and all(job["done"] for job in plan["jobs"])


def test_a_rate_that_rerun_restores_moves_no_other_setting(whole, tmp_path):
    stored = load_results(whole.folder).results
    stored.provenance.settings["training"]["learning_rate"] /= 2  # as if the default had doubled since
    (tmp_path / "results.json").write_text(stored.model_dump_json())
    plan = cli("rerun", tmp_path, "--out", tmp_path / "runs", "--dry-run", "--json").json
    assert plan["settings"] == stored.provenance.settings


def test_results_without_a_request_name_their_command():
    (folder,) = (ROOT / "tests/stored/format-1/runs").glob("cho2014-*")
    cli("rerun", folder, "--dry-run").refuses("compare cho2014")


def test_a_run_from_before_tatoeba_is_repeated_on_multi30k(tmp_path, monkeypatch):
    pytest.importorskip("thot", reason="needs the baseline extra")
    monkeypatch.setattr("reproductions.design.planning.steps_worth_timing", lambda plan, always: [])
    options = ["--out", tmp_path / "runs", "--dry-run", "--json"]
    stored = load_results(ROOT / "docs/results/sutskever2014-laptop-paper-recipe-baseline").results
    stored.provenance.request["settings"] = []  # Multi30k was the default
    (tmp_path / "results.json").write_text(stored.model_dump_json())
    again = cli("rerun", tmp_path, *options).json
    then = as_flags(data__corpus="multi30k", training__precision=32)
    asked = cli("sutskever2014", "--with-baseline", *then, *options).json
    assert again["data"]["name"] == "Multi30k" and again["settings"] == asked["settings"]


def test_a_plugin_that_goes_unused_gets_a_note(no_plugin_stays):
    command = ["bahdanau2015", "--scale", "demo", "--plugin", LUONG, "--dry-run"]
    assert "--add luong" in cli(*command).err
    assert "--add luong" not in cli(*command, "--add", "luong").err


@pytest.mark.parametrize("paper", ["sutskever2014", "cho2014", "bahdanau2015", "koehn2017", "length"])
def test_an_added_system_has_the_main_models_data_limits_and_search(paper, no_plugin_stays):
    def design(**options):
        request = Request(paper=paper, scale="paper", plugins=[LUONG], **options)
        return plan_run(request, open_lab(request), dry_run=True).design

    plain, added = design(), design(add=["luong"])
    assert set(plain.jobs()) < set(added.jobs())
    ours, main = (term.jobs for term in added.claims[-1].terms)
    assert len(ours) == len(main) and ours[0].settings["search"].items() <= main[0].settings["search"].items()
    ours, main = (outputs[0].inputs["model-0"] for outputs in (ours, main))
    assert ours.inputs == main.inputs and ours.settings.get("join") == main.settings.get("join")
    assert ours.settings["training"].get("max_words") == main.settings["training"].get("max_words")
    assert (ours.settings["system"], ours.settings["training"]["optimizer"]) == ("luong", "muon")


def test_luong_stands_in_bahdanaus_table_and_length_curves(tmp_path, no_plugin_stays):
    one_of_each = {
        "data.join": 2,
        "experiment.seeds": 1,
        "experiment.short_share": 1,
        "experiment.patience": None,
    }
    settings = TINY | one_of_each
    run = reproduce("bahdanau2015", scale="demo", settings=settings, plugins=LUONG, add="luong", out=tmp_path)
    tables = {table.id: table.rows for table in run.results.tables}
    assert "luong" in tables["table1"] and "luong-joined" in tables["joined-kept"]
    curves = {figure.id: figure.series for figure in run.results.figures if "length" in figure.id}
    assert {name: len(series) for name, series in curves.items()} == {
        "bleu-by-length": 3,
        "kept-by-joined-length": 4,  # with the fixed summary that trained on single sentences
        "bleu-by-joined-length": 5,  # and with one constant output
    }
    for series in curves.values():
        labels = [curve.label for curve in series]
        assert labels[:2] == ["RNNencdec, long", "RNNsearch, long"] and labels[-1] == "luong (added)"
        assert series[-1].x == series[0].x
    assert run.results.claims[-1].rows == ["luong", "rnnsearch-long"]
    assert cli("verify", run.folder).status == 0


def test_the_length_study_measures_each_claim_that_needs_no_baseline_and_verifies(tmp_path):
    settings = TINY | {"data.join": 2, "experiment.seeds": 1, "experiment.headline_seeds": 3}
    run = reproduce("length", scale="demo", settings=settings, out=tmp_path)
    unmeasured = [claim for claim in run.results.claims if claim.effect is None]
    assert [claim.remedy for claim in unmeasured] == ["add --with-baseline"]
    exposure = [claim for claim in run.results.claims if claim.id.startswith("own-words-hurt")]
    assert len(exposure) == 2 and all(claim.effect for claim in exposure)
    assert cli("verify", run.folder).status == 0
