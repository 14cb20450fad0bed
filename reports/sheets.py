"""A stored table laid out as cells of text, for any renderer to draw."""

import math
from dataclasses import dataclass

from reports.schema import Column, Results, Row, Table
from reports.wording import data_name, duration, number


@dataclass(frozen=True)
class Heading:
    label: str
    side: str = ""  # "ours" or "published", where the two stand together

    def __str__(self) -> str:
        return f"{self.label}, {self.side}" if self.side else self.label


@dataclass(frozen=True)
class Sheet:
    """The first `labels` columns are words, and the rest numbers."""

    title: str
    headings: list[Heading]
    lines: list[list[str]]
    notes: list[str]
    labels: int = 1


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


def value_columns(rows: list[Row], table: Table) -> list[tuple[Heading, Column, list[float | None]]]:
    """Each of the table's columns, followed by the published values where any row has one."""
    columns = []
    for column in table.columns:
        paired = has_published(rows, column)
        heading = Heading(column.label, "ours" if paired else "")
        columns.append((heading, column, [ours(row, column) for row in rows]))
        if paired:
            heading = Heading(column.label, "published")
            columns.append((heading, column, [published(row, column) for row in rows]))
    return columns


def table_notes(results: Results, table: Table) -> list[str]:
    rows = table_rows(results, table)
    source = f"Ours: {data_name(results)}, {results.scale} scale."
    if table.published_on and any(has_published(rows, column) for column in table.columns):
        source += f" Published: {table.published_on}."
    if any(row.scores is None for row in rows):
        source += " A row without our scores was not run."
    labels_by_note: dict[str, list[str]] = {}
    for row in rows:
        if row.note:
            labels_by_note.setdefault(row.note, []).append(row.label)
    remarks = [f"{'; '.join(labels)}: {note}" for note, labels in labels_by_note.items()]
    return [note for note in [source, table.note, *remarks] if note]


def grid_axes(rows: list[Row]) -> tuple[list[int], dict[str, dict[int, int]]]:
    """The beam widths, and for each named line of the grid the index in `rows` of its cell at each width."""
    several_systems = len({row.system for row in rows}) > 1
    several_alphas = len({row.alpha or 0 for row in rows}) > 1
    lines: dict[str, dict[int, int]] = {}
    for index, row in sorted(
        enumerate(rows), key=lambda pair: (pair[1].system or "", pair[1].alpha or 0, pair[1].ensemble or 1)
    ):
        members = row.ensemble or 1
        name = f"{members} model{'s' * (members > 1)}"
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
        lines = [
            [row.label, *(number(values[index], column.digits) for _, column, values in columns)]
            for index, row in enumerate(rows)
        ]
        return Sheet(table.title, [Heading("System"), *(heading for heading, _, _ in columns)], lines, notes)

    beams, grid = grid_axes(rows)
    lines = []
    for heading, column, values in columns:
        measure = str(heading)
        for name, cells in grid.items():
            texts = [number(values[cells[beam]], column.digits) if beam in cells else "" for beam in beams]
            if any(texts) or heading.side != "published":
                lines.append([measure, name, *texts])
                measure = ""
    headings = [Heading("Measure"), Heading("Ensemble"), *(Heading(f"Beam {beam}") for beam in beams)]
    return Sheet(table.title, headings, lines, notes, labels=2)


def training_sheet(results: Results) -> Sheet:
    names = ["Model", "Seed", "Parameters", "Steps", "Time", "Tokens/s", "Valid. perplexity", "Padding"]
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
    return Sheet("Trained models", [Heading(name) for name in names], lines, [])
