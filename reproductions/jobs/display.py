"""Progress and the time left, on standard error: live bars on a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from reports.words import safe_text
from reproductions.jobs.job import Job

_SECONDS_BETWEEN_LINES = 30
_RECENT_SECONDS = 300  # over which rich measures the pace


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # where rich would exit


class Display:
    """The whole run is one bar, whose units are the jobs' estimated seconds."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._count = len(jobs)
        self._left = {job: job.seconds for job in jobs}
        self._worked = 0.0
        # Jupyter sets FORCE_COLOR, which rich takes for a terminal, but it cannot redraw a bar.
        self._console = _Console(stderr=True, force_jupyter=False, force_terminal=sys.stderr.isatty())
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
            speed_estimate_period=_RECENT_SECONDS,
        )
        self._run = self._bars.add_task("the run", total=sum(self._left.values()), note="")
        self._tasks: dict[Job, TaskID] = {}
        self._reported: set[Job] = set()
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
            self._console.out("\n".join(map(safe_text, lines)), highlight=False)

    def started(self, job: Job) -> None:
        self._last_line[job] = time.monotonic()
        self._tasks[job] = self._bars.add_task(safe_text(job.label), total=None, note="")
        if not self._console.is_interactive:
            self.say(f"started {job.label}")

    def progressed(self, job: Job, done: float, total: float, note: str) -> None:
        # A first report may tell of a resumed job's earlier attempts.
        self._advance(job, job.seconds * (1 - done / total if total else 1), worked=job in self._reported)
        self._reported.add(job)
        self._bars.update(self._tasks[job], completed=done, total=total or None, note=safe_text(note))
        line_is_due = time.monotonic() - self._last_line[job] >= _SECONDS_BETWEEN_LINES
        if line_is_due and not self._console.is_interactive:
            self._last_line[job] = time.monotonic()
            share = f"/{total:,.0f} ({done / total:.0%})" if total else ""
            seconds = self._bars.tasks[0].time_remaining
            left = f"; about {timedelta(seconds=round(seconds))} left in all" if seconds else ""
            self.say(f"  {job.label}: {done:,.0f}{share} {note}".rstrip() + left)

    def held_elsewhere(self, job: Job) -> None:
        if job not in self._last_line:
            self._last_line[job] = time.monotonic()
            self.say(f"waiting for {job.label}, which another command is running")

    def stopped(self, job: Job) -> None:
        self._bars.remove_task(self._tasks.pop(job))

    def finished(self, job: Job, seconds: float | None) -> None:
        self._advance(job, 0, worked=seconds is not None)
        del self._left[job]
        how = "already done" if seconds is None else timedelta(seconds=round(seconds))
        self.say(f"[{self._count - len(self._left)}/{self._count}] {job.label} ({how})")

    def _advance(self, job: Job, left: float, worked: bool) -> None:
        gained = self._left[job] - max(0, min(left, self._left[job]))
        self._left[job] -= gained
        if worked:
            self._bars.advance(self._run, gained)
            self._worked += gained
        else:
            self._bars.update(self._run, total=self._worked + sum(self._left.values()))
