"""Long passes over data: worker processes, a progress bar, and stages that outlive an interruption."""

import json
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from datamodules.errors import DataError
from datamodules.storage.stored import write_atomically

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

CHUNK_CHARACTERS = 500_000
_WORTH_A_POOL = 12  # chunks; fewer are done before the processes would have started

_task: Callable[[Any], Any]


def progress(label: str, total: int | None, unit: str, shown: bool = True) -> Any:
    """A tqdm bar that quick steps never show, and that writes seldom to a log file."""
    pace = {"delay": 2.0} if sys.stderr.isatty() else {"delay": 30.0, "mininterval": 30.0}
    return tqdm(None, label, total, False, unit=f" {unit}", unit_scale=True, disable=not shown, **pace)


def kept(stages: Path | None, name: str, compute: Callable[[], Result]) -> Result:
    """A stage's result, stored as JSON so that an interrupted preparation does not compute it again."""
    if stages is None:
        return compute()
    if not (stages / name).exists():
        write_atomically(stages / name, json.dumps(compute()))
    return json.loads((stages / name).read_bytes())


def map_chunks(task: Callable[[Chunk], Result], chunks: Iterable[Chunk], workers: int) -> Iterator[Result]:
    """`map(task, chunks)`. The task is sent to each process once, so it may hold a vocabulary.

    Not joblib, which runs ahead of a slow consumer without bound, and whose idle workers keep a job alive.
    """
    chunks = iter(chunks)
    first = list(islice(chunks, _WORTH_A_POOL))
    if workers <= 1 or len(first) < _WORTH_A_POOL:
        yield from map(task, chain(first, chunks))
        return

    # Forking would copy the locks that Arrow's and the caller's threads hold.
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start, (task,))
    running: deque[Future[Result]] = deque()
    try:
        for chunk in chain(first, chunks):
            running.append(pool.submit(_run, chunk))
            if len(running) > 2 * workers:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    except BrokenExecutor as error:
        raise DataError(
            "A process that was preparing the corpus died. Either memory ran out, or the calling script "
            "lacks an `if __name__ == '__main__':` guard."
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start(task: Callable[[Any], Any]) -> None:
    global _task
    _task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(chunk: Any) -> Any:
    return _task(chunk)
