"""Models' short names, such as sutskever-2731b6: the system, and the start of the job's key."""

import re
from collections.abc import Iterable
from pathlib import Path

from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.files import MODEL
from reproductions.jobs.job_folder import DONE, complete_swap
from reproductions.jobs.stored_jobs import StoredJob, stored_jobs

_SHORT_NAME = re.compile(r"([a-z][a-z0-9_-]*)-([0-9a-f]{4,16})")
_KEY_DIGITS = 6


def find_model(name: str | Path, out: str | Path) -> str | Path:
    """The folder of a name that `ls` shows. A folder, `hf://...` or `builtin:...` comes back unchanged."""
    if not _SHORT_NAME.fullmatch(str(name)) or Path(name).exists():
        return name
    if (job := model_called(str(name), Path(out).expanduser())) is None:
        known = named_models(stored_jobs(Path(out).expanduser(), "train-*").values())
        raise UsageError(
            f"{name} is neither a folder nor a model in {out}.{did_you_mean(str(name), known)} "
            "`ls` lists the models, and --out names the store."
        )
    return job.folder.absolute() / MODEL


def model_called(name: str, store: Path) -> StoredJob | None:
    """Takes more or fewer digits than `ls` shows, and the name of the job's folder."""
    if not (parts := _SHORT_NAME.fullmatch(name)):
        return None
    jobs = stored_jobs(store, f"train-{parts[2]}*").values()
    for job in jobs:
        complete_swap(job.folder)
    named = named_models(jobs)
    found = {short: job for short, job in named.items() if parts[1] in ("train", system_of(job))}
    if len(found) > 1:
        raise UsageError(f"{name} could be {' or '.join(found)}.")
    return next(iter(found.values()), None)


def named_models(jobs: Iterable[StoredJob]) -> dict[str, StoredJob]:
    models = [job for job in jobs if job.kind == "train" and (job.folder / DONE).exists()]
    keys, named = [job.name.rpartition("-")[2] for job in models], {}
    for job, key in zip(models, keys, strict=True):
        digits = _KEY_DIGITS
        while any(other != key and other.startswith(key[:digits]) for other in keys):
            digits += 1
        named[f"{system_of(job)}-{key[:digits]}"] = job
    return named


def system_of(job: StoredJob) -> str:
    system = job.settings.get("system")
    return system if isinstance(system, str) and _SHORT_NAME.fullmatch(f"{system}-0000") else "train"
