"""What a paper's file declares: the jobs behind its rows, and its tables, claims and figures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.job import Job, with_dependencies

if TYPE_CHECKING:  # --help loads no library
    import numpy as np

    from reports.schema import Column, Figure

# A job for each seed, or a single one. None stands for what was not run.
Jobs: TypeAlias = Job | None | Sequence[Job | None]
# The functions in a design are called when its jobs have finished, with a `verdicts.outcome.Outcome`.
Text: TypeAlias = str | Callable[[Any], str]
Subset: TypeAlias = Callable[[Any], "np.ndarray"]

PUBLISHED_METRIC = {"translation": "bleu_tokenized", "captioning": "cider", "reverse-copy": "per_word"}


def each(jobs: Jobs) -> list[Job]:
    """Empty unless all were run."""
    listed = jobs if isinstance(jobs, Sequence) else [jobs]
    return [] if None in listed else [job for job in listed if job]


def _within(jobs: Jobs, chosen: set[Job]) -> list[Job]:
    return each(jobs) if chosen.issuperset(each(jobs)) else []


@dataclass(frozen=True)
class Row:
    """Without `jobs` it stays empty, beside what was published. Several seeds add a row for their mean."""

    id: str
    label: str
    jobs: Jobs = None
    published: Mapping[str, float] = field(default_factory=dict)
    note: Text = ""
    borrowed: Mapping[str, Jobs] = field(default_factory=dict)  # scores that other jobs measured
    derived: Mapping[str, Any] = field(default_factory=dict)  # `OnSubsets`, or a function of outcome and job
    only_mean: bool = False  # with no row for the first seed
    alpha: float | None = None  # its line in a grid; the job of a greedy cell has none

    def within(self, jobs: set[Job]) -> "Row":
        """It keeps all its seeds, or else only its first: a mean over fewer would be another number."""
        seeds = None if self.only_mean or _within(self.jobs, jobs) else 1
        own = _within(each(self.jobs)[:seeds], jobs)
        borrowed = {key: _within(each(lent)[:seeds], jobs) for key, lent in self.borrowed.items() if own}
        note = "" if callable(self.note) and not own else self.note
        return replace(self, jobs=own, borrowed=borrowed, note=note)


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
    remedy: str = "train more seeds, with --set experiment.seeds=N"  # for a term that was not run
    tested_by: str = "use a test set with such items"  # the remedy for a subset that the test set lacks
    compared_names: tuple[str, str] | None = None  # of the two halves, unless each is one row's score

    def jobs(self) -> list[Job]:
        """Those of its terms and its premise. Empty if the run lacks one of them."""
        sides = [each(term.jobs) for term in self.terms] + ([self.premise.jobs()] if self.premise else [])
        return [job for side in sides for job in side] if all(sides) else []


def beats(name: str, statement: str, winner: Row, loser: Row, **options: Any) -> Claim:
    """A claim about two rows. Its published effect is the difference of theirs, where both have one."""
    for metric in [options["metric"]] if "metric" in options else PUBLISHED_METRIC.values():
        if metric in winner.published and metric in loser.published:
            options.setdefault("published", winner.published[metric] - loser.published[metric])
    return Claim(name, statement, better(winner.jobs, loser.jobs), [winner.id, loser.id], **options)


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
        named = [jobs for row in self.rows for jobs in (row.jobs, *row.borrowed.values())]
        named += [claim.jobs() for claim in self.claims]
        named += [jobs for plot in self.figures for jobs in plot.parts.values()]
        return list(dict.fromkeys(job for jobs in [*named, self.further_jobs] for job in each(jobs)))

    def check(self) -> None:
        """A plugin's slip must show before its models train."""
        ids = [row.id for row in self.rows]
        if len(set(ids)) < len(ids):
            raise UsageError(f"Two rows have the id {max(ids, key=ids.count)!r}.")
        parts: list[Table | Claim] = [*self.tables, *self.claims]
        for part in parts:
            if unknown := [name for name in part.rows if name not in ids]:
                raise UsageError(f"{part.id} names the row {unknown[0]!r}, and there is none.")

    def for_claims(self, ids: Sequence[str]) -> "Design":
        """`--claim`: these, and whatever else their jobs give, with the numbers of the whole design."""
        jobs = set(with_dependencies(job for name in ids for job in self._claim(name).jobs()))
        rows = [row.within(jobs) for row in self.rows]
        ran = {row.id for row in rows if row.jobs}

        def if_asked(claim: Claim) -> Claim:
            if claim.id in ids or not claim.jobs():
                return claim
            return replace(claim, terms=[Term(1, None)], remedy=f"ask for it, with --claim {claim.id}")

        # A grid with holes compares nothing.
        tables = [t for t in self.tables if (all if t.kind == "grid" else any)(row in ran for row in t.rows)]
        figures = [
            replace(plot, parts={key: _within(part, jobs) for key, part in plot.parts.items()})
            for plot in self.figures
        ]
        departure = f"Only the jobs that these claims need were run: {', '.join(ids)}."
        return Design(
            rows,
            tables,
            [if_asked(claim) for claim in self.claims],
            figures,
            departures=[*self.departures, departure],
            varied=self.varied,
            first=[job for job in self.first if job in jobs],
        )

    def _claim(self, name: str) -> Claim:
        claims = {claim.id: claim for claim in self.claims}
        if not claims:
            raise UsageError("This experiment makes no claims, so it takes no --claim.")
        if name not in claims:
            hint = did_you_mean(name, claims)
            raise UsageError(f"There is no claim {name!r}.{hint} Choose from {', '.join(claims)}.")
        if not claims[name].jobs():
            raise UsageError(f"This run lacks a side of the claim {name}. To test it, {claims[name].remedy}.")
        return claims[name]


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
