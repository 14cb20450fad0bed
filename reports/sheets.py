"""A stored table laid out as cells of text, for any renderer to draw."""

import itertools
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

from reports.escape import safe_text
from reports.measures import better, capitalised, column_name
from reports.schema import Column, Results, Row, Table
from reports.wording import duration, number, origin

GAP = 2  # between columns, in characters
_HEADING_WIDTH = 12

TextWidth = Callable[[str], float]  # in characters


@dataclass(frozen=True)
class Heading:
    label: str
    side: str = ""  # "ours" or "published", over a column of scores

    def __str__(self) -> str:
        return f"{self.label}, {self.side}" if self.side else self.label

    def stacked(self) -> list[str]:
        label = safe_text(self.label)
        lines = textwrap.wrap(label, _HEADING_WIDTH, break_long_words=False, break_on_hyphens=False)
        return [*lines, self.side] if self.side else lines


@dataclass(frozen=True)
class Sheet:
    """The first `labels` columns are words, and the rest numbers."""

    title: str
    headings: list[Heading]
    lines: list[list[str]]
    notes: list[str]
    labels: int = 1

    def words(self) -> list[str]:
        labels = [cell for line in self.lines for cell in line[: self.labels]]
        return [self.title, *map(str, self.headings), *labels, *self.notes]

    def stacked(self, line: list[str], column: int) -> list[str]:
        """A cell's lines where room is short: an interval goes under its score."""
        text = safe_text(line[column])
        return [text] if column < self.labels else text.replace(" (", "\n(").split("\n")

    def width(self, column: int, text_width: TextWidth) -> float:
        cells = [text for line in self.lines for text in self.stacked(line, column)]
        return max((text_width(text) for text in [*self.headings[column].stacked(), *cells]), default=0)

    def parts_that_fit(self, width: int, labels_share: float, text_width: TextWidth) -> list[list[int]]:
        """Column indices for each stacked part of a wide table. No number is cut or parted from its pair.

        The labels are given up to `labels_share` of the width, and are expected to wrap beyond that.
        """

        def room_for(columns: list[int]) -> float:
            return sum(self.width(column, text_width) + GAP for column in columns)

        labels = list(range(self.labels))
        room = width - min(room_for(labels), width * labels_share)
        parts: list[list[int]] = [[]]
        numbers = range(self.labels, len(self.headings))
        for _, group in itertools.groupby(numbers, lambda column: self.headings[column].label):
            pair = list(group)
            if parts[-1] and room_for(parts[-1] + pair) > room:
                parts.append([])
            parts[-1] += pair
        return [labels + part for part in parts]


def table_rows(results: Results, table: Table) -> list[Row]:
    by_id = {row.id: row for row in results.rows}
    return [by_id[row] for row in table.rows]


def ours(row: Row, column: Column) -> float | None:
    score = (row.scores or {}).get(column.key)
    return score if score is not None and math.isfinite(score) else None


def published(row: Row, column: Column) -> float | None:
    return row.published_scores.get(column.key)


def has_published(rows: list[Row], column: Column) -> bool:
    return any(column.key in row.published_scores for row in rows)


def row_label(row: Row) -> str:
    return (
        f"{row.label}, mean of {row.seeds} seeds" if row.seeds > 1 and "seed" not in row.label else row.label
    )


def column_heading(column: Column) -> str:
    name = capitalised(column_name(column))
    return f"{name} ↓" if better(column.key) < 0 else name


def interval(row: Row, column: Column) -> str:
    ends = [number(end, column.digits) for end in row.intervals.get(column.key, ())]
    return " to ".join(ends) if all(ends) else ""


def cell(row: Row, column: Column, side: str) -> str:
    """A score, and after it in brackets its interval, where it has one."""
    if side == "published":
        return number(published(row, column), column.digits)
    score, within = number(ours(row, column), column.digits), interval(row, column)
    return f"{score} ({within})" if score and within else score


def value_columns(rows: list[Row], table: Table) -> list[tuple[Heading, Column]]:
    """Each of the table's columns, followed by the published values where any row has one."""
    return [
        (Heading(column_heading(column), side), column)
        for column in table.columns
        for side in ("ours", "published")
        if side == "ours" or has_published(rows, column)
    ]


def table_notes(results: Results, table: Table) -> list[str]:
    rows = table_rows(results, table)
    source = f"Ours: {origin(results)}."
    if table.published_on and any(has_published(rows, column) for column in table.columns):
        source += f" Published: {table.published_on}."
    if any(better(column.key) < 0 for column in table.columns):
        source += " ↓ Lower is better."
    if seeds := _shared_seeds(rows):
        source += f" Each score is a mean over {seeds} seeds."
    if bracketed := [row for row in rows if any(interval(row, column) for column in table.columns)]:
        over = "seeds and test items" if any(row.seeds > 1 for row in bracketed) else "test items"
        source += f" Brackets hold 95% intervals over {over}."
    if any(row.scores is None for row in rows):
        source += " A row without our scores was not run."
    labels_by_note: dict[str, list[str]] = {}
    for row in rows:
        if row.note:
            labels_by_note.setdefault(row.note, []).append(row.label)
    remarks = [f"{'; '.join(labels)}: {note}" for note, labels in labels_by_note.items()]
    return [note for note in [source, table.note, *remarks] if note]


def _shared_seeds(rows: list[Row]) -> int | None:
    """How many seeds each score is a mean over, if that is several and the same for all."""
    counts = {row.seeds for row in rows if row.scores}
    return max(counts) if len(counts) == 1 and max(counts) > 1 else None


def grid_axes(rows: list[Row]) -> tuple[list[int], dict[str, dict[int, int]]]:
    """The beam widths, and for each named line of the grid the index in `rows` of its cell at each width."""
    several_systems = len({row.system for row in rows}) > 1
    several_alphas = len({row.alpha or 0 for row in rows}) > 1
    lines: dict[str, dict[int, int]] = {}
    for index, row in sorted(
        enumerate(rows), key=lambda pair: (pair[1].system or "", pair[1].alpha or 0, pair[1].ensemble or 1)
    ):
        members = row.ensemble or 1
        name = f"{members} models" if members > 1 else "1 model"
        name = f"{row.system}, {name}" if several_systems else name
        name = f"{name}, α {row.alpha or 0:g}" if several_alphas else name
        if (row.beam or 1) in lines.get(name, {}):
            name = row.label  # it differs from its neighbour in something that is no axis
        lines.setdefault(name, {})[row.beam or 1] = index
    return sorted({row.beam or 1 for row in rows}), lines


def table_sheet(results: Results, table: Table) -> Sheet:
    rows = table_rows(results, table)
    columns = value_columns(rows, table)
    notes = table_notes(results, table)
    if table.kind == "list":
        labels = [row.label if _shared_seeds(rows) else row_label(row) for row in rows]
        lines = [
            [label, *(cell(row, column, heading.side) for heading, column in columns)]
            for label, row in zip(labels, rows, strict=True)
        ]
        return Sheet(table.title, [Heading("System"), *(heading for heading, _ in columns)], lines, notes)

    beams, grid = grid_axes(rows)
    lines = []
    for heading, column in columns:
        measure = str(heading)
        for name, cells in grid.items():
            texts = [cell(rows[cells[beam]], column, heading.side) if beam in cells else "" for beam in beams]
            if any(texts) or heading.side != "published":
                lines.append([measure, name, *texts])
                measure = ""
    headings = [Heading("Measure"), Heading("Ensemble"), *(Heading(f"Beam {beam}") for beam in beams)]
    return Sheet(table.title, headings, lines, notes, labels=2)


def training_sheet(results: Results) -> Sheet:
    names = ["Model", "Seed", "Parameters", "Steps", "Time", "Tokens/s", "Validation perplexity ↓", "Padding"]
    lines = [
        [
            model.name,
            str(model.seed),
            f"{model.parameters:,}",
            f"{model.steps:,}",
            duration(model.seconds),
            f"{model.tokens_per_second:,.0f}",
            number(model.valid_perplexity),
            f"{model.padding_waste:.1%}",
        ]
        for model in results.training
    ]
    return Sheet("Trained models", [Heading(name) for name in names], lines, ["↓ Lower is better."])
