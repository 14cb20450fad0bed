"""When a job's threads spin for each other, and when they sleep."""

import os
import queue
import sys

import psutil
import pytest

from reproductions.jobs import system
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from tests.support.toy_jobs import toy, wait_until


@pytest.mark.parametrize(
    ("others", "spare", "answers"),
    [
        ([0, 0.1, 0.3, -0.02], 0, "...."),  # the command itself, and a desktop's chatter
        ([0, 0.67, 1, 1, 0.05, 0], 0, ".###.."),  # a busy process comes and goes
        ([0.4, 0.3, 0.4, 0.3, 0.1, 0.3], 0, "####.."),  # a load near the threshold
        ([6, 6.2, 7, 6], 6, "..#."),  # other jobs on cores of their own
        ([0], -1, "#"),  # resumed with more threads than there are cores
    ],
)
def test_threads_sleep_while_others_want_their_cores(others, spare, answers):
    assert "".join(".#"[answer] for answer in system.cores_are_busy(others, spare)) == answers


def compute_under_a_pretended_load(context):
    import torch

    samples, phases = queue.Queue(), []

    def use_by_others(cores):
        while True:
            yield samples.get()
            samples.task_done()

    system._used_by_others = use_by_others
    torch.set_num_threads(2)
    numbers = torch.randn(200_000)
    numbers.sum()
    system.stop_spinning_when_busy(2)
    usual = psutil.Process().num_threads()
    for load in (0, 1000, 0):
        samples.put(load)
        samples.join()
        wait_until(lambda load=load: load or psutil.Process().num_threads() <= usual)
        phases.append([psutil.Process().num_threads() - usual, numbers.sum().item()])
    return {"phases": phases}


@pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs Linux, 2 cores"
)
def test_busy_cores_get_an_oversized_team_which_changes_no_sum(store):
    """benchmarks/busy_cores.py measures the CPU time that such a team saves."""
    job = toy("sums", function="tests.reproductions.jobs.test_busy_cores:compute_under_a_pretended_load")
    run_jobs([job], store, Resources())
    further_threads, sums = zip(*store.result(job)["phases"], strict=True)
    assert further_threads == (0, len(os.sched_getaffinity(0)) + 1, 0)
    assert len(set(sums)) == 1
