"""A command in a process of its own, for tests that signal it or run several at once.

Its plan is a list of stages, each a list of jobs for one call of `run_jobs`.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil

from datamodules.errors import DataError
from reproductions.errors import RunError, UsageError
from reproductions.jobs.job import Interrupted, Job
from reproductions.jobs.resources import detect_resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import REPOSITORY, is_running, wait_until


class Command:
    def __init__(self, stages, store, log, environment, launcher=(), **options):
        plan = {"stages": [list(map(_as_json, jobs)) for jobs in stages], "out": str(store.path)}
        launcher = launcher or [sys.executable]
        self._log, self._seen = log, set()
        with log.open("wb") as stream:
            self.process = subprocess.Popen(
                [*launcher, "-m", __name__, json.dumps(plan | {"options": options})],
                cwd=REPOSITORY,
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                process_group=0,
                preexec_fn=lambda: signal.signal(
                    signal.SIGHUP, signal.SIG_DFL
                ),  # the tests may run under nohup
            )

    @property
    def output(self):
        return self._log.read_text()

    def descendants(self):
        with suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                self._seen |= set(psutil.Process(self.process.pid).children(recursive=True))
        return self._seen

    def until(self, condition):
        def met():
            ended = self.process.poll() is not None
            value = condition()
            assert value or not ended, self.output
            return value

        wait_until(met, 300)
        self.descendants()

    def end(self):
        """The exit status, once every process that it was seen to have has gone too."""
        status = self.process.wait(300)
        wait_until(lambda: not any(map(is_running, self._seen)), 30)
        return status

    def kill(self):
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.kill()
        self.process.wait()


def _as_json(job):
    inputs = {name: _as_json(needed) for name, needed in job.inputs.items()}
    return {name: value for name, value in vars(job).items() if name != "key"} | {"inputs": inputs}


def _from_json(fields):
    return Job(**fields | {"inputs": {name: _from_json(job) for name, job in fields["inputs"].items()}})


def main(plan):
    try:
        resources = detect_resources(accelerator="cpu", **plan["options"])
        for jobs in plan["stages"]:
            run_jobs(map(_from_json, jobs), Store(plan["out"]), resources)
    except (Interrupted, DataError, RunError, UsageError) as error:
        print(f"error: {error}", file=sys.stderr)
        return getattr(error, "status", 1)
    return 0


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1])))
