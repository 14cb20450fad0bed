"""Fills job folders as the runner would, without starting a process."""

import shutil
from pathlib import Path

from reproductions.jobs.job import Job

FORMAT_1 = Path(__file__).parents[1] / "stored" / "format-1" / "runs"
FUNCTION = "reproductions.jobs.files:write_lines"


def job(kind, inputs=None, function=FUNCTION, **settings):
    return Job(kind, f"{kind} it", function, settings, inputs or {})


def chain(seed=1, **model):
    data = job("prepare", options={"max_words": 9})
    train = job("train", {"data": data}, system="cho", seed=seed, model=model)
    return data, train, job("decode", {"data": data, "model-0": train})


def begin(store, job, files):
    """Leaves the job as an interruption does, and returns its folder."""
    store.create()
    store.begin(job, 1)
    folder = store.folder(job)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def run(store, jobs, weights="weights", seconds=1.0):
    """Returns the kinds of the jobs that ran."""
    ran = []
    waiting = store.unfinished(jobs)
    store.start_redo(waiting)
    for one in waiting:
        if store.is_done(one):
            continue
        files = {"hypotheses.txt": one.kind}
        if one.kind == "train":
            files = {"model/weights": weights, "model/README.md": "card", "metrics.jsonl": str(seconds)}
        begin(store, one, files | {"log.txt": "log"})
        store.add_seconds(one, seconds)
        store.finish(one, {"valid_bleu": 12.5, "seconds": seconds})
        ran.append(one.kind)
    return ran


def old_store(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "old")


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }
