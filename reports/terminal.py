"""Results in a terminal or a pipe."""

import io
import itertools
import shutil
import sys
import textwrap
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
from reports.sheets import Heading, Sheet

__all__ = ["print_results", "safe_text"]

_VERDICT_STYLES = {"holds": "green", "unresolved": "yellow", "contradicted": "red"}
_GAP = 2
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
        console.print()
        _print_notes(console, [*claims.explained(results), " ".join(parts.claim_terms)])
    if results.departures:
        console.print(Text("\nDepartures from the paper", "bold"))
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
    for index, part in enumerate(_parts_that_fit(sheet, console.width)):
        if index:
            console.print()
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, _GAP - 1), header_style="")
        for column in part:
            heading = sheet.headings[column]
            if column < sheet.labels:
                table.add_column(_text(heading.label), overflow="fold")
            else:
                title = Text("\n".join(_heading_lines(heading)))
                table.add_column(title, justify="right", no_wrap=True, min_width=_width(sheet, column))
        for line in sheet.lines:
            table.add_row(*(Text("\n".join(_cell_lines(sheet, line, column))) for column in part))
        console.print(table)


def _print_notes(console: Console, notes: list[str], indent: int = 1) -> None:
    for note in filter(None, notes):
        console.print(Padding(_text(note, "dim"), (0, 0, 0, indent)))


def _cell_lines(sheet: Sheet, line: list[str], column: int) -> list[str]:
    """An interval goes under its score."""
    text = safe_text(line[column])
    return [text] if column < sheet.labels else text.replace(" (", "\n(").split("\n")


def _heading_lines(heading: Heading) -> list[str]:
    label = safe_text(heading.label)
    words = textwrap.wrap(label, 12, break_long_words=False, break_on_hyphens=False)
    return [*words, heading.side] if heading.side else words


def _width(sheet: Sheet, column: int) -> int:
    texts = [
        *_heading_lines(sheet.headings[column]),
        *(text for line in sheet.lines for text in _cell_lines(sheet, line, column)),
    ]
    return max(map(cell_len, texts), default=0)


def _parts_that_fit(sheet: Sheet, width: int) -> list[list[int]]:
    """Column indices for each stacked part of a wide table. No number is cut or parted from its pair."""
    labels = list(range(sheet.labels))
    room = width - min(sum(_width(sheet, column) + _GAP for column in labels), width * 9 // 20)
    parts: list[list[int]] = [[]]
    numbers = range(sheet.labels, len(sheet.headings))
    for _, group in itertools.groupby(numbers, lambda column: sheet.headings[column].label):
        pair = list(group)
        if parts[-1] and sum(_width(sheet, column) + _GAP for column in parts[-1] + pair) > room:
            parts.append([])
        parts[-1] += pair
    return [labels + part for part in parts]
