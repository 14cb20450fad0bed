"""What a paper's file declares: the jobs behind its rows, and its tables, claims and figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from reproductions.jobs.job import Job

if TYPE_CHECKING:
    import numpy as np

    from reports.schema import Column, Figure

# A job for each seed, or a single one. None stands for what was not run.
Jobs: TypeAlias = Job | None | Sequence[Job | None]
# The functions in a design are called when its jobs have finished, with a `verdicts.outcome.Outcome`.
Text: TypeAlias = str | Callable[[Any], str]
Subset: TypeAlias = Callable[[Any], "np.ndarray"]


def each(jobs: Jobs) -> list[Job]:
    """Empty unless all were run."""
    listed = jobs if isinstance(jobs, Sequence) else [jobs]
    return [] if None in listed else [job for job in listed if job]


@dataclass(frozen=True)
class Row:
    """Without `jobs` it stays empty, beside what was published. Several seeds add a row for their mean."""

    id: str
    label: str
    jobs: Jobs = None
    published: Mapping[str, float] = field(default_factory=dict)
    note: Text = ""
    borrowed: Mapping[str, Jobs] = field(default_factory=dict)  # scores that other jobs measured
    derived: Mapping[str, Callable[[Any, Job], float | None]] = field(default_factory=dict)
    only_mean: bool = False  # with no row for the first seed
    alpha: float | None = None  # its line in a grid; the job of a greedy cell has none


@dataclass(frozen=True)
class Table:
    id: str
    title: str
    rows: Sequence[str]
    columns: Sequence["Column"] = ()  # by default, the task's usual ones
    published_on: str = ""
    note: Text = ""
    kind: Literal["list", "grid"] = "list"


@dataclass(frozen=True)
class Plot:
    """A figure. `draw` is given the outcome and those of the `parts` whose jobs were run."""

    id: str
    parts: Mapping[Any, Jobs]  # the jobs behind each curve, or each point
    draw: Callable[[Any, dict[Any, list[Job]]], "Figure"]


@dataclass(frozen=True)
class Term:
    """`weight` times the mean score of `jobs`, on all test items or a `subset`.

    A term of weight 0 only lends its spread over seeds, to a claim whose sides have none.
    """

    weight: float
    jobs: Jobs
    subset: Subset | None = None
    metric: str | None = None  # where it differs from its claim's


def better(winner: Jobs, loser: Jobs) -> list[Term]:
    return [Term(1, winner), Term(-1, loser)]


@dataclass(frozen=True)
class Claim:
    """It holds when the sum of its terms is above `-margin`. Reports show the sums of their two halves."""

    id: str
    statement: str
    terms: Sequence[Term]
    rows: Sequence[str] = ()
    published: float | None = None
    _: KW_ONLY
    metric: str | None = None  # by default tokenised BLEU, or CIDEr for captions
    margin: float = 0.0
    either_way: bool = False  # the sum must also be below `margin`
    relative: bool = False  # `margin` is a share of the second half
    bounds: tuple[float | None, float | None] | None = None  # in place of a margin: the least and the most
    premise: "Claim | None" = None  # unless that holds, this gets no verdict
    all_must_learn: bool = False  # a side that failed to train would be no control
    ours: bool = False  # the source makes no such claim
    source: Literal["paper", "lecture", "note"] = "paper"  # who makes the claim, unless it is ours
    note: Text = ""
    remedy: str = ""  # for a term that was not run; by default, more seeds
    tested_by: str = ""  # for a subset that the test set lacks: how the claim is tested instead
    compared_names: tuple[str, str] | None = None  # of the two halves, unless each is one row's score

    def sides(self) -> list[list[Job]]:
        """The jobs of each term, and of its premise's."""
        return [each(term.jobs) for term in self.terms] + (self.premise.sides() if self.premise else [])


@dataclass
class Design:
    rows: list[Row]
    tables: list[Table]
    claims: list[Claim] = field(default_factory=list)  # the headline first
    figures: list[Plot] = field(default_factory=list)
    further_jobs: Sequence[Job] = ()  # those that no row, claim or figure names
    departures: list[str] = field(default_factory=list)  # those that no setting shows
    varied: Sequence[str] = ()  # settings that differ between rows, and so are no departure of the whole run
    first: Sequence[Job] = ()  # run ahead of the others, so that the main finding shows early
    # Completes the stored rows of a grid's cells, and gives the results' `choice` and `no_choice`.
    grid: Callable[[Any, list[Any]], dict[str, Any]] | None = None

    def jobs(self) -> list[Job]:
        return list(dict.fromkeys(job for jobs in self._named_jobs() for job in each(jobs)))

    def _named_jobs(self) -> Iterator[Jobs]:
        for row in self.rows:
            yield from (row.jobs, *row.borrowed.values())
        for claim in self.claims:
            yield from claim.sides()
        for plot in self.figures:
            yield from plot.parts.values()
        yield self.further_jobs


@dataclass(frozen=True, kw_only=True)
class Paper:
    name: str
    title: str
    system: str
    design: Callable[[Any], Design]
    citation: str = ""
    config: str | None = None  # its file in configs/; None borrows the settings of its system's paper
    experiment: type | None = None  # the dataclass of its `experiment` settings, if it has more than seeds
    main_model: Callable[[Any, int], Job] | None = None  # member n of the ensembles that `compare` forms
    has_baseline: bool = False
    varies: tuple[str, ...] = ()  # the settings that its rows decide, which --set therefore cannot
    system_alone: bool = False  # it only lends a system its settings, without its file's `whole_paper`

    @property
    def task(self) -> Literal["translation", "captioning", "reverse-copy"]:
        from lightning_modules.systems import system_named

        return system_named(self.system).task

    def member(self, lab: Any, index: int) -> Job:
        return self.main_model(lab, index) if self.main_model else lab.train(self.system, index)
