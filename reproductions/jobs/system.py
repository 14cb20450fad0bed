"""How a job's process treats the machine: its parent's death, freed memory, and cores that others want."""

import ctypes
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Callable, Container, Iterable, Iterator

import psutil

from reproductions.jobs import compat

_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_SECONDS_A_SAMPLE = 0.5
_BUSY, _IDLE_AGAIN = 0.35, 0.2  # how much of one of the job's cores other programs use


def die_with_parent(enabled: bool) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL if enabled else 0))


def keep_freed_memory() -> None:
    """By default glibc returns large temporaries to the kernel, so each step faults their pages in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Older versions refuse more than 32 MiB. Still larger blocks are left to mmap, which never fragments.
        if not mallopt(_M_MMAP_THRESHOLD, 2**27):
            mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def stop_spinning_when_busy(threads: int) -> None:
    """Lets a job's threads spin for each other on idle cores, and sleep while other programs want the cores.

    Spinning is twice as quick on idle cores, and several times slower on shared ones. Using fewer threads
    would change the order of sums, and so the weights.
    """
    if threads > 1 and (start_team := compat.openmp_team_starter()):
        threading.Thread(target=_watch_cores, args=(start_team, threads), daemon=True).start()


def cores_are_busy(used_by_others: Iterable[float], spare_cores: int) -> Iterator[bool]:
    """An answer for each sample. Two thresholds keep it from flapping."""
    busy = False
    for used in used_by_others:
        busy = used - spare_cores > (_IDLE_AGAIN if busy else _BUSY)
        yield busy


def _watch_cores(start_team: Callable[[int], None], threads: int) -> None:
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    samples = cores_are_busy(_used_by_others(cores), len(cores) - threads)

    def keep_oversized_team() -> None:  # which switches spinning off, and ends with this thread
        start_team(len(cores) + 1)
        while next(samples):
            pass

    for busy in samples:
        if busy:
            owner = threading.Thread(target=keep_oversized_team, daemon=True)
            owner.start()
            owner.join()


def _used_by_others(cores: Container[int]) -> Iterator[float]:
    """Endless samples of how many of these cores other processes keep at work."""

    def seconds() -> float:
        times = [used for core, used in enumerate(psutil.cpu_times(percpu=True)) if core in cores]
        return sum(used.user + used.nice + used.system for used in times) - time.process_time()

    while True:
        began, before = time.monotonic(), seconds()
        time.sleep(_SECONDS_A_SAMPLE)
        yield (seconds() - before) / (time.monotonic() - began)
