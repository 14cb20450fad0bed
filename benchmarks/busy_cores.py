"""The CPU time of a job's waiting threads while they spin, and once the runner has them sleep.

python -m benchmarks.busy_cores
"""

import os
import threading
import time

import torch

from reproductions.jobs.compat import openmp_team_starter


def _cpu_seconds() -> float:
    """Of short sums on two threads, with a pause after each."""
    numbers, began = torch.randn(200_000), time.process_time()
    for _ in range(100):
        numbers.sum()
        time.sleep(0.01)
    return time.process_time() - began


def main() -> None:
    start_team = openmp_team_starter()
    if start_team is None:
        raise SystemExit("This benchmark needs a build of torch that uses GNU OpenMP.")
    torch.set_num_threads(2)
    print(f"Spinning: {_cpu_seconds():.2f} CPU seconds")
    started = threading.Event()

    def keep_oversized_team() -> None:
        start_team((os.cpu_count() or 1) + 1)
        started.set()
        threading.Event().wait()

    threading.Thread(target=keep_oversized_team, daemon=True).start()
    started.wait()
    print(f"Sleeping: {_cpu_seconds():.2f} CPU seconds")


if __name__ == "__main__":
    main()
