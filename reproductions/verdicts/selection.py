"""`--claim`: the part of a design that some of its claims need."""

from collections.abc import Sequence
from dataclasses import replace

from reproductions.design.design import Claim, Design, Jobs, Plot, Row, Table, each
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.job import Job, with_dependencies


def jobs_of(claim: Claim) -> list[Job]:
    """Empty if the run as it was asked for lacks one of the claim's sides."""
    return [job for side in claim.sides() for job in side] if all(claim.sides()) else []


def remedy_of(claim: Claim) -> str:
    return claim.remedy or "raise experiment.seeds"


def select_claims(design: Design, ids: Sequence[str]) -> Design:
    """These claims, and whatever else their jobs give. What stays has the numbers of the whole design."""
    claims = _chosen(design, ids)
    selected = set(with_dependencies(job for claim in claims for job in jobs_of(claim)))
    rows = [_selected_row(row, selected) for row in design.rows]
    ran = {row.id for row in rows if row.jobs}
    return replace(
        design,
        rows=rows,
        tables=[table for table in design.tables if _shows(table, ran)],
        claims=claims,
        figures=[_selected_plot(plot, selected) for plot in design.figures],
        further_jobs=(),
        grid=None,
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
    return [claim for claim in design.claims if claim.id in ids]


def _selected_row(row: Row, selected: set[Job]) -> Row:
    """A row keeps all its seeds, or else only its first: a mean over fewer would be another number."""

    def kept(jobs: Jobs, seeds: int | None) -> list[Job]:
        return each(jobs)[:seeds] if selected.issuperset(each(jobs)[:seeds]) else []

    seeds = None if row.only_mean or kept(row.jobs, None) else 1
    if jobs := kept(row.jobs, seeds):
        return replace(row, jobs=jobs, borrowed={key: kept(by, seeds) for key, by in row.borrowed.items()})
    return replace(row, jobs=[], borrowed={}, note="" if callable(row.note) else row.note)


def _selected_plot(plot: Plot, selected: set[Job]) -> Plot:
    parts = {key: jobs for key, jobs in plot.parts.items() if selected.issuperset(each(jobs))}
    return replace(plot, parts=parts)


def _shows(table: Table, ran: set[str]) -> bool:
    """A grid with holes compares nothing."""
    return ran.issuperset(table.rows) if table.kind == "grid" else not ran.isdisjoint(table.rows)
