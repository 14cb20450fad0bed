"""The time that a run still needs."""

from collections.abc import Iterable

from reproductions.job import Job

_TRUST = 0.01  # the estimates count for as much as this share of the work, once measured


class Forecast:
    """The jobs' estimates, corrected by the pace at which estimated seconds have been worked off."""

    def __init__(self, jobs: Iterable[Job], cores: int) -> None:
        self._left = {job: job.seconds for job in jobs}
        self._begun: set[Job] = set()
        self._prior = _TRUST * sum(self._left.values())
        self._cores = cores
        self._worked = 0.0

    def advance(self, job: Job, share_done: float) -> None:
        left = job.seconds * (1 - min(share_done, 1))
        if job in self._begun:  # a first report may tell of a resumed job's earlier attempts
            self._worked += max(self._left[job] - left, 0)
        self._begun.add(job)
        self._left[job] = min(left, self._left[job])

    def finish(self, job: Job, ran_here: bool) -> None:
        left = self._left.pop(job)
        self._worked += left if ran_here else 0

    def seconds_left(self, seconds_spent: float) -> float:
        pace = (seconds_spent + self._prior / self._cores) / (self._worked + self._prior or 1)
        return pace * sum(self._left.values())
