"""What the real W&B client is given: read from its offline files, and once from a loopback server."""

import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from datamodules.corpora import locate_corpus
from datamodules.corpora.synthetic import read_synthetic
from datamodules.errors import DataError
from reports import wandb
from reports.files import load_results
from reports.wandb import runs
from tests.support.cli import cli, settings
from tests.support.offline_wandb import offline_runs
from tests.support.sample_results import caption_run, editing, translation_run

TINY = settings(
    model__hidden=8,
    model__embedding=8,
    training__steps=4,
    training__batch_size=8,
    training__validation_pairs=5,
    decoding__max_length=4,
)
COMPARE = ["compare", "bahdanau2015", "--scale", "demo", "--ensembles", 1, 2, "--beams", 1, 2, *TINY]
SYNTHETIC = settings(data__max_pairs=60)


@pytest.fixture(scope="module", autouse=True)
def _offline():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        patch.setenv("WANDB__STATS_SAMPLING_INTERVAL", "0.1")
        yield


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    store = tmp_path_factory.mktemp("compared")
    return Path(cli(*COMPARE, *SYNTHETIC, "--out", store, "--json").json["dir"])


def everything_logged(store):
    """All but the client's own logs, which stay on this machine."""
    files = [path for path in (store / "wandb").rglob("*") if path.is_file() and path.suffix != ".log"]
    return b"".join(path.read_bytes() for path in files).decode(errors="replace")


def test_a_training_logs_its_record_with_the_epoch_samples_and_system_metrics(compared):
    models = {model.wandb_id: model for model in load_results(compared).training}
    logged = offline_runs(compared.parent, "train")
    assert {run.id for run in logged} == models.keys() and len(models) == 2
    run = logged[0]
    rows = list(map(json.loads, (compared / models[run.id].job / "metrics.jsonl").read_text().splitlines()))
    for key in ("train/loss", "train/learning_rate", "valid/perplexity"):
        assert run.curve(key) == [(row["step"], row[key]) for row in rows if key in row]
    assert run.curve("epoch")[-1] == (4, 4 / math.ceil(load_results(compared).training[0].pairs / 8))
    assert list(run.table("samples")[0]) == ["Source", "Reference", "Output"]
    assert run.has_system_metrics and run.exit_code == 0
    assert run.config["data"] == load_results(compared).data.name


def test_the_grid_has_a_series_for_each_ensemble_size_and_is_logged_once(compared):
    wandb.log_results(compared)
    (run,) = offline_runs(compared.parent, "results")
    scores = {row.id: row.scores["bleu"] for row in load_results(compared).rows}
    assert {row["id"]: row["sacreBLEU"] for row in run.table("tables/grid")} == scores
    for size, name in [(1, "1_model"), (2, "2_models")]:
        expected = [(beam, scores[f"ensemble{size}-beam{beam}"]) for beam in (1, 2)]
        assert run.curve(f"grid/{name}", "grid/beam") == expected


def test_a_papers_tables_claims_figures_and_results_are_logged_offline(tmp_path):
    folder = translation_run(tmp_path)
    wandb.log_results(folder)
    (run,), results = offline_runs(tmp_path, "results"), load_results(folder)
    first = {row["id"]: row for row in run.table(f"tables/{results.tables[0].id}")}
    assert list(first) == results.tables[0].rows
    ensemble = first["ensemble"]
    assert (round(ensemble["tokenised BLEU"], 2), ensemble["tokenised BLEU, published"]) == (31.88, 34.5)
    assert run.summary[f"ensemble/{results.tables[0].columns[0].key}"] == ensemble["tokenised BLEU"]
    assert first["baseline"]["tokenised BLEU"] is None
    assert [row["Ours"] for row in run.table("claims")] == [claim.effect for claim in results.claims]
    assert {f"figures/{figure.id}" for figure in results.figures} <= run.history[-1].keys()
    stored = run.artifacts["results"]["results.json"].read_text()
    assert [row["scores"] for row in json.loads(stored)["rows"]] == [row.scores for row in results.rows]
    assert str(tmp_path) not in stored


def test_a_run_on_a_users_file_holds_neither_its_sentences_nor_its_name_unless_asked(tmp_path, monkeypatch):
    pairs = list(read_synthetic(locate_corpus("synthetic", ("en", "fr"), 80).parts[0]))
    data = tmp_path / "merger plans.tsv"
    data.write_text("".join(f"{source} zebrafish\t{target} zebrafish\n" for source, target in pairs))
    store = tmp_path / "runs"
    command = [*COMPARE, "--ensembles", 1, "--data", data, "--langs", "en", "fr", "--out", store, "--json"]
    folder = Path(cli(*command).json["dir"])
    (training,), (results,) = offline_runs(store, "train"), offline_runs(store, "results")
    assert training.curve("valid/perplexity") and results.table("tables/grid")
    model = shutil.copytree(folder / load_results(folder).training[0].folder, tmp_path / "merger-model")
    held_out = [tmp_path / "merger.en", tmp_path / "merger.fr"]
    for path in held_out:
        path.write_text("zebrafish one\nzebrafish two\n")
    assert cli("compare", model, "--test", *held_out, "--beams", 1, "--out", store).status == 0
    assert len(offline_runs(store, "results")) == 2
    assert not re.findall("zebrafish|merger", everything_logged(store))
    assert "corpus" not in training.config["data_settings"]
    assert training.config["data"] == results.config["data"]

    monkeypatch.setenv("SEQREPRO_WANDB_SEND", "own-data")
    wandb.log_results(folder)
    assert set(re.findall("zebrafish|merger", everything_logged(store))) == {"zebrafish", "merger"}


@pytest.mark.parametrize("own", [False, True])
def test_only_a_public_sets_photographs_are_logged(tmp_path, own):
    folder = caption_run(tmp_path, photographs=2)
    with editing(folder) as results:
        results.data.own, results.training = own, []
    wandb.log_results(folder)
    (run,) = offline_runs(tmp_path, "results")
    assert ("outputs" in run.history[-1]) != own


def test_the_names_of_a_users_models_and_test_files_are_replaced(tmp_path):
    results = load_results(translation_run(tmp_path, figures=False))
    results.data.own, results.data.name, results.title = True, "acme.tsv", "Stored models on acme.tsv"
    results.provenance.settings = {"evaluation": {"models": ["/models/acme-v2"]}}
    results.rows[0].label, results.warnings = "/models/acme-v2, beam 2", ["acme.tsv repeats 'Buy acme.'"]
    shared = runs.shareable(results)
    assert "acme" not in shared.model_dump_json() and shared.rows[0].label == "model 1, beam 2"


def test_a_plugins_name_is_replaced_on_public_data_too(tmp_path):
    results = load_results(translation_run(tmp_path, figures=False))
    results.provenance.command = ["python", "reproduce.py", "cho2014", "--plugin", "ideas/acme.py"]
    shared = runs.shareable(results)
    assert shared.provenance.command == [*results.provenance.command[:-1], "plugin.py"] and shared.test


def test_a_misspelt_request_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQREPRO_WANDB_SEND", "model")
    with pytest.raises(DataError, match="'model'"):
        wandb.connect(tmp_path)


def test_a_failed_jobs_run_ends_as_failed(tmp_path):
    wild = settings(training__optimizer="sgd", training__learning_rate=1e38, training__clip_norm=1e38)
    assert cli("train", "cho", "--scale", "demo", *TINY, *SYNTHETIC, *wild, "--out", tmp_path).status == 1
    assert [run.exit_code for run in offline_runs(tmp_path, "train")] == [1]


def test_the_callers_own_run_stays_alive(tmp_path):
    import wandb as client

    try:
        with client.init(dir=tmp_path, job_type="mine") as mine:
            command = ["train", "cho", "--scale", "demo", *TINY, *SYNTHETIC, "--test"]
            assert cli(*command, "--out", tmp_path / "runs").status == 0
            assert client.run is mine
            mine.log({"after": 1})
    finally:
        client.teardown()
    (run,) = offline_runs(tmp_path, "mine")
    assert [row["after"] for row in run.history] == [1] and run.exit_code == 0


def test_a_logged_in_run_prints_its_report_and_never_saves_over_it(compared, server, tmp_path, monkeypatch):
    """Two of its models were trained offline, and the third trains online."""
    store = shutil.copytree(compared.parent, tmp_path / "runs")
    command = [*COMPARE, "--ensembles", 1, 3, *SYNTHETIC, "--out", store]
    answer = cli(*command)
    assert answer.status == 0 and "W&B failed" not in answer.err, answer.err
    (report,) = server.reports.values()
    (link,) = re.findall(r"W&B report: (\S+)", answer.err)
    assert link.rstrip("=").endswith(report["id"].rstrip("="))

    trained = [run for run in server.runs.values() if run.job_type == "train"]
    (results,) = (run for run in server.runs.values() if run.job_type == "results")
    assert [[step for step, _ in run.curve("train/loss")] for run in trained] == [[1, 2, 3, 4]] * 3
    assert json.loads(server.uploads[f"{results.id}/results.json"])["tables"][0]["id"] == "grid"
    grids = [block["metadata"] for block in report["spec"]["blocks"] if block["type"] == "panel-grid"]
    plot, table = grids[0]["panelBankSectionConfig"]["panels"]
    assert (
        plot["config"]["metrics"] == ["grid/1_model", "grid/3_models"]
        and plot["config"]["xAxis"] == "grid/beam"
    )
    assert '"tables/grid"' in json.dumps(table) and "tables/grid" in results.summary
    for grid in grids:  # every panel names what its runs hold
        shown = [run for run in server.runs.values() if run.id in json.dumps(grid["runSets"])]
        for config in (panel["config"] for panel in grid["panelBankSectionConfig"]["panels"]):
            keys = {*config.get("metrics", ()), *config.get("mediaKeys", ())}
            assert shown and all(keys <= {key for row in run.history for key in row} for run in shown)
    assert not [name for name in server.artifacts if name.startswith("model-")]

    report["spec"]["blocks"].append(remark := {"type": "paragraph", "children": [{"text": "Mine"}]})
    server.delete(trained[0].id)
    server.operations.clear()
    monkeypatch.setenv("SEQREPRO_WANDB_SEND", "models")
    assert report["id"].rstrip("=") in wandb.log_results(Path(store, results_folder(store, compared)))
    assert "upsertView" not in server.operations and report["spec"]["blocks"][-1] == remark
    assert len(server.runs) == 4
    models = [files for name, files in server.artifacts.items() if name.startswith("model-")]
    assert len(models) == 3 and all("weights.safetensors" in files for files in models)


def test_plain_wandb_sync_brings_the_curves_the_tables_and_the_results(compared, server, tmp_path):
    store = shutil.copytree(compared.parent, tmp_path / "runs")
    subprocess.run([sys.executable, "-m", "wandb", "sync", store / "wandb"], check=True, cwd=tmp_path)
    (results,) = (run for run in server.runs.values() if run.job_type == "results")
    table = json.loads(server.uploads[f"{results.id}/{results.summary['tables/grid']['path']}"])
    scores = [row[table["columns"].index("sacreBLEU")] for row in table["data"]]
    stored = json.loads(server.uploads[f"{results.id}/results.json"])
    assert scores == [row["scores"]["bleu"] for row in stored["rows"]]
    assert scores == [row.scores["bleu"] for row in load_results(compared).rows]
    for model in load_results(compared).training:
        assert server.runs[model.wandb_id].curve("train/loss") == model.curves["train/loss"]

    (link,) = cli("report", "--publish", "--out", store, "--json").json["published"]
    assert not (store / "tester").exists()
    assert len(server.runs) == 3 and link.rstrip("=").endswith(min(server.reports).rstrip("="))


def results_folder(store, other):
    (name,) = {path.parent.name for path in store.glob("*/results.json")} - {other.name}
    return name


@pytest.mark.parametrize(
    ("state", "cause"), [("refusing", "not logged in"), ("up", "entity not found"), ("silent", "no answer")]
)
def test_a_failure_is_told_once_and_the_runs_go_offline(server, tmp_path, monkeypatch, state, cause):
    server.state = state
    monkeypatch.setenv("WANDB_ENTITY", "nobody" if state == "up" else "tester")
    if state == "silent":
        monkeypatch.setattr(wandb, "_CHECK_SECONDS", 3)
    answer = cli("train", "cho", "--scale", "demo", *TINY, *SYNTHETIC, "--test", "--out", tmp_path)
    assert answer.status == 0 and answer.err.count("W&B failed") == answer.err.count(cause) == 1, answer.err
    training, test = offline_runs(tmp_path, "train")
    assert training.id == test.id and training.curve("train/loss") and "test/bleu" in test.summary
