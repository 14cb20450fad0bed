"""Results in a terminal or a pipe."""

import io
import shutil
import sys
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from reports import claims, wording
from reports.escape import safe_text
from reports.outline import outline
from reports.peers import differences_sentence
from reports.schema import Results
from reports.sheets import GAP, Sheet

_VERDICT_STYLES = {"holds": "green", "unresolved": "yellow", "contradicted": "red"}
_LABELS_SHARE = 0.45
_PIPE_WIDTH = 80
_WIDEST = 120


def print_results(results: Results, stream: TextIO | None = None) -> None:
    """Write the finding, tables, claims and departures to `stream` (standard output by default)."""
    stream = stream or sys.stdout
    interactive = stream.isatty()
    width = max(40, min(shutil.get_terminal_size().columns, _WIDEST)) if interactive else _PIPE_WIDTH
    page = io.StringIO()
    console = Console(file=page, width=width, height=25, force_terminal=interactive, force_jupyter=False)

    console.print(_text(results.title, "bold"))
    console.print(_text(results.citation, "dim"))
    parts = outline(results)
    console.print(_text(f"{wording.setting(results)} {differences_sentence(parts.differences)}"))
    for warning in parts.warnings:
        console.print(_text(f"Warning: {warning}", "bold yellow"))
    console.print()
    for index, paragraph in enumerate(parts.finding):
        console.print(_text(paragraph, "" if index else "bold"))
    _print_notes(console, [" ".join(parts.finding_terms)])
    for sheet, terms in zip(parts.sheets, parts.sheet_terms, strict=True):
        _print_sheet(console, sheet)
        _print_notes(console, [*sheet.notes, " ".join(terms)])
    if results.claims:
        console.print(Text("\nClaims, at this scale", "bold"))
        for claim in results.claims:
            verdict = _text(f"[{claims.verdict(results, claim)}] ", _VERDICT_STYLES[claim.verdict])
            console.print(Padding(Text.assemble(verdict, _text(claim.statement)), (0, 0, 0, 1)))
            _print_notes(console, [claims.evidence(results, claim)], indent=4)
            if command := claims.settling_command(claim):
                console.print(_text(f"    {command}"), soft_wrap=True)  # unbroken, so that it can be pasted
        console.print()
        _print_notes(console, [*claims.explained(results), " ".join(parts.claim_terms)])
    if results.departures:
        console.print(Text(f"\n{wording.departures_title(results)}", "bold"))
        departures = Table.grid(padding=(0, 1))
        departures.add_column(no_wrap=True)
        departures.add_column(overflow="fold")
        for departure in results.departures:
            departures.add_row(" -", _text(departure))
        console.print(departures)

    text = "".join(line.rstrip() + "\n" for line in page.getvalue().splitlines())
    encoding = getattr(stream, "encoding", None) or "utf-8"
    if not encoding.lower().startswith("utf"):
        text = text.replace("─", "-").replace("α", "a").replace("×", "x").replace("↓", "v")
        text = text.replace("“", '"').replace("”", '"').replace("±", "+-")
    stream.write(text.encode(encoding, "replace").decode(encoding))


def _text(text: str, style: str = "") -> Text:
    return Text(safe_text(text), style)  # a Text is never read as markup


def _print_sheet(console: Console, sheet: Sheet) -> None:
    console.print()
    console.print(_text(sheet.title, "bold"))
    for index, part in enumerate(sheet.parts_that_fit(console.width, _LABELS_SHARE, cell_len)):
        if index:
            console.print()
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, GAP - 1), header_style="")
        for column in part:
            heading = sheet.headings[column]
            if column < sheet.labels:
                table.add_column(_text(heading.label), overflow="fold")
            else:
                title, width = Text("\n".join(heading.stacked())), int(sheet.width(column, cell_len))
                table.add_column(title, justify="right", no_wrap=True, min_width=width)
        for line in sheet.lines:
            table.add_row(*(Text("\n".join(sheet.stacked(line, column))) for column in part))
        console.print(table)


def _print_notes(console: Console, notes: list[str], indent: int = 1) -> None:
    for note in notes:
        if note:
            console.print(Padding(_text(note, "dim"), (0, 0, 0, indent)))
