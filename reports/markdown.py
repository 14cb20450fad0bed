"""Results as Markdown: a run's report, whose parts the W&B report shares, and the scoreboard of many runs."""

from pathlib import Path

from reports import claims, words
from reports.claims import Line
from reports.schema import Figure, Results, Table, file_stem
from reports.tables import headline, laid_out, markdown_table, sheets, training_sheet
from reports.words import joined, markdown_code
from reports.words import markdown_text as text

GLOSSARY = Path(__file__).with_name("glossary.md").read_text("utf-8")
WARNING = "**Warning:** "
LAYOUT = "<!-- layout 2 -->"  # raise it when any table or page changes, or `verify` calls stored ones edited


def report(results: Results, figures: list[Figure], figure_folder: str, index: str) -> str:
    """`index` is the address of the page that has the glossary."""
    sections = [(text(table.title), tables(results, table)) for table in results.tables]
    sections.insert(1, ("Claims", claims_table(results)))
    entries = words.bibtex(results)
    sections += [
        ("Figures", _paragraphs(*(_picture(figure, figure_folder) for figure in figures))),
        ("Departures", departures_list(results)),
        ("Trained models", markdown_table(training_sheet(results)) if results.training else ""),
        ("Provenance", provenance_list(results)),
        ("References", entries and f"```bibtex\n{entries}```"),
    ]
    return _paragraphs(
        f"# {text(words.run_title(results))}",
        introduction(results),
        *(f"## {title}\n\n{body}" for title, body in sections if body),
        f"The [glossary]({index}#glossary) defines the terms.",
        f"{LAYOUT}\n",
    )


def introduction(results: Results) -> str:
    return _paragraphs(
        text(joined(". ", results.title, results.citation)),
        *(WARNING + text(warning) for warning in words.warnings(results)),
        text(headline(results)),
    )


def tables(results: Results, table: Table) -> str:
    return _paragraphs(*map(markdown_table, sheets(results, table)))


def claims_table(results: Results) -> str:
    lines = claims.lines(results)
    rows = [[text(line.claim.statement), *_judgement(line), text(line.remarks)] for line in lines]
    return _paragraphs(_board(["Claim"], rows, ["Notes"]), claims.INTERVALS) if lines else ""


def caption(figure: Figure) -> str:
    return text(figure.caption)


def departures_list(results: Results) -> str:
    return "\n".join(f"- {text(departure)}" for departure in words.departures(results))


def provenance_list(results: Results) -> str:
    facts = "\n".join(
        f"- {text(name)}: {text(value)}" for name, value in words.provenance_facts(results).items()
    )
    return _paragraphs(markdown_code(words.command(results), "sh"), facts, text(words.credit(results)))


def scoreboard(runs: list[Results]) -> str:
    """For the folder of an export, in which each run has a folder with a README.md."""
    papers, parts = claims.scoreboard(runs), ["# Scoreboard"]
    if leading := claims.leading(papers):
        rows = [[_finding(line), *_judgement(line), claims.tally(papers, line)] for line in leading]
        parts += [_board(["Leading finding"], rows, ["Its measured claims"]), claims.INTERVALS]
        parts.append("These findings are also drawn, as [PNG](headlines.png) and [PDF](headlines.pdf).")
    for paper in papers:
        main = paper[0].results
        parts += [f"## {text(words.paper_name(main))}", f"The main run is {_link(main)}."]
        parts += [WARNING + text(warning) for warning in words.warnings(main)]
        rows = [[text(line.claim.statement), *_judgement(line), _note(line, main)] for line in paper]
        parts.append(_board(["Claim"], rows, ["Notes"]))
        others = [other for line in paper for other in line.others]
        if rows := [[text(line.claim.statement), *_judgement(line), _link(line.results)] for line in others]:
            folded = "<details><summary>The same claims in other runs</summary>"
            parts += [folded, _board(["Claim"], rows, ["Run"]), "</details>"]
    listed = "\n".join(f"- {_link(results)}" for results in claims.in_order(runs))
    return _paragraphs(*parts, "## Runs", listed, "## Glossary", GLOSSARY)


def _board(first: list[str], rows: list[list[str]], last: list[str]) -> str:
    headings = [*first, "Verdict", "Ours", "Published", *last]
    return laid_out(headings, rows, "pipe", len(headings))


def _judgement(line: Line) -> list[str]:
    tag = line.tag if line.claim.verdict == "unresolved" else f"**{line.tag}**"
    return [f"{tag} ({line.caveats})" if line.caveats else tag, text(line.measured), text(line.published)]


def _finding(line: Line) -> str:
    paper = f"[{text(words.paper_name(line.results))}]({words.link(line.results, 'README.md')})"
    return f"{paper}, on {text(words.data_name(line.results))}: {text(line.claim.statement)}"


def _note(line: Line, main: Results) -> str:
    elsewhere = f"From {_link(line.results)}." if line.results is not main else ""
    return joined(" ", text(line.scores and f"{line.scores}." or line.remedy), elsewhere)


def _link(results: Results) -> str:
    name = text(f"{words.run_title(results)} ({words.origin(results)})")
    return f"[{name}]({words.link(results, 'README.md')})"


def _picture(figure: Figure, folder: str) -> str:
    stem = folder + file_stem(figure.id)
    return f"![{text(figure.title)}]({stem}.png)\n\n{joined(' ', caption(figure), f'[PDF]({stem}.pdf)')}"


def _paragraphs(*parts: str) -> str:
    return joined("\n\n", *parts)
