"""The real wandb client against a loopback server."""

import contextlib
import io
import json
import shutil
from argparse import Namespace
from types import SimpleNamespace

import pytest

from datamodules.errors import DataError
from reports.wandb_sync import client, log_rows, publish
from reproductions.cli.report import run
from reproductions.errors import UsageError
from tests.support.sample_results import caption_run, editing, seeded_run, translation_run
from tests.support.wandb_server import WandbServer

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")


@pytest.fixture(scope="module")
def published(built_store, tmp_path_factory):
    """Two papers, one at two scales, and a damaged run, published twice by the command."""
    home = tmp_path_factory.mktemp("published")
    store = shutil.copytree(built_store, home / "store")
    caption_run(store, "vinyals2015-laptop", photographs=2)
    (store / "damaged").mkdir()
    (store / "damaged" / "results.json").write_text("{")
    passes = []
    with WandbServer() as server, pytest.MonkeyPatch.context() as monkeypatch:
        server.connect(monkeypatch, home)
        for _ in range(2):
            server.operations.clear()
            with (
                contextlib.redirect_stdout(io.StringIO()) as output,
                pytest.raises(UsageError, match="^damaged"),
            ):
                run(Namespace(out=store, publish=True, export=None, bundle=None, json=True))
            addresses = json.loads(output.getvalue())["published"]
            passes.append(SimpleNamespace(addresses=addresses, operations=list(server.operations)))
    return SimpleNamespace(server=server, store=store, first=passes[0], second=passes[1])


def small_run(store):
    folder = translation_run(store, figures=False, grid=False)
    with editing(folder) as results:
        results.rows, results.training = results.rows[1:3], []
        results.tables[0].rows = [row.id for row in results.rows]
    return folder


def rows(server):
    return {run.config["row"]: run for run in server.runs.values() if run.job_type == "row"}


def blocks(server, paper, kind):
    (report,) = (report for report in server.reports.values() if report["displayName"].startswith(paper))
    return [block for block in report["spec"]["blocks"] if block["type"] == kind]


def test_a_second_publish_leaves_one_report_per_paper_and_sends_no_run(published):
    titles = [report["displayName"].split(":")[0] for report in published.server.reports.values()]
    assert titles == ["sutskever2014", "vinyals2015"]
    assert published.first.addresses == published.second.addresses
    assert [address.split("--")[-1] for address in published.first.addresses] == list(
        published.server.reports
    )
    kinds = [run.job_type for run in published.server.runs.values()]
    assert {kind: kinds.count(kind) for kind in kinds} == {"train": 2, "row": 13 + 2 + 2, "overview": 3}
    assert "UpsertBucket" in published.first.operations
    assert "UpsertBucket" not in published.second.operations


def test_a_row_is_a_run_that_can_be_filtered(published):
    row = rows(published.server)["ensemble"]
    assert row.name == "Ensemble of 5 reversed LSTMs, beam 2"
    assert row.group.startswith("sutskever2014-laptop on ") and {"sutskever", "laptop"} < set(row.tags)
    assert [row.config[key] for key in ("system", "ensemble", "beam", "published")] == [
        "sutskever",
        5,
        2,
        34.5,
    ]
    assert (round(row.summary["bleu_tokenized"], 2), row.summary["published_bleu_tokenized"]) == (31.88, 34.5)
    assert "bleu" not in rows(published.server)["baseline"].summary


def test_a_report_holds_the_local_tables_claims_and_departures(published):
    text = "\n".join(
        block["content"] for block in blocks(published.server, "sutskever2014", "markdown-block")
    )
    local = (published.store / "sutskever2014-laptop" / "report.md").read_text("utf-8").splitlines()
    assert [line for line in local if line.startswith(("|", "-")) and line not in text] == [
        line for line in local[local.index("## Trained models") :] if line.startswith("|")
    ]


@pytest.mark.parametrize(
    ("paper", "kinds"),
    [
        ("sutskever2014", {"Bar Chart", "Scatter Plot", "Run History Line Plot", "Media Browser"}),
        ("vinyals2015", {"Bar Chart", "Media Browser"}),
    ],
)
def test_every_key_that_a_panel_names_is_logged_by_its_runs(published, paper, kinds):
    seen = set()
    for grid in blocks(published.server, paper, "panel-grid"):
        (run_set,) = grid["metadata"]["runSets"]
        (selection,) = run_set["filters"]["filters"]
        assert (selection["key"], selection["op"]) == ({"section": "run", "name": "name"}, "IN")
        runs = [published.server.runs[run_id] for run_id in selection["value"]]
        logged = {key for run in runs for record in run.history for key in record} | {"run:displayName"}
        logged |= {f"summary:{key}" for run in runs for key in run.summary}
        logged |= {f"config:{key}.value" for run in runs for key in run.config}
        assert set(run_set["runFeed"]["columnOrder"]) <= logged
        for panel in grid["metadata"]["panelBankSectionConfig"]["panels"]:
            config = panel["config"]
            named = [*config.get("metrics", []), *config.get("mediaKeys", [])]
            named += [config[axis] for axis in ("xAxis", "yAxis") if axis in config]
            assert named and set(named) <= logged, panel
            seen.add(panel["viewType"])
    assert seen == kinds


def test_figures_and_photographs_are_uploaded(published):
    runs = {run.name: run for run in published.server.runs.values()}
    for name, key, count in [
        ("sutskever2014-laptop", "figure_alignments", 1),
        ("vinyals2015-demo", "photographs", 5),
    ]:
        overview = runs[f"{name} overview"]
        files = overview.summary[key]["filenames"]
        assert len(files) == count
        assert all(overview.files[file].startswith((b"\x89PNG", b"\xff\xd8")) for file in files)


def test_a_report_has_the_finding_the_warnings_and_the_intervals(server, tmp_path):
    with editing(seeded_run(tmp_path)) as results:
        results.rows, results.training, results.figures = [results.rows[2], results.rows[4]], [], []
        results.tables[0].rows = [row.id for row in results.rows]
    publish(tmp_path)
    text = "\n".join(block["content"] for block in blocks(server, "sutskever2014", "markdown-block"))
    for shown in (
        "Here it holds",
        "**Warning:** 12 test",
        "| not run: add --with-baseline |",
        "paper recipe",
    ):
        assert shown in text
    mean = rows(server)["forward-mean"]
    assert (mean.config["recipe"], mean.config["seeds"], mean.summary["bleu_tokenized_low"]) == (
        "paper",
        3,
        23.1,
    )


def test_changed_results_update_their_run_and_a_deleted_report_returns(server, tmp_path):
    folder = small_run(tmp_path)
    publish(tmp_path)
    before = set(server.runs)
    with editing(folder) as results:
        results.rows[0].scores = {"bleu": 12.5}
        results.rows[0].label = "Renamed"
    server.reports.clear()
    publish(tmp_path)
    assert (set(server.runs), len(server.reports)) == (before, 1)
    changed = rows(server)["forward"]
    assert (changed.name, changed.summary["bleu"], "chrf" in changed.summary) == ("Renamed", 12.5, False)


def test_a_deleted_run_returns_under_a_new_id_and_the_report_follows_it(server, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "START_SECONDS", 4)
    small_run(tmp_path)
    publish(tmp_path)
    first = rows(server)["forward"].id
    server.delete(first)
    publish(tmp_path)
    again = rows(server)["forward"]
    assert (again.id, round(again.summary["bleu"], 2)) == (f"{first}-again1", 24.91)
    (run_set,) = blocks(server, "sutskever2014", "panel-grid")[0]["metadata"]["runSets"]
    assert set(run_set["filters"]["filters"][0]["value"]) == {run.id for run in rows(server).values()}
    server.operations.clear()
    publish(tmp_path)
    assert "UpsertBucket" not in server.operations


def test_without_a_login_it_says_what_to_do_and_still_writes_the_pages(server, tmp_path, monkeypatch):
    folder = small_run(tmp_path)
    monkeypatch.delenv("WANDB_API_KEY")
    log_rows(folder)
    with pytest.raises(UsageError, match="run `wandb login`, or set WANDB_API_KEY. Nothing is lost"):
        run(Namespace(out=tmp_path, publish=True, export=None, bundle=None, json=False))
    assert (folder / "report.html").is_file()
    assert server.operations == []


@pytest.mark.parametrize(("state", "message"), [("down", "does not answer"), ("refusing", "refused")])
def test_a_server_that_is_away_or_refuses_gets_one_message(server, tmp_path, capsys, state, message):
    folder = small_run(tmp_path)
    server.state = state
    log_rows(folder)
    assert "`report --publish` will send them" in capsys.readouterr().err
    with pytest.raises(DataError, match=f"{message}.*Nothing is lost"):
        publish(tmp_path)


def test_publishing_that_is_cut_off_ends_and_the_next_try_completes_it(server, tmp_path, monkeypatch):
    small_run(tmp_path)
    stream = server.stream

    def fall_silent(*request):
        server.state = "silent"
        raise ConnectionError

    with monkeypatch.context() as patch:
        patch.setattr(client, "PUBLISH_SECONDS", 3)
        server.stream = fall_silent
        with pytest.raises(DataError, match="W&B refused or failed.*Nothing is lost"):
            publish(tmp_path)
    server.state, server.stream = "up", stream
    publish(tmp_path)
    assert ([len(run.history) for run in rows(server).values()], len(server.reports)) == ([1, 1], 1)


def test_rows_are_logged_once_and_unchanged_rows_cost_nothing(server, tmp_path):
    folder = small_run(tmp_path)
    log_rows(folder)
    assert set(rows(server)) == {"forward", "reversed"}
    server.operations.clear()
    with editing(folder) as results:
        results.provenance.finished = "2026-01-01T00:00:00Z"
    log_rows(folder)
    assert server.operations == []
    publish(tmp_path)
    assert [len(run.history) for run in rows(server).values()] == [1, 1]


@pytest.mark.parametrize(
    ("name", "value"), [("WANDB_MODE", "offline"), ("WANDB_MODE", "disabled"), ("SEQREPRO_OFFLINE", "1")]
)
def test_rows_stay_at_home_when_the_user_says_so(server, tmp_path, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    log_rows(small_run(tmp_path))
    assert server.operations == []
