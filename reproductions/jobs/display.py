"""Progress and the time left, on standard error: live bars on a terminal, occasional lines in a log."""

import sys
import time
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from reports.escape import safe_text
from reproductions.jobs.job import Job

_SECONDS_BETWEEN_LINES = 30
# The recent pace is measured over at least this long, and over at least this share of all the work.
_RECENT_SECONDS, _RECENT_SHARE = 180, 0.01


class TimeLeft:
    """The jobs' estimates, corrected by the pace at which estimated seconds have lately been worked off."""

    def __init__(self, jobs: Iterable[Job], cores: int) -> None:
        self._left = {job: job.seconds for job in jobs}
        self._begun: set[Job] = set()
        self._least_work = _RECENT_SHARE * sum(self._left.values()) or 1
        self._cores = cores
        self._worked = 0.0
        self._readings = deque([(0.0, 0.0)])  # seconds spent and work done, from the recent stretch's start

    def advance(self, job: Job, share_done: float) -> None:
        left = job.seconds * (1 - min(share_done, 1))
        if job in self._begun:  # a first report may tell of a resumed job's earlier attempts
            self._worked += max(self._left[job] - left, 0)
        self._begun.add(job)
        self._left[job] = min(left, self._left[job])

    def finish(self, job: Job, ran_here: bool) -> None:
        left = self._left.pop(job)
        if ran_here:
            self._worked += left

    def seconds(self, seconds_spent: float) -> float:
        readings = self._readings
        readings.append((seconds_spent, self._worked))
        while (
            seconds_spent - readings[1][0] >= _RECENT_SECONDS
            and self._worked - readings[1][1] >= self._least_work
        ):
            readings.popleft()
        seconds, work = seconds_spent - readings[0][0], self._worked - readings[0][1]
        # Until enough work has been seen, the estimates stand in for the rest of it.
        unseen = max(self._least_work - work, 0)
        return (seconds + unseen / self._cores) / (work + unseen) * sum(self._left.values())


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # where rich would exit


class Display:
    def __init__(self, jobs: Sequence[Job], cores: int) -> None:
        self._total, self._done = len(jobs), 0
        self._time_left, self._began = TimeLeft(jobs, cores), 0.0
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
            self._console.out("\n".join(map(safe_text, lines)), highlight=False)

    def started(self, job: Job) -> None:
        self._last_line[job] = time.monotonic()
        self._began = self._began or self._last_line[job]
        self._tasks[job] = self._bars.add_task(safe_text(job.label), total=None, note="")
        self._bars.update(self._overall, note=self._describe_left())
        if not self._console.is_interactive:
            self.say(f"started {job.label}")

    def progressed(self, job: Job, done: float, total: float, note: str) -> None:
        self._time_left.advance(job, done / total if total else 0)
        self._bars.update(self._overall, note=self._describe_left())
        self._bars.update(self._tasks[job], completed=done, total=total or None, note=safe_text(note))
        line_is_due = time.monotonic() - self._last_line[job] >= _SECONDS_BETWEEN_LINES
        if line_is_due and not self._console.is_interactive:
            self._last_line[job] = time.monotonic()
            share = f"/{total:,.0f} ({done / total:.0%})" if total else ""
            self.say(f"  {job.label}: {done:,.0f}{share} {note}".rstrip() + f"; {self._describe_left()}")

    def held_elsewhere(self, job: Job) -> None:
        if job not in self._last_line:
            self._last_line[job] = time.monotonic()
            self._bars.update(self._overall, note="waiting")
            self.say(f"waiting for {job.label}, which another command is running")

    def stopped(self, job: Job) -> None:
        self._bars.remove_task(self._tasks.pop(job))

    def finished(self, job: Job, seconds: float | None) -> None:
        self._done += 1
        self._time_left.finish(job, ran_here=seconds is not None)
        how = "already done" if seconds is None else timedelta(seconds=round(seconds))
        self.say(f"[{self._done}/{self._total}] {job.label} ({how})")

    def _describe_left(self) -> str:
        hours, minutes = divmod(round(self._time_left.seconds(time.monotonic() - self._began) / 60), 60)
        if hours:
            return f"about {hours} h {minutes} min left in all"
        return f"about {max(minutes, 1)} min left in all"
