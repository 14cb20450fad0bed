"""What the user is told while jobs run: warnings, each once and as soon as it is known, and early rows."""

from collections.abc import Callable, Iterable

from reports.words import metric_name
from reproductions.design.design import Design, each
from reproductions.errors import note as note
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store

WarningsOf = Callable[[Job, Store], list[str]]

_EARLY_SCORES = ("bleu_tokenized", "bleu", "cider", "per_word")


class Notices:
    def __init__(self, design: Design, store: Store, warnings_of: WarningsOf) -> None:
        self._design, self._store, self._warnings_of = design, store, warnings_of
        self.warnings: list[str] = []  # all that were told

    def on_finished(self, job: Job) -> list[str]:
        """The lines for the runner to print above its progress bars."""
        return [*self._untold(self._warnings_of(job, self._store)), *self._early_row(job)]

    def warn_of(self, finished: Iterable[Job]) -> None:
        for job in finished:
            for line in self._untold(self._warnings_of(job, self._store)):
                note(line)

    def _untold(self, warnings: list[str]) -> list[str]:
        untold = [warning for warning in dict.fromkeys(warnings) if warning not in self.warnings]
        self.warnings += untold
        return [f"warning: {warning}" for warning in untold]

    def _early_row(self, job: Job) -> list[str]:
        if job not in self._design.first:
            return []
        scores = self._store.result(job)["scores"]
        shown = ", ".join(f"{metric_name(key)} {scores[key]:.2f}" for key in _EARLY_SCORES if key in scores)
        rows = [row for row in self._design.rows if job in each(row.jobs)[:1]]
        return [f"{row.label}, first seed: {shown}" for row in rows[:1]]  # a grid may hold the same job
