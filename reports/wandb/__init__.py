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
from reports.files import load_results, run_folders
from reports.wandb import runs
from reports.words import safe_text

_CHECK_SECONDS, _SEND_SECONDS, _LARGE_SEND_SECONDS = 60, 300, 3600


def connect(store: Path) -> None:
    """Before any job, tells where the runs will appear or else why they stay offline."""
    runs.asked_for()  # refuses a misspelling before any work
    with suppress(OSError):
        runs.problem_file(store).unlink()
    if address := _online(store, "connect"):
        _say(f"W&B project: {address}")


def log_results(folder: Path) -> str | None:
    """Logs a run's results. For a user who is logged in, saves its Report and returns the address."""
    store = folder.parent
    if address := _online(store, "publish_run", folder=folder):
        return str(address)
    if not runs.offline_runs(store, runs.results_key(runs.shareable(load_results(folder)))):
        _offline(store, "log_results", folder=folder)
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
    summary = {"valid/perplexity": result["valid_perplexity"], "valid/bleu": result["valid_bleu"]}
    if test:
        section = "test" if test["split"] == "test" else "valid_beam"  # valid/ is greedy search's
        summary |= {f"{section}/{key}": value for key, value in test["scores"].items()}
    identity = runs.model_identity(runs.sweep_trial() or result["wandb_id"], settings, extras)
    run = {"identity": identity, "job": job, "summary": summary}
    if not _online(job.parents[1], "log_model", **run) and test:
        _offline(job.parents[1], "log_model", **run)


def publish(store: Path, skipped: dict[str, str]) -> list[str]:
    """Sends what W&B lacks, whatever WANDB_MODE says. Returns the address of each run's Report."""
    runs.asked_for()
    folders = []
    for folder in run_folders(store):
        try:
            load_results(folder)
            folders.append(folder)
        except DataError as error:
            skipped[folder.name] = str(error)
    if not folders and not runs.offline_runs(store):
        raise DataError(f"{store} holds nothing to publish: run a paper first, or name the store with --out")
    addresses = _in_child(store, "online", "publish", _LARGE_SEND_SECONDS, folders=folders)
    if addresses is None:
        raise DataError("publishing needs a Weights & Biases login: run `wandb login`, or set WANDB_API_KEY")
    return list(addresses)


def _online(store: Path, action: str, **arguments: Any) -> Any:
    """None if nothing was sent. The first failure, a job's or ours, is told and takes the command offline."""
    seconds = _LARGE_SEND_SECONDS if "models" in runs.asked_for() else _SEND_SECONDS
    try:
        if runs.mode(store) == "online":
            seconds = _CHECK_SECONDS if action == "connect" else seconds
            return _in_child(store, "online", action, seconds, **arguments)
        if runs.problem_file(store).exists() and (untold := runs.problem_file(store).read_text("utf-8")):
            raise runs.WandbError(untold)
    except runs.WandbError as error:
        _say(f"{error} Runs are logged offline.")
        runs.note_problem(store, "")
    return None


def _offline(store: Path, action: str, **arguments: Any) -> None:
    if runs.mode(store) != "disabled":
        try:
            _in_child(store, "offline", action, _SEND_SECONDS, **arguments)
            _say(
                f"W&B logged offline in {runs.folder(store)}. To send it: `wandb login`, `report --publish`."
            )
        except runs.WandbError as error:
            _say(f"{error} The results are in the store, and `report --publish` sends them.")


def _in_child(store: Path, mode: str, action: str, seconds: int, **arguments: Any) -> Any:
    """Calls the function `action` of upload.py."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "reports.wandb.upload", action],
            input=json.dumps(arguments, default=str),
            env=runs.environment(store) | {"WANDB_MODE": mode, "PYTHONPATH": path},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise runs.WandbError(f"the server gave no answer within {seconds} s") from None
    last_line = (child.stdout or child.stderr).rstrip().rpartition("\n")[2]
    if child.returncode:
        raise runs.WandbError(last_line)
    return json.loads(last_line)


def _say(message: str) -> None:
    print(safe_text(message), file=sys.stderr)
