"""The words of a report in reading order, for every renderer to lay out in its own way."""

from dataclasses import dataclass

from reports import claims
from reports.finding import finding
from reports.glossary import Glossary
from reports.peers import differences
from reports.schema import Results
from reports.sheets import Sheet, table_sheet
from reports.wording import warnings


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
