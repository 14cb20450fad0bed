"""Lets a job's threads spin for each other on idle cores, and sleep where other programs want the cores.

Spinning is twice as quick on idle cores, and several times slower on shared ones. Fewer threads would
change the order of sums, and so the weights. OpenMP reads its wait policy only as it loads, but it also stops
spinning while it has more threads than cores. So a team of sleeping threads switches spinning off.
"""

import ctypes
import os
import threading
import time
from collections.abc import Iterable, Iterator

import psutil

_SECONDS_A_SAMPLE = 0.5
_CROWDED, _CLEAR = 0.35, 0.2  # how much of one of the job's cores the others use


def rest_when_crowded(threads: int) -> None:
    import torch

    openmp = ctypes.CDLL(torch._C.__file__)  # whichever library torch is linked with
    if threads > 1 and hasattr(openmp, "GOMP_parallel"):
        threading.Thread(target=_watch, args=(openmp, threads), daemon=True).start()


def crowded(others: Iterable[float], spare_cores: int) -> Iterator[bool]:
    """For each sample of the cores that other processes use. Two thresholds keep the answer from flapping."""
    answer = False
    for used in others:
        answer = used - spare_cores > (_CLEAR if answer else _CROWDED)
        yield answer


def _watch(openmp: ctypes.CDLL, threads: int) -> None:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    answers = crowded(_use_by_others(cores), len(cores) - threads)

    def keep_sleeping_team() -> None:  # the team ends with this thread
        openmp.GOMP_parallel(ctypes.CDLL(None).free, None, len(cores) + 1, 0)  # free(NULL) does nothing
        all(answers)

    while any(answers):
        owner = threading.Thread(target=keep_sleeping_team, daemon=True)
        owner.start()
        owner.join()


def _use_by_others(cores: Iterable[int]) -> Iterator[float]:
    def seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        used = (
            times[core].user + times[core].nice + times[core].system for core in cores if core < len(times)
        )
        return sum(used) - time.process_time()

    while True:
        began, before = time.monotonic(), seconds()
        time.sleep(_SECONDS_A_SAMPLE)
        yield (seconds() - before) / (time.monotonic() - began)
