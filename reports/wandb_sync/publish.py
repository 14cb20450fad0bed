"""Bringing W&B up to date with a store."""

import contextlib
import io
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from filelock import FileLock, Timeout
from pydantic import BaseModel

from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, read_record, write_atomically
from reports.alignments import readable_figures
from reports.build import draw_figures
from reports.escape import safe_text
from reports.files import Skip, load_results, run_folders, say_skipped
from reports.wandb_sync import client
from reports.wandb_sync.history import log_step, model_identity, save_run, stored_history
from reports.wandb_sync.runs import Picture, PlannedRun, logged_job_run, model_run, overview_run, row_run

if TYPE_CHECKING:
    from reports.wandb_sync.report import Section

_UPLOADS_AT_ONCE = 8
_LIVE_SECONDS = 30  # the wait for W&B at the end of a command
_NOTHING_LOST = (
    "Nothing is lost: the results stay in the store, and `report --publish` sends what is missing."
)


class _Published(BaseModel):
    format: int = 1
    targets: dict[str, dict[str, str]]


class Ledger:
    """What a store has already sent to each `target`, which is a server, an entity and a project.

    The caller holds the store's W&B lock.
    """

    def __init__(self, store: Path, target: str) -> None:
        self._path = store / "wandb" / "published.json"
        self._lock = threading.Lock()
        try:
            self._all = read_record(self._path, _Published) if self._path.exists() else _Published(targets={})
        except DamagedError as error:
            raise DataError(f"{error} Delete it, and publishing makes new reports.") from None
        self._sent = self._all.targets.setdefault(target, {})

    def get(self, name: str) -> str:
        return self._sent.get(name, "")

    def put(self, name: str, value: str) -> None:
        with self._lock:
            self._sent[name] = value
            write_atomically(self._path, self._all.model_dump_json(indent=1))

    def run_id(self, planned: str) -> str:
        """The id that a run has in W&B, which is another once its user has deleted it there."""
        return self.get(f"id {planned}") or planned


def log_model(
    job: Path,
    settings: Mapping[str, Any],
    extras: Mapping[str, Any],
    result: Mapping[str, Any],
    test: Mapping[str, Any] | None,
) -> None:
    """Adds the `test` scores to the run of a finished training job, and fills the run of a sweep's trial.

    The store may have had the trial's model already, and then no training has logged anything to that run.
    """
    trial = client.sweep_trial()
    if client.requested_mode() == "disabled" or not (test or trial):
        return
    identity = model_identity(result["wandb_id"], settings, extras)
    summary = {"valid/perplexity": result["valid_perplexity"], "valid/bleu": result["valid_bleu"]}
    if test:
        section = "test" if test["split"] == "test" else "valid_beam"  # valid/ is greedy search's
        summary |= {f"{section}/{key}": value for key, value in test["scores"].items()}
        with contextlib.suppress(OSError):  # the store may be read-only
            save_run(job, identity, closed=True, summary=summary)

    def upload() -> None:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            client.session(Path(scratch)),
        ):
            if client.logged_in():
                _require_server()
                run = PlannedRun(identity, summary, stored_history(job))
                _upload(run, trial or run.id, _LIVE_SECONDS / 3)

    _send_if_possible(upload, "the model's scores")


def log_rows(folder: str | Path) -> None:
    """Gives each row of a run's results a W&B run."""
    folder = Path(folder).resolve()
    store = folder.parent

    def upload() -> None:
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
                _upload_all(runs, _connect(store)[1], _LIVE_SECONDS / 3)
            Ledger(store, target).put(f"rows {folder.name}", digest)

    _send_if_possible(upload, "the table's rows")


def _send_if_possible(upload: Callable[[], None], what: str) -> None:
    """W&B being away neither fails a command nor holds it up for long. `publish` sends what was missed."""
    if client.requested_mode() != "online" or not client.may_be_logged_in():
        return
    sent = threading.Event()

    def attempt() -> None:
        with contextlib.suppress(Exception):
            upload()
            sent.set()

    thread = threading.Thread(target=attempt, name="wandb", daemon=True)
    thread.start()
    if not client.wait_or_abandon(thread, _LIVE_SECONDS) or not sent.is_set():
        _say(f"W&B did not take {what}; `report --publish` will send them.")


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
            if logged := logged_job_run(job):
                runs.append(logged)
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


def _require_server() -> None:
    if not client.server_answers():
        raise DataError(f"W&B does not answer at {client.server_url()}. {_NOTHING_LOST}")


def _connect(store: Path) -> tuple[str, Ledger]:
    import wandb

    _require_server()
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
    if planned.history:
        run.summary.update(planned.summary)
    else:
        # The new values replace the old, which may include a score that no longer exists.
        for key in set(run.summary.keys()) - planned.keys():
            if not key.startswith("_"):
                del run.summary[key]
        pictures = {key: [_image(picture) for picture in planned.pictures[key]] for key in planned.pictures}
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
