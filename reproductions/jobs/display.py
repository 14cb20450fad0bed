"""Progress and the time left, on standard error: live bars on a terminal, occasional lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Column

from reports.words import safe_text
from reproductions.jobs.job import Job

_SECONDS_BETWEEN_LINES = 30


class _Console(Console):
    def on_broken_pipe(self) -> None:
        self.quiet = True  # where rich would exit


class Display:
    """The whole run is one bar, whose units are the jobs' estimated seconds."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self._left, self._finished = {job: job.seconds for job in jobs}, 0
        self._held_elsewhere: set[Job] = set()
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
            speed_estimate_period=300,
        )
        self._bars.add_task("the run", total=sum(self._left.values()), note="")
        (self._run,) = self._bars.tasks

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

    @contextmanager
    def running(self, job: Job) -> Iterator[Callable[[float, float, str], None]]:
        """Yields the function that takes the job's progress."""
        bar = self._bars.add_task(safe_text(job.label), total=None, note="")
        last_line, has_reported = time.monotonic(), False

        def progress(done: float, total: float, note: str) -> None:
            nonlocal last_line, has_reported
            # A first report may tell of a resumed job's earlier attempts.
            self._advance(job, job.seconds * (1 - done / total if total else 1), worked=has_reported)
            self._bars.update(bar, completed=done, total=total or None, note=safe_text(note))
            has_reported = True
            if time.monotonic() - last_line >= _SECONDS_BETWEEN_LINES and not self._console.is_interactive:
                last_line, seconds = time.monotonic(), self._run.time_remaining
                share = f"/{total:,.0f} ({done / total:.0%})" if total else ""
                left = f"; about {timedelta(seconds=round(seconds))} left in all" if seconds else ""
                self.say(f"  {job.label}: {done:,.0f}{share} {note}".rstrip() + left)

        if not self._console.is_interactive:
            self.say(f"started {job.label}")
        try:
            yield progress
        finally:
            self._bars.remove_task(bar)

    def held_elsewhere(self, job: Job) -> None:
        if job not in self._held_elsewhere:
            self._held_elsewhere.add(job)
            self.say(f"waiting for {job.label}, which another command is running")

    def finished(self, job: Job, seconds: float | None) -> None:
        self._advance(job, 0, worked=seconds is not None)
        self._finished += 1
        how = "already done" if seconds is None else timedelta(seconds=round(seconds))
        self.say(f"[{self._finished}/{len(self._left)}] {job.label} ({how})")

    def _advance(self, job: Job, left: float, worked: bool) -> None:
        gained = self._left[job] - max(0, min(left, self._left[job]))
        self._left[job] -= gained
        self._bars.advance(self._run.id, gained if worked else 0)
        if not worked:
            self._bars.update(self._run.id, total=self._run.completed + sum(self._left.values()))
