"""Progress on standard error: live bars on a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from reproductions.runner.forecast import Forecast
from reproductions.runner.job import Job

_SECONDS_BETWEEN_LINES = 30


class Display:
    def __init__(self, jobs: Sequence[Job], cores: int) -> None:
        self.total, self.done = len(jobs), 0
        self._forecast, self._began = Forecast(jobs, cores), 0.0
        self._last_line: dict[Job, float] = {}
        self._held: set[Job] = set()

    def say(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal or pipe must not end the training
            self._write(_printable(text))

    def started(self, job: Job) -> None:
        self._began = self._began or time.monotonic()
        self._show_start(job)

    def progressed(self, job: Job, done: float, total: float, note: str) -> None:
        if total:
            self._forecast.advance(job, done / total)
        self._show_progress(job, done, total, note)

    def held_elsewhere(self, job: Job) -> None:
        if job not in self._held:
            self._held.add(job)
            self.say(f"waiting for {job.label}, which another command is running")

    def stopped(self, job: Job) -> None:
        self._last_line.pop(job, None)

    def finished(self, job: Job, seconds: float | None) -> None:
        self.stopped(job)
        self.done += 1
        self._forecast.finish(job, ran_here=seconds is not None)
        how = "already done" if seconds is None else timedelta(seconds=round(seconds))
        self.say(f"[{self.done}/{self.total}] {job.label} ({how})")

    def _time_left(self) -> str:
        minutes = round(self._forecast.seconds_left(time.monotonic() - self._began) / 60)
        hours = f"{minutes // 60} h " if minutes >= 60 else ""
        return f"about {hours}{minutes % 60} min left in all" if minutes else "under a minute left in all"

    def _show_start(self, job: Job) -> None:
        self._last_line[job] = time.monotonic()
        self.say(f"started {job.label}")

    def _show_progress(self, job: Job, done: float, total: float, note: str) -> None:
        if time.monotonic() - self._last_line.get(job, 0) >= _SECONDS_BETWEEN_LINES:
            self._last_line[job] = time.monotonic()
            share = f"/{total:,.0f} ({done / total:.0%})" if total else ""
            self.say(f"  {job.label}: {done:,.0f}{share} {note}".rstrip() + f"; {self._time_left()}")

    def _write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)


class _LiveDisplay(Display):
    def __init__(self, jobs: Sequence[Job], cores: int, bars: Progress) -> None:
        super().__init__(jobs, cores)
        self._bars = bars
        self._overall = bars.add_task("the run", total=None, note="loading the libraries")
        self._tasks: dict[Job, TaskID] = {}

    def _show_start(self, job: Job) -> None:
        self._bars.update(self._overall, note=self._time_left())
        self._tasks[job] = self._bars.add_task(_printable(job.label), total=None, note="")

    def _show_progress(self, job: Job, done: float, total: float, note: str) -> None:
        self._bars.update(self._overall, note=self._time_left())
        self._bars.update(self._tasks[job], completed=done, total=total or None, note=_printable(note))

    def held_elsewhere(self, job: Job) -> None:
        self._bars.update(self._overall, note="waiting")
        super().held_elsewhere(job)

    def stopped(self, job: Job) -> None:
        if job in self._tasks:
            self._bars.remove_task(self._tasks.pop(job))

    def _write(self, line: str) -> None:
        self._bars.console.print(line, markup=False, highlight=False, emoji=False)


@contextmanager
def open_display(jobs: Sequence[Job], cores: int) -> Iterator[Display]:
    console = Console(stderr=True)
    if not console.is_interactive:
        yield Display(jobs, cores)
        return
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
        console=console,
        transient=True,
        expand=True,
        refresh_per_second=2,
        redirect_stdout=False,
    )
    bars.start()
    try:
        yield _LiveDisplay(jobs, cores, bars)
    finally:
        with suppress(OSError):
            bars.stop()


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)
