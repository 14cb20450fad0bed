"""A store that release 8f35284 wrote must be reused whole.

earlier_keys.json has the run folder and the jobs that each command had there. It was computed by that release
and must never be regenerated. It lacks the jobs whose measures have since been redefined: `measure`, and the
analysis of memorisation.
"""

import json
import re
from pathlib import Path

import pytest

from reproductions.design.planning import Run
from tests.support.cli import cli

EARLIER = json.loads(Path(__file__).with_name("earlier_keys.json").read_text())


@pytest.mark.parametrize("command", EARLIER)
def test_a_command_finds_its_earlier_jobs_and_folder(command, no_data, monkeypatch):
    runs = []
    monkeypatch.setattr(Run, "describe", lambda run: runs.append(run) or "")
    assert cli(*command.replace("study reversal", "reversal").split(), "--dry-run").status == 0
    (run,) = runs
    jobs = {job.name for job in run.plan.jobs}
    assert set(EARLIER[command]["jobs"].split()) - jobs == set()
    if command.startswith("train"):
        assert EARLIER[command]["run"] in jobs
    else:
        assert without_hash(run.name) == without_hash(EARLIER[command]["run"])


def without_hash(name):
    return re.sub(r"-[0-9a-f]{8}$", "", name)
