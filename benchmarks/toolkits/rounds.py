"""Lets a cell's toolkits take turns, so that a drift in the machine's speed touches all alike."""

import json
import os
import subprocess
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from benchmarks.toolkits.protocol import Request
from reproductions.errors import RunError

ROOT = Path(__file__).resolve().parents[2]

_LOG_TAIL_LINES = 20


@dataclass(frozen=True)
class Entrant:
    python: Path
    driver: str  # a module's name
    request: Request


def measure(entrants: Mapping[str, Entrant], rounds: int) -> dict[str, dict[str, Any]]:
    """Each toolkit's summary, with its `rounds`. Only one toolkit runs while a clock does."""
    with ExitStack() as stack:
        workers = {name: stack.enter_context(_Worker(entrant)) for name, entrant in entrants.items()}
        for worker in workers.values():
            worker.reply()
        measured: dict[str, list[dict[str, Any]]] = {name: [] for name in workers}
        names = list(workers)
        for number in range(rounds):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                measured[name].append(workers[name].run_round())
        return {name: {**worker.finish(), "rounds": measured[name]} for name, worker in workers.items()}


class _Worker:
    def __init__(self, entrant: Entrant) -> None:
        request = entrant.request
        Path(request.folder).mkdir(parents=True, exist_ok=True)
        self._driver, self._log = entrant.driver, Path(request.folder, f"{request.task}.log")
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(request.threads))
        with self._log.open("wb") as log:
            self._process: Any = subprocess.Popen(
                [
                    entrant.python,
                    "-m",
                    "benchmarks.toolkits.worker",
                    entrant.driver,
                    json.dumps(asdict(request)),
                ],
                cwd=ROOT,
                env={**os.environ, **threads, "CUDA_VISIBLE_DEVICES": "", "PYTHONUTF8": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def __enter__(self) -> "_Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.__exit__(None, None, None)

    def reply(self) -> dict[str, Any]:
        if line := self._process.stdout.readline():
            return json.loads(line)
        tail = self._log.read_text(encoding="utf-8", errors="replace").splitlines()[-_LOG_TAIL_LINES:]
        raise RunError("\n".join([f"{self._driver} stopped early. The end of {self._log}:", *tail]))

    def run_round(self) -> dict[str, Any]:
        with suppress(BrokenPipeError):  # the missing reply tells why
            self._process.stdin.write(b"round\n")
        finished = self.reply()
        if "peak_megabytes" in finished:
            raise RunError(f"{self._driver} ended its training before the meter told it to. See {self._log}.")
        return finished

    def finish(self) -> dict[str, Any]:
        self._process.stdin.close()
        return self.reply()
