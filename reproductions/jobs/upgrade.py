"""What older stores lack, or hold in another place."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.text.lines import clean_line
from reproductions.jobs.behaviour import BEHAVIOUR, Code
from reproductions.jobs.files import ITEMS, statistics_file, stored_lines
from reproductions.jobs.job import Job
from reproductions.jobs.records import DONE, STARTED, StoredJob, stored_jobs

# Locks lay in a job's folder, and a job that ran again did so in redo/, beside its earlier result.
OLD_BOOKKEEPING = r"\.lock|\.abandoned|redo/.*|checkpoints/discard-when-done|logs/node-\d+\.txt"


def resume_old_redo(set_aside: Path, folder: Path) -> None:
    if (set_aside / "redo" / STARTED).exists():
        (set_aside / "redo").rename(folder)


def adopt_code(job: Job, folder: Path) -> None:
    """A job that has no record of its code is taken to be today's, so that a later edit is noticed."""
    if (folder / DONE).exists() and not (folder / BEHAVIOUR).exists():
        with suppress(OSError):  # a store may be read-only
            Code.of(job).record(folder, in_its_job=False)


def checkpoint(
    stored: dict[str, Any], validate_every: int, steps: int, patience: int | None
) -> dict[str, Any]:
    """In format 1, one callback held every state, and a checkpoint came before its step's validation."""
    import torch

    if (state := stored["callbacks"].pop("Supervisor", None)) is None:
        return stored
    step, callbacks = state["step"], stored["callbacks"]
    totals = {name: state[name] for name in ("step", "seconds", "train_seconds", "tokens")}
    due = step % validate_every == 0 or step == steps
    callbacks["History"] = totals | {"awaiting_validation": state["row"] if due else {}}
    if weights := state.get("best_weights"):
        best_step, scores = state["lowest_at_step"], state["best_validation"]
        callbacks["KeepBest"] = {"step": best_step, "validation": scores, "weights": weights}
        callbacks["EarlyStopping{'monitor': 'valid/perplexity', 'mode': 'min'}"] = {
            "wait_count": (step - 1 - best_step) // validate_every,
            "best_score": torch.tensor(state["lowest_perplexity"]),
            "patience": patience,
            "stopped_epoch": 0,
        }
    return stored


def scored_unnormalised(items: Path) -> bool:
    """Whether they have scores that are too low, from the release that left references as they were."""
    done, counts = StoredJob(items).done, statistics_file("bleu_tokenized")
    decoded = stored_jobs(items.parents[1], "decode-*").values()
    old = (job for job in decoded if not (job.folder / counts).exists())
    if not (done and any(job.done and done.stamp in job.input_stamps for job in old)):
        return False
    lines = (json.loads(item)["references"][0] for item in stored_lines(items / ITEMS))
    return any(clean_line(line).split() != line.split() for line in lines)


def may_be_the_users_model(job: StoredJob) -> bool:
    """Stores whose records have no seal do not tell whether `train` or a paper made a model."""
    return job.kind == "train" and (job.folder / DONE).exists() and not (job.done and job.done.seal)


def jobs_named_in(results: Path) -> set[str]:
    """Results may be older than their run's record of its jobs, or have none."""
    return {name.decode() for name in re.findall(rb"jobs/([\w-]+)", results.read_bytes())}


def with_derived(names: set[str], jobs: Mapping[str, StoredJob]) -> set[str]:
    """Results with no record name only their models, and may use whatever follows from those."""
    stamps = {done.stamp for name in names if (done := jobs[name].done)}
    derived = {
        name
        for name, job in jobs.items()
        if name not in names and job.kind != "train" and job.input_stamps and job.input_stamps <= stamps
    }
    return with_derived(names | derived, jobs) if derived else names
