"""The words of a report in reading order, for every renderer to lay out in its own way."""

from dataclasses import dataclass

from reports import claims
from reports.glossary import Glossary
from reports.measures import better, column_name
from reports.peers import differences
from reports.schema import MEAN_SUFFIX, Claim, LineFigure, Results, Row
from reports.scoreboard import Scoreboard, run_scoreboard
from reports.sheets import Sheet, cell, has_published, interval, ours, row_label, table_rows, table_sheet
from reports.wording import conditions, data_name, paragraph, warnings

# Main claims that their report's figures are not about.
_WITHOUT_A_FIGURE = {("sutskever2014", "reversal-helps")}


@dataclass
class Outline:
    """Each part's `terms` explain the words that it is the first to use."""

    differences: list[str]
    warnings: list[str]
    picture: LineFigure | Scoreboard | None  # of the main finding
    finding: list[str]
    finding_terms: list[str]
    sheets: list[Sheet]
    sheet_terms: list[list[str]]
    claim_terms: list[str]


def outline(results: Results) -> Outline:
    glossary, opening, picture = Glossary(), finding(results), _main_picture(results)
    differing = differences(results)
    pictured = [picture.caption] if picture else []
    if isinstance(picture, Scoreboard):
        pictured += picture.words()
    sheets = [table_sheet(results, table) for table in results.tables]
    return Outline(
        differences=differing,
        warnings=warnings(results),
        picture=picture,
        finding=opening,
        finding_terms=glossary.explain([results.citation, *differing, *pictured, *opening]),
        sheets=sheets,
        sheet_terms=[glossary.explain(sheet.words()) for sheet in sheets],
        claim_terms=glossary.explain(
            text for claim in results.claims for text in (claim.statement, claims.evidence(results, claim))
        ),
    )


def _main_picture(results: Results) -> LineFigure | Scoreboard | None:
    """The first figure of curves, or the claims themselves where the main one has no figure."""
    curves = next((figure for figure in results.figures if isinstance(figure, LineFigure)), None)
    if curves and not any((results.paper, claim.id) in _WITHOUT_A_FIGURE for claim in results.claims[:1]):
        return curves
    board = run_scoreboard(results)
    return board if board.sections else curves


def main_claim(results: Results) -> Claim:
    """The first that was run, since a run may leave out any claim."""
    return next((claim for claim in results.claims if claims.status(claim) != "not-run"), results.claims[0])


def finding(results: Results) -> list[str]:
    """The answer, its evidence and its context, a paragraph each.

    Results without claims lead with their first table.
    """
    if results.claims:
        answer, *evidence = _headline(results)
    else:
        answer, *evidence = _ranking(results) or [""]
    paragraphs = [answer, paragraph(*evidence), paragraph(other_claims(results), _whose_data(results))]
    return [text for text in paragraphs if text]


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


def _headline(results: Results) -> list[str]:
    claim = main_claim(results)
    which = "The main claim" if claim is results.claims[0] else "The first claim that was run"
    answer = f"{which} is: “{claim.statement}” Here it {claims.STATUSES[claims.status(claim)].one}"
    if claim.seeds > 1 and claim.effect is not None:
        answer += f", judged on {claims.seed_count(claim)}"
    elif rests_on := claims.caveat(results, claim):
        answer += f", judged on {rests_on}"
    if claim.remedy and not claims.needs(claim):
        answer += f" ({claim.remedy})"
    sentences = [f"{answer}.", claims.measured(results, claim)]
    if claim.published_effect is not None:
        published = claims.amount(claim, claim.published_effect) + claims.published_measure(claim)
        sentences.append(f"The published {claims.noun(claim)} is {published}.")
    return [*sentences, claims.needs(claim)]


def other_claims(results: Results) -> str:
    others = [claim for claim in results.claims if claim is not main_claim(results)]
    if not others:
        return ""
    if len(claims.status_counts(others)) > 1:
        return f"Of the other {len(others)} claims, {claims.tally(others)}."
    status = claims.STATUSES[claims.status(others[0])]
    if len(others) == 1:
        return f"The other claim {status.one}."
    return f"The other {len(others)} claims {status.many}."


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
        overlap = "do not overlap" if max(lows) > min(highs) else "overlap"
        sentences.append(f"The 95% intervals of the leading two {overlap}.")
    return sentences


def _whose_data(results: Results) -> str:
    theirs = [
        table.published_on
        for table in results.tables
        if any(has_published(table_rows(results, table), column) for column in table.columns)
    ]
    text = f"Our data is {data_name(results)}"
    if setup := conditions(results):
        text += f", at {' with the '.join(setup)}"
    return f"{text}. The published scores are on {theirs[0]}." if theirs and theirs[0] else f"{text}."
