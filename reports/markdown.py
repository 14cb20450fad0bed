"""Results as one Markdown document, whose parts the W&B report shares."""

from reports import claims, wording
from reports.escape import markdown_code, markdown_text
from reports.exports import markdown_table
from reports.files import file_stem
from reports.glossary import ALIGNMENT_EXPLAINED
from reports.outline import Outline
from reports.peers import differences_sentence
from reports.schema import AlignmentFigure, Figure, Results
from reports.sheets import Heading, Sheet, training_sheet


def markdown_report(results: Results, outline: Outline, figures: list[Figure], figure_folder: str) -> str:
    parts = [f"# {markdown_text(results.title)}", introduction(results, outline)]
    for sheet, terms in zip(outline.sheets, outline.sheet_terms, strict=True):
        parts += [f"## {markdown_text(sheet.title)}", explained_table(sheet, terms)]
    if results.claims:
        parts += ["## Claims", claims_table(results, outline)]
    if figures:
        parts.append("## Figures")
    for figure in figures:
        parts += [
            f"![{markdown_text(figure.title)}]({figure_folder}{file_stem(figure.id)}.png)",
            caption(figure),
        ]
    if results.departures:
        parts += ["## Departures from the paper", departures_list(results)]
    if results.training:
        parts += ["## Trained models", markdown_table(training_sheet(results))]
    parts += ["## Provenance", provenance_list(results)]
    return _paragraphs(*parts) + "\n"


def introduction(results: Results, outline: Outline) -> str:
    return _paragraphs(
        markdown_text(results.citation),
        markdown_text(f"{wording.setting(results)} {differences_sentence(outline.differences)}"),
        *(f"**Warning:** {markdown_text(warning)}" for warning in outline.warnings),
        *map(markdown_text, outline.finding),
        _terms(outline.finding_terms),
    )


def explained_table(sheet: Sheet, terms: list[str]) -> str:
    return _paragraphs(markdown_table(sheet), _terms(terms))


def claims_table(results: Results, outline: Outline) -> str:
    names = (
        "Claim",
        "Verdict",
        "Measure",
        "Scores, ours",
        "Difference, ours",
        "Difference, published",
        "Notes",
    )
    lines = [
        [
            claim.statement,
            claims.verdict(results, claim),
            claims.measure(results, claim),
            " against ".join(map(str, claims.sides(results, claim))),
            claims.difference(claim),
            claims.published_difference(claim),
            claims.remarks(results, claim),
        ]
        for claim in results.claims
    ]
    sheet = Sheet("Claims", list(map(Heading, names)), lines, claims.explained(results), labels=len(names))
    return explained_table(sheet, outline.claim_terms)


def caption(figure: Figure) -> str:
    return markdown_text(f"{figure.caption} {ALIGNMENT_EXPLAINED * isinstance(figure, AlignmentFigure)}")


def departures_list(results: Results) -> str:
    return "\n".join(f"- {markdown_text(departure)}" for departure in results.departures)


def provenance_list(results: Results) -> str:
    facts = wording.provenance_facts(results)
    lines = "\n".join(f"- {markdown_text(name)}: {markdown_text(value)}" for name, value in facts)
    return f"{markdown_code(wording.command(results), 'sh')}\n\n{lines}"


def _terms(terms: list[str]) -> str:
    return f"> {markdown_text(' '.join(terms))}" if terms else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))
