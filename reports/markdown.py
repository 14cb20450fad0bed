"""Results as one Markdown document."""

from reports import wording
from reports.escape import markdown_code, markdown_text
from reports.exports import markdown_table
from reports.files import file_stem
from reports.schema import Figure, Results
from reports.sheets import Heading, Sheet, table_sheet, training_sheet


def markdown_report(results: Results, figures: list[Figure], figure_folder: str) -> str:
    parts = [f"# {markdown_text(results.title)}", introduction(results)]
    for table in results.tables:
        parts += [f"## {markdown_text(table.title)}", markdown_table(table_sheet(results, table))]
    if results.claims:
        parts += ["## Claims", claims_table(results)]
    if figures:
        parts.append("## Figures")
    for figure in figures:
        title = markdown_text(figure.title)
        parts += [f"![{title}]({figure_folder}{file_stem(figure.id)}.png)", markdown_text(figure.caption)]
    if results.departures:
        parts += ["## Departures from the paper", departures_list(results)]
    if results.training:
        parts += ["## Trained models", markdown_table(training_sheet(results))]
    parts += ["## Provenance", provenance_list(results)]
    return "\n\n".join(filter(None, parts)) + "\n"


def introduction(results: Results) -> str:
    parts = [markdown_text(results.citation), markdown_text(wording.setting(results))]
    if results.data.synthetic:
        parts.append(f"**{wording.SYNTHETIC_WARNING}**")
    return "\n\n".join(parts)


def claims_table(results: Results) -> str:
    headings = [Heading(name) for name in ("Claim", "Verdict", "Our effect", "Published effect", "Notes")]
    lines = [
        [
            claim.statement,
            claim.verdict,
            wording.our_effect(claim),
            wording.signed(claim.published_effect),
            f"{wording.seed_support(claim)} {claim.note}",
        ]
        for claim in results.claims
    ]
    return markdown_table(Sheet("Claims", headings, lines, [wording.CLAIMS_EXPLAINED], labels=len(headings)))


def departures_list(results: Results) -> str:
    return "\n".join(f"- {markdown_text(departure)}" for departure in results.departures)


def provenance_list(results: Results) -> str:
    facts = wording.provenance_facts(results)
    lines = "\n".join(f"- {markdown_text(name)}: {markdown_text(value)}" for name, value in facts)
    return f"{markdown_code(wording.command(results), 'sh')}\n\n{lines}"
