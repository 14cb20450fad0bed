"""Results as one Markdown document, whose parts the W&B report shares."""

from urllib.parse import quote

from reports import claims, wording
from reports.citations import bibtex
from reports.escape import markdown_code, markdown_text
from reports.exports import markdown_table
from reports.files import file_stem
from reports.glossary import ALIGNMENT_EXPLAINED, Glossary
from reports.outline import Outline
from reports.peers import differences_sentence
from reports.schema import AlignmentFigure, Figure, Results
from reports.scoreboard import Scoreboard
from reports.sheets import Heading, Sheet, training_sheet


def markdown_report(results: Results, outline: Outline, figures: list[Figure], figure_folder: str) -> str:
    picture = _picture(outline.picture, figure_folder) if outline.picture else ""
    parts = [f"# {markdown_text(results.title)}", introduction(results, outline, picture)]
    for sheet, terms in zip(outline.sheets, outline.sheet_terms, strict=True):
        parts += [f"## {markdown_text(sheet.title)}", explained_table(sheet, terms)]
    if results.claims:
        parts += ["## Claims", claims_table(results, outline)]
    if others := [figure for figure in figures if figure != outline.picture]:
        parts += ["## Figures", *(_picture(figure, figure_folder) for figure in others)]
    if results.departures:
        parts += [f"## {wording.departures_title(results)}", departures_list(results)]
    if results.training:
        parts += ["## Trained models", markdown_table(training_sheet(results))]
    parts += ["## Provenance", provenance_list(results)]
    if entries := bibtex(results):
        parts += ["## References", f"```bibtex\n{entries}```"]
    return _paragraphs(*parts) + "\n"


def markdown_scoreboard(board: Scoreboard) -> str:
    """For the folder of an export, in which each run has a folder with a README.md."""
    names = ["Claim", "Verdict", "Measure", "Ours (95% interval)", "Published"]
    parts = [f"# {board.title}", _picture(board, "")]
    for section in board.sections:
        parts += [f"## {markdown_text(section.title)}", section.tally]
        for run in section.runs:
            lines = [
                [line.statement, line.verdict_text, line.measure, line.ours, line.published]
                for line in run.lines
            ]
            sheet = Sheet(run.title, [Heading(name) for name in names], lines, [], labels=len(names))
            link = quote(run.name, errors="surrogateescape")
            parts += [f"### [{markdown_text(run.title)}]({link}/README.md)", markdown_table(sheet)]
    parts += [markdown_text(board.verdicts_explained), _terms(Glossary().explain(board.words()))]
    return _paragraphs(*parts) + "\n"


def introduction(results: Results, outline: Outline, picture: str = "") -> str:
    return _paragraphs(
        markdown_text(results.citation),
        markdown_text(f"{wording.setting(results)} {differences_sentence(outline.differences)}"),
        *(f"**Warning:** {markdown_text(warning)}" for warning in outline.warnings),
        picture,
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
    parts = [explained_table(sheet, outline.claim_terms)]
    for claim in results.claims:
        if command := claims.settling_command(claim):
            parts += [markdown_text(f"To settle “{claim.statement}”, run:"), markdown_code(command, "sh")]
    return _paragraphs(*parts)


def caption(figure: Figure | Scoreboard) -> str:
    if isinstance(figure, AlignmentFigure):
        return markdown_text(f"{figure.caption} {ALIGNMENT_EXPLAINED}")
    return markdown_text(figure.caption)


def _picture(figure: Figure | Scoreboard, folder: str) -> str:
    image = f"![{markdown_text(figure.title)}]({folder}{file_stem(figure.id)}.png)"
    return _paragraphs(image, caption(figure))


def departures_list(results: Results) -> str:
    return "\n".join(f"- {markdown_text(departure)}" for departure in results.departures)


def provenance_list(results: Results) -> str:
    facts = wording.provenance_facts(results)
    lines = "\n".join(f"- {markdown_text(name)}: {markdown_text(value)}" for name, value in facts)
    return f"{markdown_code(wording.command(results), 'sh')}\n\n{lines}"


def _terms(terms: list[str]) -> str:
    return f"> {markdown_text(' '.join(terms))}" if terms else ""


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)
