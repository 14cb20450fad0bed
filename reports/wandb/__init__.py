"""Weights & Biases, as the commands use it: a run for each model and each paper's results, and a Report.

The client runs in a child process, so that it never touches a W&B run of the caller's, and cannot hang.
"""

import json
import os
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from reports.files import Skip, load_results, run_folders, say_skipped
from reports.wandb import runs
from reports.words import safe_text

_CHECK_SECONDS, _SEND_SECONDS, _LARGE_SEND_SECONDS = 60, 300, 3600
_LATER = "`report --publish` sends them later"


def connect(store: Path) -> None:
    """Before any job, tells where the runs will appear or else why they stay offline."""
    runs.asked_for()  # refuses a misspelling before any work
    with suppress(OSError):
        runs.problem_file(store).unlink(missing_ok=True)
        if runs.mode() == "online":
            try:
                if address := _in_child(store, _CHECK_SECONDS, "connect"):
                    _say(f"W&B project: {address}")
            except DataError as error:
                _tell_once(store, str(error))


def log_results(folder: Path) -> str | None:
    """Logs a run's results. For a user who is logged in, saves its Report and returns the address."""
    store = folder.parent
    if runs.mode() == "disabled":
        return None
    if addresses := _online(store, "publish", folders=[folder], everything=False):
        _say(f"W&B report: {addresses[0]}")
        return str(addresses[0])
    key = runs.results_key(runs.shareable(load_results(folder)))
    logged = not runs.offline_runs(store, key) and _offline(store, "log_results", folder=folder)
    if logged and not runs.problem_file(store).exists():
        _say(f"W&B logged offline in {runs.folder(store)}. For a Report: `wandb login`, `report --publish`.")
    return None


def log_model(
    job: Path,
    settings: Mapping[str, Any],
    extras: Mapping[str, Any],
    result: Mapping[str, Any],
    test: Mapping[str, Any] | None,
) -> None:
    """Adds the `test` scores and, on request, the model to a finished training's run.

    The store may have had the model of a sweep's trial, and then the trial's run is filled here.
    """
    store, trial = job.parents[1], runs.sweep_trial()
    summary = {"valid/perplexity": result["valid_perplexity"], "valid/bleu": result["valid_bleu"]}
    if test:
        section = "test" if test["split"] == "test" else "valid_beam"  # valid/ is greedy search's
        summary |= {f"{section}/{key}": value for key, value in test["scores"].items()}
    identity = runs.model_identity(trial or result["wandb_id"], settings, extras)
    run = {"identity": identity, "job": job, "summary": summary}
    if runs.mode() != "disabled" and not _online(store, "publish_model", **run) and test:
        _offline(store, "log_model", **run)


def publish(store: str | Path, skip: Skip = say_skipped) -> list[str]:
    """Sends what W&B lacks, whatever WANDB_MODE says. Returns the address of each run's Report."""
    store, folders = Path(store), []
    for folder in run_folders(store):
        try:
            load_results(folder)
            folders.append(folder)
        except DataError as error:
            skip(folder.name, str(error))
    if not folders and not runs.offline_runs(store, ""):
        raise DataError(f"{store} holds nothing to publish: run a paper first, or name the store with --out")
    runs.asked_for()
    try:
        addresses = _in_child(store, _LARGE_SEND_SECONDS, "publish", folders=folders, everything=True)
    except DataError as error:
        raise DataError(f"W&B failed: {error}. The next try sends what is missing.") from None
    if addresses is None:
        raise DataError("publishing needs a Weights & Biases login: run `wandb login`, or set WANDB_API_KEY")
    return list(addresses)


def _online(store: Path, action: str, **arguments: Any) -> Any:
    """None if nothing was sent."""
    if runs.mode() != "online":
        return None
    if runs.problem_file(store).is_file() and (of_a_job := runs.problem_file(store).read_text("utf-8")):
        runs.problem_file(store).unlink(missing_ok=True)
        _tell_once(store, of_a_job)
    seconds = _LARGE_SEND_SECONDS if "models" in runs.asked_for() else _SEND_SECONDS
    try:
        return _in_child(store, seconds, action, **arguments)
    except DataError as error:
        _tell_once(store, str(error))
        return None


def _offline(store: Path, action: str, **arguments: Any) -> bool:
    try:
        _in_child(store, _SEND_SECONDS, action, "offline", **arguments)
    except DataError as error:
        _say(f"W&B could not log offline: {error}. The results are in the store, and {_LATER}.")
        return False
    return True


def _tell_once(store: Path, cause: str) -> None:
    """The empty file means that the user has been told."""
    if not runs.problem_file(store).exists():
        _say(f"W&B failed: {cause}. Runs are logged offline, and {_LATER}.")
        with suppress(OSError):
            runs.note_problem(store, "")


def _in_child(store: Path, seconds: int, action: str, mode: str = "online", **arguments: Any) -> Any:
    """Calls the function `action` of upload.py."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = runs.environment(store) | {"WANDB_MODE": mode, "PYTHONPATH": os.pathsep.join(paths)}
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "reports.wandb.upload", action],
            input=json.dumps({"store": store, **arguments}, default=str),
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise DataError(f"the server gave no answer within {seconds} s") from None
    last_line = child.stdout.rstrip().rpartition("\n")[2]
    if child.returncode:
        raise DataError(last_line or child.stderr.rstrip().rpartition("\n")[2])
    return json.loads(last_line)


def _say(message: str) -> None:
    print(safe_text(message), file=sys.stderr)
