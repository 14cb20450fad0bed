"""Trains on the small disk given as its argument, which fills up and is freed. Prints what happened."""

import json
import sys
from pathlib import Path

from reproductions.errors import RunError
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import toy_training


def main(disk):
    store, elsewhere, errors = Store(disk / "out"), Store(disk / "uninterrupted"), []
    job = toy_training(ranks=2)
    ballast = store.folder(job) / ".ballast"

    def attempt(*events, store=store):
        try:
            run_jobs([toy_training(ranks=2, extras={"events": events})], store, Resources(devices=2))
        except (RunError, OSError) as error:
            errors.append(str(error))

    attempt(["train", 5, 0, "fill-disk:20000"])  # full in the middle of a checkpoint
    ballast.unlink()
    attempt(["start", 0, 0, "fill-disk:0"])  # full as training resumes
    attempt()  # full before the job starts
    checkpoints = sorted(path.name for path in store.folder(job).glob("checkpoints/*"))
    ballast.unlink()
    attempt()
    attempt(store=elsewhere)
    story = {"errors": errors, "checkpoints": checkpoints}
    print(json.dumps(story | store.result(job) | {"uninterrupted_digest": elsewhere.result(job)["digest"]}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
