"""The words of a report in reading order, for every renderer to lay out in its own way."""

from dataclasses import dataclass

from reports import claims
from reports.glossary import Glossary
from reports.measures import better, column_name
from reports.peers import differences
from reports.schema import MEAN_SUFFIX, Claim, Results, Row
from reports.sheets import Sheet, cell, has_published, interval, ours, row_label, table_rows, table_sheet
from reports.wording import conditions, data_name, listed, warnings


@dataclass
class Outline:
    """Each part's `terms` explain the words that it is the first to use."""

    differences: list[str]
    warnings: list[str]
    finding: list[str]
    finding_terms: list[str]
    sheets: list[Sheet]
    sheet_terms: list[list[str]]
    claim_terms: list[str]


def outline(results: Results) -> Outline:
    glossary, opening = Glossary(), finding(results)
    sheets = [table_sheet(results, table) for table in results.tables]
    return Outline(
        differences=differences(results),
        warnings=warnings(results),
        finding=opening,
        finding_terms=glossary.explain(opening),
        sheets=sheets,
        sheet_terms=[glossary.explain(sheet.words()) for sheet in sheets],
        claim_terms=glossary.explain(
            text for claim in results.claims for text in (claim.statement, claims.evidence(results, claim))
        ),
    )


def finding(results: Results) -> list[str]:
    """The answer, its evidence and its context, a paragraph each.

    The first claim is the headline. Results without claims lead with their first table.
    """
    if results.claims:
        answer, *evidence = _headline(results, results.claims[0])
    else:
        answer, *evidence = _ranking(results) or [""]
    paragraphs = [[answer], evidence, [other_claims(results), _whose_data(results)]]
    return [text for sentences in paragraphs if (text := " ".join(filter(None, sentences)))]


def ranked_rows(results: Results) -> list[Row]:
    """The first table's scored rows, best first. Later columns settle what the first shows as a tie.

    A mean stands in for its first seed, and a control or a human comes after every trained model.
    """
    if not results.tables or not results.tables[0].columns:
        return []
    table = results.tables[0]
    first = table.columns[0]
    rows = [
        row
        for row in table_rows(results, table)
        if ours(row, first) is not None and row.id + MEAN_SUFFIX not in table.rows
    ]

    def merit(row: Row) -> list[float]:
        shown = [(round(ours(row, column) or 0, column.digits), column) for column in table.columns]
        return [
            _is_trained(row),
            (better(first.key) or 1) * shown[0][0],
            *(better(column.key) * score for score, column in shown[1:]),
        ]

    return sorted(rows, key=merit, reverse=True)


def _is_trained(row: Row) -> bool:
    return bool(row.models) or row.seeds > 1


def _headline(results: Results, claim: Claim) -> list[str]:
    status = claims.STATUSES[claims.status(claim)]
    rests_on = claims.caveat(results, claim)
    if claim.seeds > 1 and claim.effect is not None:
        rests_on = f"{claim.seeds} seeds"
    published = claims.published_difference(claim)
    return [
        f"The main claim is: “{claim.statement}” Here it {status.one}"
        + f", judged on {rests_on}" * bool(rests_on)
        + f" ({claim.remedy})" * bool(claim.remedy)
        + ".",
        claims.measured(results, claim),
        published and f"The published difference is {published}.",
    ]


def other_claims(results: Results) -> str:
    others = results.claims[1:]
    counts = [(count, claims.STATUSES[name]) for name, count in claims.status_counts(others).items()]
    if len(others) < 2:
        return "".join(f"The other claim {status.one}." for _, status in counts)
    if len(counts) == 1:
        return f"The other {len(others)} claims {counts[0][1].many}."
    parts = [f"{count} {status.many if count > 1 else status.one}" for count, status in counts]
    return f"Of the other {len(others)} claims, {listed(parts)}."


def _ranking(results: Results) -> list[str]:
    rows = ranked_rows(results)
    if not rows:
        return []
    rows = [row for row in rows if _is_trained(row) == _is_trained(rows[0])]
    column = results.tables[0].columns[0]
    name = column_name(column)
    top, bottom = (f"{cell(row, column, 'ours')}, for “{row_label(row)}”" for row in (rows[0], rows[-1]))
    if len(rows) == 1:
        return [f"In {name}, we measure {top}."]
    kind = "trained systems" if _is_trained(rows[0]) else "rows"
    most, least = {1: ("best", "worst"), -1: ("best (lowest)", "worst"), 0: ("highest", "lowest")}[
        better(column.key)
    ]
    sentences = [f"Of {len(rows)} {kind}, the {most} {name} is {top}.", f"The {least} is {bottom}."]
    if all(interval(row, column) for row in rows[:2]):
        lows, highs = zip(*(row.intervals[column.key] for row in rows[:2]), strict=True)
        sentences.append(
            f"The 95% intervals of the leading two {'do not ' * (max(lows) > min(highs))}overlap."
        )
    return sentences


def _whose_data(results: Results) -> str:
    theirs = [
        table.published_on
        for table in results.tables
        if any(has_published(table_rows(results, table), column) for column in table.columns)
    ]
    setup = " with the ".join(conditions(results))
    published = f" The published scores are on {theirs[0]}." if theirs and theirs[0] else ""
    return f"Our data is {data_name(results)}" + f", at {setup}" * bool(setup) + f".{published}"
