"""What a paper's file declares: the jobs behind its rows, and its tables, claims and figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from reports.schema import Figure, Table
from reproductions.runner import Job

if TYPE_CHECKING:
    import numpy as np

    from reproductions.experiment.lab import Lab
    from reproductions.experiment.outcome import Outcome


@dataclass(frozen=True)
class Entry:
    """A row. Without a `job` it stays empty, beside what was published."""

    id: str
    label: str
    job: Job | None = None
    published: Mapping[str, float] = field(default_factory=dict)
    note: str | Callable[["Outcome"], str] = ""
    borrowed: Mapping[str, Job | None] = field(default_factory=dict)  # scores that another job measured
    other_seeds: Sequence[Job] = ()  # with these, the row holds the mean over seeds
    alpha: float | None = None  # its line in a grid; the job of a greedy cell has none


@dataclass(frozen=True)
class Term:
    """`weight` times the mean score of `jobs`, one for each seed, on all test items or a `subset`."""

    weight: float
    jobs: Sequence[Job | None]
    subset: Callable[["Outcome"], "np.ndarray"] | None = None
    column: int = 0  # of statistics that hold several scores


@dataclass(frozen=True)
class Finding:
    """A paper's claim, as a sum of terms that is positive when it holds."""

    id: str
    statement: str
    terms: Sequence[Term]
    rows: Sequence[str] = ()
    published: float | None = None
    note: str = ""
    metric: str | None = None  # None: the task's main score


def better(winner: Sequence[Job | None], loser: Sequence[Job | None]) -> list[Term]:
    return [Term(1, winner), Term(-1, loser)]


@dataclass
class Design:
    rows: list[Entry]
    tables: list[Table]
    claims: list[Finding] = field(default_factory=list)
    figures: Callable[["Outcome"], list[Figure]] = lambda outcome: []
    further_jobs: Sequence[Job] = ()  # those that only figures read
    departures: list[str] = field(default_factory=list)  # those that no setting shows

    def jobs(self) -> list[Job]:
        return list(dict.fromkeys(job for job in self._named_jobs() if job is not None))

    def _named_jobs(self) -> Iterator[Job | None]:
        for row in self.rows:
            yield from (row.job, *row.borrowed.values(), *row.other_seeds)
        for claim in self.claims:
            for term in claim.terms:
                if None not in term.jobs:
                    yield from term.jobs
        yield from self.further_jobs


@dataclass(frozen=True)
class Paper:
    name: str
    title: str
    citation: str
    task: Literal["translation", "captioning", "reverse-copy"]
    system: str
    experiment: type  # the dataclass of its `experiment` settings
    design: Callable[[Any], Design]
    main_model: Callable[[Any, int], Job] | None = None  # member n of the ensembles that `compare` forms
    has_baseline: bool = False
    varies: tuple[str, ...] = ()  # the settings that its rows decide, which --set therefore cannot

    def member(self, lab: "Lab", index: int) -> Job:
        return self.main_model(lab, index) if self.main_model else lab.train(self.system, index)
