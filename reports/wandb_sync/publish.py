"""Bringing W&B up to date with a store."""

import contextlib
import io
import os
import shutil
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock, Timeout

from datamodules.errors import DataError
from reports.alignments import readable_figures
from reports.build import draw_figures
from reports.escape import safe_text
from reports.files import Skip, load_results, run_folders, say_skipped
from reports.wandb_sync import client
from reports.wandb_sync.history import log_step
from reports.wandb_sync.ledger import Ledger
from reports.wandb_sync.runs import Picture, PlannedRun, logged_job_run, model_run, overview_run, row_run

if TYPE_CHECKING:
    from reports.wandb_sync.report import Section

_UPLOADS_AT_ONCE = 8
_ROWS_SECONDS = 30
_NOTHING_LOST = (
    "Nothing is lost: the results stay in the store, and `report --publish` sends what is missing."
)


def log_rows(folder: str | Path) -> None:
    """If the user is logged in and W&B answers, give each row a run now. Otherwise `publish` will."""
    if client.requested_mode() != "online" or not client.may_be_logged_in():
        return
    folder = Path(folder).resolve()
    store = folder.parent
    problems: list[str] = []

    def upload() -> None:
        try:
            results = load_results(folder)
            runs = [row_run(results, folder, row) for row in results.rows]
            # Asking wandb for the real target takes seconds, which an unchanged table should not cost.
            names = ("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT")
            target = "environment " + " ".join(os.environ.get(name, "") for name in names)
            digest = "".join(run.digest()[:8] for run in runs)
            with _lock(store):
                if Ledger(store, target).get(f"rows {folder.name}") == digest:
                    return
                with client.session(store):
                    if not client.logged_in():
                        return
                    _upload_all(runs, _connect(store)[1], _ROWS_SECONDS / 3)
                Ledger(store, target).put(f"rows {folder.name}", digest)
        except Exception as error:  # W&B being away never fails a run
            problems.append(str(error))

    thread = threading.Thread(target=upload, name="wandb", daemon=True)
    thread.start()
    if not client.wait_or_abandon(thread, _ROWS_SECONDS) or problems:
        _say("W&B did not take the table's rows; `report --publish` will send them.")


def publish(store: str | Path, skip: Skip = say_skipped) -> list[str]:
    """Upload what W&B lacks, then create or update one Report per paper. Returns the reports' addresses."""
    store = Path(store).resolve()
    if not run_folders(store) and not any(store.glob("jobs/*/wandb")):
        raise DataError(f"{store} holds no results: run a paper first, or name the store with --out")
    try:
        # Asking to publish overrides WANDB_MODE, as `wandb sync` does.
        with _lock(store), client.session(store, "online"):
            if not client.logged_in():
                raise DataError(
                    "publishing needs a Weights & Biases login: run `wandb login`, or set WANDB_API_KEY. "
                    f"{_NOTHING_LOST} The report.html pages need no account."
                )
            return _publish(store, skip)
    except Timeout:
        raise DataError(f"another command is sending {store} to W&B: try again when it ends") from None
    except Exception as error:  # wandb and wandb-workspaces share no narrower class
        # A network error is an OSError too, but names no file.
        if isinstance(error, DataError) or getattr(error, "filename", None):
            raise
        raise DataError(
            f"W&B refused or failed: {safe_text(str(error)).rstrip('.')}. {_NOTHING_LOST}"
        ) from error


def _publish(store: Path, skip: Skip) -> list[str]:
    from reports.wandb_sync.report import build_report

    entity, ledger = _connect(store)
    papers: dict[str, list[Section]] = {}
    runs: list[PlannedRun] = []
    for folder in run_folders(store):
        try:
            section = _section(folder)
        except DataError as error:
            skip(folder.name, str(error))
            continue
        papers.setdefault(section.results.paper, []).append(section)
        runs += [*section.models, *section.rows.values(), section.overview]
    for job in sorted(store.glob("jobs/*")):  # models from `train` belong to no results
        try:
            runs += filter(None, [logged_job_run(job)])
        except DataError as error:
            skip(job.name, str(error))
    if not runs:
        raise DataError(f"nothing in {store} could be published")
    if sent_before := {ledger.run_id(run.id): run.id for run in runs if ledger.get(f"run {run.id}")}:
        for deleted in client.deleted_runs(entity, list(sent_before)):
            ledger.put(f"run {sent_before[deleted]}", "")
    sent = _upload_all(runs, ledger, client.PUBLISH_SECONDS)
    _say(f"Sent {sent} runs to {entity}/{client.project_name()}; the others were up to date.")
    for run in runs:  # the reports' panels choose their runs by id
        run.identity["id"] = ledger.run_id(run.id)
    addresses = []
    for paper, sections in papers.items():
        sections.sort(key=lambda section: (section.results.data.synthetic, section.results.scale != "paper"))
        addresses.append(_save(build_report(sections, entity, client.project_name()), paper, ledger))
    return addresses


def _section(folder: Path) -> "Section":
    from reports.wandb_sync.report import Section

    results = load_results(folder)
    figures = draw_figures(results, readable_figures(results, folder), folder / "figures")
    return Section(
        results=results,
        rows={row.id: row_run(results, folder, row) for row in results.rows},
        models=[model_run(results, folder, model) for model in results.training],
        overview=overview_run(results, folder, figures),
    )


def _lock(store: Path) -> FileLock:
    (store / "wandb").mkdir(exist_ok=True)
    return FileLock(store / "wandb" / "lock", timeout=5)


def _connect(store: Path) -> tuple[str, Ledger]:
    import wandb

    if not client.server_answers():
        raise DataError(f"W&B does not answer at {client.server_url()}. {_NOTHING_LOST}")
    entity = wandb.setup().settings.entity or wandb.Api().default_entity
    if not entity:
        raise DataError("this W&B account has no default team: name one in WANDB_ENTITY")
    return entity, Ledger(store, f"{client.server_url()} {entity}/{client.project_name()}")


def _upload_all(runs: Iterable[PlannedRun], ledger: Ledger, patience: float) -> int:
    """Send the runs that changed since they were last sent, and return how many that was."""
    distinct: dict[str, PlannedRun] = {}
    for run in runs:
        distinct.setdefault(run.id, run)  # two papers may share a model
    changed = [run for run in distinct.values() if ledger.get(f"run {run.id}") != run.digest()]

    def upload(run: PlannedRun) -> None:
        ledger.put(f"id {run.id}", _upload(run, ledger.run_id(run.id), patience))
        ledger.put(f"run {run.id}", run.digest())

    for run in changed[:1]:  # alone, because it may create the project, and so that a refusal comes once
        upload(run)
    pool = ThreadPoolExecutor(_UPLOADS_AT_ONCE)
    try:
        list(pool.map(upload, changed[1:]))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return len(changed)


def _upload(planned: PlannedRun, run_id: str, patience: float) -> str:
    """Returns the id that W&B accepted."""
    run = client.start_run("online", patience, **planned.identity | {"id": run_id})
    run_id, first_missing = run.id, run.step
    for step, record in planned.history.items():
        if step >= first_missing:
            log_step(run, step, record)
    if not planned.history:
        # The new values replace the old, which may include a score that no longer exists.
        for key in set(run.summary.keys()) - planned.keys():
            if not key.startswith("_"):
                del run.summary[key]
        pictures = {key: list(map(_image, pictures)) for key, pictures in planned.pictures.items()}
        run.log(planned.summary | pictures)
    scratch = Path(run.dir).parent
    run.finish()
    shutil.rmtree(scratch, ignore_errors=True)
    return run_id


def _image(picture: Picture) -> Any:
    import wandb
    from PIL import Image

    image = Image.open(io.BytesIO(picture.content))
    return wandb.Image(image, caption=safe_text(picture.caption), file_type=str(image.format).lower())


def _save(report: Any, paper: str, ledger: Ledger) -> str:
    report.id = ledger.get(f"report {paper}")
    try:
        report.save()
    except Exception as error:
        if not report.id or "not found" not in str(error).lower():
            raise
        report.id = ""  # it was deleted in W&B
        report.save()
    ledger.put(f"report {paper}", report.id)
    # W&B finds a report by the id that ends its address; a title's punctuation could only break the link.
    report.title = quote(paper, safe="")
    return str(report.url)


def _say(message: str) -> None:
    with contextlib.suppress(OSError):
        print(safe_text(message), file=sys.stderr)
