"""`--claim`: the part of a design that some of its claims need."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from reports.schema import Figure, LineFigure
from reproductions.design.design import Claim, Design, Jobs, Row, Table, Text, each
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.store import Store
from reproductions.verdicts.outcome import OnSubsets, Outcome

Part = TypeVar("Part")


class _NotSelected(Exception):
    """A note, a figure or a measure has asked for a job that the chosen claims do not need."""


class SelectedJobs(Store):
    """Shows only some jobs, so that results do not depend on what else the store happens to hold."""

    def __init__(self, store: Store, jobs: Collection[Job]) -> None:
        super().__init__(store.path)
        self.selected = set(jobs)

    def folder(self, job: Job) -> Path:
        if job not in self.selected:
            raise _NotSelected(job.label)
        return super().folder(job)


def were_run(outcome: Outcome, jobs: Jobs) -> bool:
    """Lets a figure leave out a curve, where asking for its jobs would cost all the figures."""
    left_out = isinstance(outcome.store, SelectedJobs) and not outcome.store.selected.issuperset(each(jobs))
    return bool(each(jobs)) and not left_out


def jobs_of(claim: Claim) -> list[Job]:
    """Empty if the run as it was asked for lacks one of the claim's sides."""
    sides = [each(term.jobs) for term in claim.terms]
    return [job for side in sides for job in side] if all(sides) else []


def select_claims(design: Design, ids: Sequence[str]) -> Design:
    """Its outcome must be read through `SelectedJobs`. What stays has the numbers of the whole design."""
    needed = [job for claim in _chosen(design, ids) for job in jobs_of(claim)]
    selected = set(with_dependencies(needed))
    rows = [_selected_row(row, selected) for row in design.rows]
    ran = {row.id for row in rows if row.jobs}

    def figures(outcome: Outcome) -> list[Figure]:
        drawn = design.figures(outcome)
        return [figure for figure in drawn if not isinstance(figure, LineFigure) or figure.series]

    return replace(
        design,
        rows=rows,
        tables=[
            replace(table, note=_optional_text(table.note)) for table in design.tables if _shows(table, ran)
        ],
        claims=[_selected_claim(claim, ids) for claim in design.claims],
        figures=_optional(figures, []),
        further_jobs=(),
        first=[job for job in design.first if job in selected],
        departures=[*design.departures, f"Only the jobs that these claims need were run: {', '.join(ids)}."],
    )


def _chosen(design: Design, ids: Sequence[str]) -> list[Claim]:
    claims = {claim.id: claim for claim in design.claims}
    if not claims:
        raise UsageError("This experiment makes no claims, so it takes no --claim.")
    for name in ids:
        if name not in claims:
            hint = did_you_mean(name, claims)
            raise UsageError(f"There is no claim {name!r}.{hint} Choose from {', '.join(claims)}.")
        if not jobs_of(claims[name]):
            raise UsageError(
                f"This run lacks a side of the claim {name}. To test it, {remedy_of(claims[name])}."
            )
    return [claims[name] for name in ids]


def remedy_of(claim: Claim) -> str:
    return claim.remedy or "raise experiment.seeds"


def _selected_claim(claim: Claim, ids: Sequence[str]) -> Claim:
    claim = replace(claim, note=_optional_text(claim.note))
    if claim.id in ids:
        return claim
    remedy = f"add --claim {claim.id}"
    if not jobs_of(claim):
        remedy = f"{remedy_of(claim)}, and {remedy}"
    return replace(
        claim, terms=[replace(term, jobs=None, subset=None) for term in claim.terms], remedy=remedy
    )


def _selected_row(row: Row, selected: set[Job]) -> Row:
    """A row keeps all its seeds, or else only its first: a mean over fewer would be another number."""

    def kept(jobs: Jobs, seeds: int | None) -> list[Job]:
        return each(jobs)[:seeds] if selected.issuperset(each(jobs)[:seeds]) else []

    seeds = None if row.only_mean or kept(row.jobs, None) else 1
    jobs = kept(row.jobs, seeds)
    return replace(
        row,
        jobs=jobs,
        note=_optional_text(row.note),
        borrowed={key: kept(lenders, seeds) for key, lenders in row.borrowed.items() if jobs},
        derived={
            # One on subsets reads only the row's own job, and must stay as it is for `verify`.
            key: measure if isinstance(measure, OnSubsets) else _optional(measure, None)
            for key, measure in row.derived.items()
        },
    )


def _shows(table: Table, ran: set[str]) -> bool:
    """A grid with holes compares nothing."""
    return ran.issuperset(table.rows) if table.kind == "grid" else not ran.isdisjoint(table.rows)


def _optional_text(text: Text) -> Text:
    return text if isinstance(text, str) else _optional(text, "")


def _optional(read: Callable[..., Part], otherwise: Part) -> Callable[..., Part]:
    def read_if_selected(outcome: Outcome, *job: Job) -> Part:
        try:
            return read(outcome, *job)
        except _NotSelected:
            return otherwise

    return read_if_selected
