"""The child process that talks to W&B. It prints an action's answer as JSON, or the cause of its failure."""

import io
import json
import os
import re
import secrets
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import quote

import wandb
from PIL import Image

from reports import markdown
from reports.build import draw_figures
from reports.claims import status
from reports.files import load_results, read_items, read_outputs, save_results, stored_path, thumbnails
from reports.schema import Figure, Results, Table
from reports.tables import grid_lines, table_rows
from reports.wandb import runs
from reports.words import column_name, curve_name, data_name, row_label, run_title, safe_text

_OUTPUTS, _PHOTOGRAPHS = 50, 16
_WIDTH, _HEIGHT = 24, 10  # of a Report's panel, in W&B's layout units
_SCRATCH = tempfile.TemporaryDirectory()  # removed as the process ends


def connect() -> str:
    return f"{wandb.setup().settings.app_url}/{_project()}"


def publish(folders: list[str]) -> list[str]:
    _sync([""])  # also the models of `train`, which have no results
    return list(map(publish_run, folders))


def publish_run(folder: str) -> str:
    """Sends the results and the trainings that W&B lacks, and returns the address of their Report."""
    results, api = runs.shareable(load_results(folder)), wandb.Api(timeout=20)
    key = runs.results_key(results)
    keys = [key, *(model.wandb_id for model in results.training)]
    _sync(keys)
    with patch.dict(os.environ, WANDB_DIR=_SCRATCH.name):  # it makes a folder there for each run
        sent = api.runs(_project(), {f"config.{runs.KEY}": {"$in": keys}, "state": "finished"})
        ids = {run.id.partition("-")[0]: run.id for run in sent}
    for model in results.training:
        if model.wandb_id not in ids:  # it trained without W&B, or its run was deleted there
            config = _config(results) | {"system": model.system, "seed": model.seed}
            with _start(_under_new_id(runs.identity(model.wandb_id, "train", model.name, config))) as run:
                points = sorted((*point, name) for name, curve in model.curves.items() for point in curve)
                _replay(run, ({"step": step, name: value} for step, value, name in points))
                ids[model.wandb_id] = run.id
        _send_weights(ids[model.wandb_id], stored_path(Path(folder), model.folder))
    run_id = ids.pop(key, None) or log_results(folder)
    # A Report is never saved over, so a user's edits stay. Other results have another run, and get their own.
    for report in api.reports(_project()):
        if run_id in str(report.spec):
            return str(report.url)
    return _save_report(results, _figures(results, folder), run_id, list(ids.values()))


def log_model(identity: dict[str, Any], job: str, summary: dict[str, float]) -> bool:
    if online := os.environ["WANDB_MODE"] == "online":
        _sync([identity["id"]])
    with _start(identity) as run:
        if online and not run.resumed:
            _replay(run, map(json.loads, Path(job, "metrics.jsonl").read_bytes().splitlines()))
        run.summary.update(summary)
    if online:
        _send_weights(identity["id"], Path(job, "model"))
    return True


def log_results(folder: str) -> str:
    """Returns the id of the new run."""
    results = runs.shareable(load_results(folder))
    config = _config(results) | runs.without_data(results.provenance.settings)
    name = f"Results: {run_title(results)}, {data_name(results)}"
    logged = {_key("tables", table.id): _table(results, table) for table in results.tables}
    logged |= {"claims": _claims(results)} if results.claims else {}
    logged |= {"outputs": _outputs(results, Path(folder))} if results.test else {}
    for figure, picture in _figures(results, folder):
        logged[_key("figures", figure.id)] = wandb.Image(str(picture), caption=figure.title)
    save_results(results, _SCRATCH.name)
    with _start(_under_new_id(runs.identity(runs.results_key(results), "results", name, config))) as run:
        for table in results.tables:
            for metric, points in _grid_series(results, table).items():
                run.define_metric(metric, step_metric=_key(table.id, "beam"))
                for beam, score in points.items():
                    run.log({_key(table.id, "beam"): beam, metric: score})
        run.log(logged)
        for row in results.rows:  # as columns of the project's list of runs
            run.summary.update({_key(row.id, key): score for key, score in (row.scores or {}).items()})
        run.log_artifact(f"{_SCRATCH.name}/results.json", run.id, type="results")
        return str(run.id)


def _log_in() -> bool:
    """Raises what W&B says of a bad key, or of an entity in which the project cannot be made."""
    if not wandb.login(prompt=False, verify=False):
        return False
    api = wandb.Api(timeout=20)
    if not (entity := api.settings["entity"] or api.default_entity):
        raise ValueError("this account has no default team, so name one in WANDB_ENTITY")
    os.environ["WANDB_ENTITY"] = entity
    try:
        if os.environ["WANDB_PROJECT"] not in (found.name for found in api.projects(entity)):
            api.create_project(os.environ["WANDB_PROJECT"], entity)
    except Exception as error:
        raise ValueError(f"cannot use {_project()} ({error})") from error
    return True


def _project() -> str:
    return f"{os.environ['WANDB_ENTITY']}/{os.environ['WANDB_PROJECT']}"


def _sync(keys: Iterable[str]) -> None:
    """Sends offline trainings. Results are logged afresh, since a store's move breaks their artifacts."""
    from wandb.cli.cli import sync

    store = Path(os.environ["WANDB_DIR"])
    found = {folder for key in keys for folder in runs.offline_runs(store, key)}
    if folders := sorted(map(str, found.difference(runs.offline_runs(store, runs.RESULTS)))):
        target = ["--entity", os.environ["WANDB_ENTITY"], "--project", os.environ["WANDB_PROJECT"]]
        sync.main([*target, *folders], standalone_mode=False)


def _start(identity: Mapping[str, Any]) -> Any:
    settings = runs.SETTINGS | {"x_disable_stats": True}
    return wandb.init(**identity, resume="allow", allow_val_change=True, settings=settings)


def _under_new_id(identity: dict[str, Any]) -> dict[str, Any]:
    """W&B never accepts a deleted run's id again."""
    return identity | {"id": f"{identity['id']}-{secrets.token_hex(3)}"}


def _config(results: Results) -> dict[str, Any]:
    return results.model_dump(include={"paper", "scale", "recipe"}) | {"data": results.data.name}


def _replay(run: Any, rows: Iterable[dict[str, Any]]) -> None:
    run.define_metric("*", step_metric=runs.STEP)
    for row in rows:
        run.log({runs.STEP: row.pop("step"), **row})


def _send_weights(run_id: str, model: Path) -> None:
    if "models" in runs.asked_for() and model.is_dir():
        with _start({"id": run_id}) as run:
            run.log_artifact(str(model), f"model-{run_id}", type="model")


def _key(section: str, name: str) -> str:
    """W&B reads a dot in a key as nesting."""
    return "/".join(re.sub(r"[^A-Za-z0-9-]+", "_", part.replace("α", "alpha")) for part in (section, name))


def _figures(results: Results, folder: str) -> list[tuple[Figure, Path]]:
    """The run's own pictures name its data, so those of private data are drawn again without the name."""
    return draw_figures(results, Path(_SCRATCH.name if runs.is_private(results.data.own) else folder))


def _grid_series(results: Results, table: Table) -> dict[str, dict[int, float]]:
    """A grid's first measure by beam width, with a series for each ensemble size."""
    key = table.columns[0].key
    cells = [row for row in table_rows(results, table) if table.kind == "grid" and key in (row.scores or {})]
    return {
        _key(table.id, name): {beam: (row.scores or {})[key] for beam, row in line.items()}
        for name, line in grid_lines(cells, "beam").items()
    }


def _table(results: Results, table: Table) -> Any:
    rows = table_rows(results, table)
    columns: dict[str, list[Any]] = {"System": [row_label(row) for row in rows]}
    for column in table.columns:
        name, ends = column_name(column), [row.intervals.get(column.key, (None, None)) for row in rows]
        columns[name] = [(row.scores or {}).get(column.key) for row in rows]
        columns[f"{name}, published"] = [row.published_scores.get(column.key) for row in rows]
        columns[f"{name}, 95% from"] = [low for low, _ in ends]
        columns[f"{name}, 95% to"] = [high for _, high in ends]
    for field in ("ensemble", "beam", "alpha", "combine", "subsets", "seeds", "id"):
        columns[field] = [getattr(row, field) for row in rows]
    if results.choice and results.choice.row in table.rows:
        columns["chosen"] = [row.id == results.choice.row for row in rows]
    filled = {name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)}
    return wandb.Table(list(filled), [list(cells) for cells in zip(*filled.values(), strict=True)])


def _claims(results: Results) -> Any:
    headings = ["Claim", "Verdict", "Measure", "Ours", "95% from", "95% to", "Published", "id"]
    rows = []
    for claim in results.claims:
        ours = [claim.effect, *(claim.interval or (None, None))]
        rows.append([claim.statement, status(claim), claim.metric, *ours, claim.published_effect, claim.id])
    return wandb.Table(headings, rows)


def _outputs(results: Results, folder: Path) -> Any:
    """The first test items, as the systems of the first table wrote them."""
    items = read_items(results, folder)
    rows = [row for table in results.tables[:1] for row in table_rows(results, table) if row.hypotheses]
    outputs = {row.label: read_outputs(row, folder, len(items)) for row in rows}
    photographs = thumbnails(items, folder, _PHOTOGRAPHS, 384).items()
    sources = {index: wandb.Image(Image.open(io.BytesIO(jpeg))) for index, jpeg in photographs}
    table = wandb.Table(["Source", "Reference", *outputs])
    for index, source in sources.items() or enumerate(item.source for item in items[:_OUTPUTS]):
        reference = next(iter(items[index].references), None)
        table.add_data(source, reference, *(lines[index] for lines in outputs.values()))
    return table


def _save_report(results: Results, figures: list[tuple[Figure, Path]], run_id: str, models: list[str]) -> str:
    """It opens with the first table, and then the grid. `run_id` and `models` are the ids of W&B's runs."""
    import wandb_workspaces.reports.v2 as wr  # slow, and not needed offline

    blocks: list[Any] = []

    def add(title: str, text: str, *panels: Any, of: list[str] | None = None) -> None:
        across = 2 if of else 1
        for index, panel in enumerate(panels):
            line, place = divmod(index, across)
            panel.layout = wr.Layout(place * _WIDTH // across, line * _HEIGHT, _WIDTH // across, _HEIGHT)
        run_set = wr.Runset(name=safe_text(title), filters=f"ID in {of or [run_id]!r}")
        live = [wr.PanelGrid([run_set], hide_run_sets=not of, panels=list(panels))] if panels else []
        if body := [*([wr.MarkdownBlock(text)] if text else []), *live]:
            blocks.extend([wr.H2(safe_text(title)), *body])

    for table in results.tables[:1] + sorted(results.tables[1:], key=lambda table: table.kind != "grid"):
        panels = [wr.WeavePanelSummaryTable(table_name=_key("tables", table.id))]
        if series := list(_grid_series(results, table)):
            title = safe_text(f"{column_name(table.columns[0])} by beam width and ensemble size")
            axis = _key(table.id, "beam")
            panels.insert(0, wr.LinePlot(title, axis, series, log_x=True, legend_template="${metricName}"))
        introduction = "" if blocks else f"\n\n{markdown.introduction(results)}"
        add(table.title, markdown.tables(results, table) + introduction, *panels)
    add("Claims", markdown.claims_table(results))
    for figure, _ in figures:
        if not figure.id.startswith("training-"):  # W&B draws those itself
            picture = wr.MediaBrowser(media_keys=[_key("figures", figure.id)], num_columns=1)
            add(figure.title, markdown.caption(figure), picture)
    if results.test:
        add("Outputs", "", wr.WeavePanelSummaryTable(table_name="outputs"))
    curves = [
        wr.LinePlot(
            curve_name(key), runs.STEP, [key], log_y="perplexity" in key, max_runs_to_show=len(models)
        )
        for key in sorted({key for model in results.training for key in model.curves}, reverse=True)
    ]
    add("Training", "", *curves, of=models)
    add("Departures", markdown.departures_list(results))
    add("Provenance", markdown.provenance_list(results))
    entity, project = _project().split("/")
    title, day = safe_text(run_title(results))[:128], results.provenance.finished[:10]
    description = safe_text(f"On {data_name(results)}. Gathered {day}.")
    report = wr.Report(project, entity, title, description, blocks, width="fixed").save()
    # W&B finds a report by the id that ends its address; a title's punctuation could only break the link.
    report.title = quote(results.paper, safe="")
    return str(report.url)


if __name__ == "__main__":
    try:
        may_act = os.environ["WANDB_MODE"] == "offline" or _log_in()
        print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin)) if may_act else None))
    except Exception as failure:  # wandb and wandb-workspaces share no narrower class
        print(" ".join(str(failure).split()) or repr(failure))
        raise
