"""scripts/paper.sbatch, run by bash beside stand-ins for SLURM's commands."""

import os
import signal
import subprocess

import pytest

from tests.support.toy_jobs import REPOSITORY, wait_until

STAND_INS = {
    "srun": 'echo $$ > pid; echo "$@" > arguments; [ -n "$STATUS" ] && exit "$STATUS"\n'
    "trap 'sleep 0.2; touch saved; exit 143' TERM; touch running; while :; do sleep 0.05; done",
    "scancel": 'kill -TERM "$(cat pid)"',
    "scontrol": '[ -e saved ] && echo "$@" > requeued',
}


@pytest.fixture
def submit(tmp_path):
    (tmp_path / "reproduce.py").touch()
    for name, script in STAND_INS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    def submit(*arguments, **variables):
        variables |= {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "2", "PYTHON": "python"}
        environment = os.environ | variables | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        command = ["bash", REPOSITORY / "scripts" / "paper.sbatch", *arguments]
        return subprocess.Popen(command, cwd=tmp_path, env=environment)

    return submit


@pytest.mark.parametrize(
    ("arguments", "command", "status"),
    [([], "sutskever2014 --scale paper", 0), (["train", "cho"], "train cho", 2)],
)
def test_passes_on_the_arguments_the_nodes_and_the_status(submit, tmp_path, arguments, command, status):
    assert submit(*arguments, STATUS=str(status)).wait() == status
    assert (tmp_path / "arguments").read_text().endswith(f" python reproduce.py {command} --nodes 2\n")


@pytest.mark.parametrize(
    ("cause", "restarts", "requeued"),
    [("time limit", "0", True), ("time limit", "30", False), ("someone", "0", False)],
)
def test_only_the_time_limit_requeues_and_only_after_saving(submit, tmp_path, cause, restarts, requeued):
    job = submit(SLURM_RESTART_COUNT=restarts)
    wait_until((tmp_path / "running").exists)
    if cause == "time limit":
        job.send_signal(signal.SIGUSR1)
    else:
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGTERM)
    assert job.wait() == 143
    assert (tmp_path / "saved").exists()
    assert (tmp_path / "requeued").exists() == requeued
