"""Progress on standard error: live bars on a terminal, occasional lines in a log."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from reproductions.job import Job
from reproductions.runner.forecast import Forecast

_SECONDS_BETWEEN_LINES = 30


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # where rich would exit


class Display:
    def __init__(self, jobs: Sequence[Job], cores: int) -> None:
        self._total, self._done = len(jobs), 0
        self._forecast, self._began = Forecast(jobs, cores), 0.0
        self._console = _Console(stderr=True, force_jupyter=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._console,
            transient=True,
            expand=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._overall = self._bars.add_task("the run", total=None, note="loading the libraries")
        self._tasks: dict[Job, TaskID] = {}
        self._last_line: dict[Job, float] = {}

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(OSError):
            self._bars.live.stop()

    def say(self, *lines: str) -> None:
        with suppress(OSError):  # a closed terminal or pipe must not end the training
            self._console.out("\n".join(map(_printable, lines)), highlight=False)

    def started(self, job: Job) -> None:
        self._began, self._last_line[job] = self._began or time.monotonic(), time.monotonic()
        self._tasks[job] = self._bars.add_task(_printable(job.label), total=None, note="")
        self._bars.update(self._overall, note=self._time_left())
        if not self._console.is_interactive:
            self.say(f"started {job.label}")

    def progressed(self, job: Job, done: float, total: float, note: str) -> None:
        self._forecast.advance(job, done / total if total else 0)
        self._bars.update(self._overall, note=self._time_left())
        self._bars.update(self._tasks[job], completed=done, total=total or None, note=_printable(note))
        if (
            not self._console.is_interactive
            and time.monotonic() - self._last_line[job] >= _SECONDS_BETWEEN_LINES
        ):
            self._last_line[job] = time.monotonic()
            share = f"/{total:,.0f} ({done / total:.0%})" if total else ""
            self.say(f"  {job.label}: {done:,.0f}{share} {note}".rstrip() + f"; {self._time_left()}")

    def held_elsewhere(self, job: Job) -> None:
        if job not in self._last_line:
            self._last_line[job] = time.monotonic()
            self._bars.update(self._overall, note="waiting")
            self.say(f"waiting for {job.label}, which another command is running")

    def stopped(self, job: Job) -> None:
        self._bars.remove_task(self._tasks.pop(job))

    def finished(self, job: Job, seconds: float | None) -> None:
        self._done += 1
        self._forecast.finish(job, ran_here=seconds is not None)
        how = "already done" if seconds is None else timedelta(seconds=round(seconds))
        self.say(f"[{self._done}/{self._total}] {job.label} ({how})")

    def _time_left(self) -> str:
        hours, minutes = divmod(round(self._forecast.seconds_left(time.monotonic() - self._began) / 60), 60)
        return (
            f"about {f'{hours} h ' if hours else ''}{minutes if hours else max(minutes, 1)} min left in all"
        )


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
