"""The child process that talks to W&B. It prints an action's answer as JSON, or the cause of its failure."""

import io
import json
import os
import secrets
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import wandb
from PIL import Image

from reports.build import draw_figures
from reports.claims import status
from reports.files import load_results, save_results, stored_path
from reports.outputs import read_items, read_outputs, thumbnails
from reports.schema import Figure, Results, Table
from reports.tables import table_rows
from reports.wandb import runs
from reports.wandb.report import grid_series, panel_key, save_report
from reports.words import column_name, data_name, row_label, run_title

_OUTPUTS, _PHOTOGRAPHS = 50, 16
_SCRATCH = tempfile.TemporaryDirectory()  # removed as the process ends


def connect(store: str) -> str | None:
    api = _api()
    return api and f"{wandb.setup().settings.app_url}/{os.environ['WANDB_ENTITY']}/{api.settings['project']}"


def publish(store: str, folders: list[str], everything: bool) -> list[str] | None:
    """Sends the runs that W&B lacks, and returns each Report's address. None without a login."""
    if not (api := _api()):
        return None
    if everything:
        _sync(store, [""])
    return [_publish(api, Path(folder)) for folder in folders]


def publish_model(store: str, identity: dict[str, Any], job: str, summary: dict[str, float]) -> bool:
    if not _api():
        return False
    _sync(store, [identity["id"]])
    rows = map(json.loads, Path(job, "metrics.jsonl").read_bytes().splitlines())
    _send_model(identity, {row.pop("step"): row for row in rows}, summary, Path(job, "model"))
    return True


def log_model(store: str, identity: dict[str, Any], job: str, summary: dict[str, float]) -> None:
    with _start(identity) as run:
        run.summary.update(summary)


def log_results(store: str, folder: str) -> None:
    _log_results(runs.shareable(load_results(folder)), Path(folder))


def _api() -> Any:
    """Raises what W&B says of a bad key, or of an entity in which the project cannot be made."""
    if not wandb.login(prompt=False, verify=False):
        return None
    api = wandb.Api(timeout=20)
    entity, project = api.settings["entity"] or api.default_entity, api.settings["project"]
    if not entity:
        raise ValueError("this account has no default team, so name one in WANDB_ENTITY")
    os.environ["WANDB_ENTITY"] = api.settings["entity"] = entity
    try:
        if project not in (found.name for found in api.projects(entity)):
            api.create_project(project, entity)
    except Exception as error:
        raise ValueError(f"cannot use {entity}/{project} ({error})") from error
    return api


def _sync(store: str | Path, keys: Iterable[str]) -> None:
    """Sends offline trainings. Results are logged afresh, as their artifacts do not survive a store's move."""
    from wandb.cli.cli import sync

    found = {folder for key in keys for folder in runs.offline_runs(Path(store), key)}
    if folders := sorted(map(str, found.difference(runs.offline_runs(Path(store), runs.RESULTS)))):
        target = ["--entity", os.environ["WANDB_ENTITY"], "--project", os.environ["WANDB_PROJECT"]]
        sync.main([*target, *folders], standalone_mode=False)


def _start(identity: Mapping[str, Any]) -> Any:
    settings = runs.SETTINGS | {"x_disable_stats": True}
    return wandb.init(**identity, resume="allow", allow_val_change=True, settings=settings)


def _publish(api: Any, folder: Path) -> str:
    results = runs.shareable(load_results(folder))
    key = runs.results_key(results)
    keys = [key, *(model.wandb_id for model in results.training)]
    _sync(folder.parent, keys)
    entity, project = api.settings["entity"], api.settings["project"]
    sent = api.runs(f"{entity}/{project}", {f"config.{runs.KEY}": {"$in": keys}, "state": "finished"})
    ids = {run.id.partition("-")[0]: run.id for run in sent}
    for model in results.training:
        if model.wandb_id in ids and "models" not in runs.asked_for():
            continue
        # It trained without W&B, or its run was deleted there. The results hold its curves.
        history: dict[int, dict[str, float]] = {}
        for metric, curve in model.curves.items():
            for step, value in curve:
                history.setdefault(step, {})[metric] = value
        config = _config(results) | {"system": model.system, "seed": model.seed}
        identity = runs.identity(model.wandb_id, "train", model.name, config)
        identity = {"id": ids[model.wandb_id]} if model.wandb_id in ids else _under_new_id(identity)
        ids[model.wandb_id] = _send_model(identity, history, {}, stored_path(folder, model.folder))
    run_id = ids.pop(key, None) or _log_results(results, folder)
    # A Report is never saved over, so a user's edits stay. Other results have another run, and get their own.
    for report in api.reports(f"{entity}/{project}"):
        if run_id in str(report.spec):
            return str(report.url)
    figures = [figure for figure, _ in _figures(results, folder)]
    return save_report(entity, project, results, figures, run_id, list(ids.values()))


def _under_new_id(identity: dict[str, Any]) -> dict[str, Any]:
    """W&B never accepts a deleted run's id again."""
    return identity | {"id": f"{identity['id']}-{secrets.token_hex(3)}"}


def _config(results: Results) -> dict[str, Any]:
    return results.model_dump(include={"paper", "scale", "recipe"}) | {"data": results.data.name}


def _send_model(identity: Mapping[str, Any], history: dict[int, Any], summary: Any, folder: Path) -> str:
    with _start(identity) as run:
        if not run.resumed:
            run.define_metric("*", step_metric=runs.STEP)
            for step in sorted(history):
                run.log(history[step] | {runs.STEP: step})
        run.summary.update(summary)
        if "models" in runs.asked_for() and folder.is_dir():
            run.log_artifact(str(folder), f"model-{run.id}", type="model")
        return str(run.id)


def _log_results(results: Results, folder: Path) -> str:
    config = _config(results) | runs.without_data(results.provenance.settings)
    name = f"Results: {run_title(results)}, {data_name(results)}"
    identity = _under_new_id(runs.identity(runs.results_key(results), "results", name, config))
    logged = {panel_key("tables", table.id): _table(results, table) for table in results.tables}
    logged |= {"claims": _claims(results)} if results.claims else {}
    logged |= {"outputs": _outputs(results, folder)} if results.test else {}
    for figure, picture in _figures(results, folder):
        logged[panel_key("figures", figure.id)] = wandb.Image(str(picture), caption=figure.title)
    stored = Path(_SCRATCH.name, identity["id"])
    save_results(results, stored)
    with _start(identity) as run:
        for table in results.tables:
            for metric, points in grid_series(results, table).items():
                run.define_metric(metric, step_metric=panel_key(table.id, "beam"))
                for beam, score in points:
                    run.log({panel_key(table.id, "beam"): beam, metric: score})
        run.log(logged)
        run.log_artifact(str(stored / "results.json"), run.id, type="results")
        return str(run.id)


def _figures(results: Results, folder: Path) -> list[tuple[Figure, Path]]:
    """The run's own pictures name its data, so those of private data are drawn again without the name."""
    return draw_figures(results, Path(_SCRATCH.name) if runs.is_private(results.data.own) else folder)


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


if __name__ == "__main__":
    try:
        print(json.dumps(globals()[sys.argv[1]](**json.load(sys.stdin))))
    except Exception as failure:  # wandb and wandb-workspaces share no narrower class
        print(" ".join(str(failure).split()).rstrip(".") or repr(failure))
        raise
