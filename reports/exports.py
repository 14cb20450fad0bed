"""A table as Markdown, LaTeX and CSV."""

import csv
import io
import re
import string
from dataclasses import replace
from pathlib import Path

from reports.escape import csv_text, latex_text, markdown_text
from reports.files import file_stem
from reports.measures import capitalised
from reports.schema import Results, Table
from reports.sheets import GAP, Sheet, has_published, ours, published, table_rows, table_sheet
from reports.wording import data_name, number

# The line of LaTeX's article class holds 78 to 81 digits at \footnotesize, whatever its type size.
_LINE_DIGITS = 81
_TABLE_DIGITS = 77
_LABEL_SHARE = 0.25  # of that width, which each column of labels can count on
_WIDTHS = dict.fromkeys(string.ascii_uppercase + "%+mw", 1.5) | dict.fromkeys(
    " (),.-fijlrt", 0.7
)  # in digits


def table_exports(results: Results, table: Table) -> dict[str, str]:
    """The table's text under each file extension."""
    sheet = table_sheet(results, table)
    return {
        "md": markdown_table(sheet) + "\n",
        "tex": latex_table(sheet, Path(results.dir).name, table.id),
        "csv": csv_table(results, table),
    }


def markdown_table(sheet: Sheet) -> str:
    def line(cells: list[str]) -> str:
        return "| " + " | ".join(cells) + " |"

    lines = [
        line([markdown_text(str(heading)) for heading in sheet.headings]),
        line(["---"] * sheet.labels + ["---:"] * (len(sheet.headings) - sheet.labels)),
        *(
            line([*map(markdown_text, cells[: sheet.labels]), *cells[sheet.labels :]])
            for cells in sheet.lines
        ),
    ]
    return "\n\n".join(["\n".join(lines), *map(markdown_text, sheet.notes)])


def latex_table(sheet: Sheet, run: str, table_id: str) -> str:
    """A table that is too wide for an article is stacked in parts, each with the rows' labels."""
    narrower = [
        [*line[: sheet.labels], *(cell.replace(" to ", ", ") for cell in line[sheet.labels :])]
        for line in sheet.lines
    ]
    sheet, title = replace(sheet, lines=narrower), sheet.title.rstrip(".")
    if numbered := re.fullmatch(r"(Table \d+): (.+)", title):  # LaTeX gives it a number of its own
        title = f"{capitalised(numbered[2])} (after the paper's {numbered[1]})"
    notes = " ".join([*sheet.notes, f"From seqrepro's run {run}."])
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{latex_text(title)}.}}",
        rf"  \label{{tab:{file_stem(run)}:{file_stem(table_id)}}}",
        r"  \footnotesize\setlength{\tabcolsep}{0.5em}",
        r"  \def\stacked#1#2{\begin{tabular}[#1]{@{}r@{}}#2\end{tabular}}",
    ]
    for columns in sheet.parts_that_fit(_TABLE_DIGITS, _LABEL_SHARE * sheet.labels, _printed_width):
        lines += _tabular(sheet, columns)
    lines += [rf"  \smallskip\raggedright {latex_text(notes)}\par", r"\end{table}"]
    return "\n".join(lines) + "\n"


def _tabular(sheet: Sheet, columns: list[int]) -> list[str]:
    def row(cells: list[str]) -> str:
        return "    " + " & ".join(cells) + r" \\"

    def stacked(texts: list[str], anchor: str) -> str:
        lines = r"\\".join(latex_text(text) for text in texts)
        return rf"\stacked{{{anchor}}}{{{lines}}}" if len(texts) > 1 else lines

    kinds = _label_columns(sheet, columns[sheet.labels :])
    body = []
    for line in sheet.lines:
        cells = [stacked(sheet.stacked(line, column), "t") for column in columns]
        for column, kind in enumerate(kinds):
            if kind != "l":
                cells[column] = rf"\raggedright {cells[column]}"
        body.append(row(cells))
    return [
        r"  \par\smallskip",
        rf"  \begin{{tabular}}{{@{{}}{''.join(kinds)}{'r' * (len(columns) - sheet.labels)}@{{}}}}",
        r"    \toprule",
        row([stacked(sheet.headings[column].stacked(), "b") for column in columns]),
        r"    \midrule",
        *body,
        r"    \bottomrule",
        r"  \end{tabular}\par",
    ]


def _label_columns(sheet: Sheet, numbers: list[int]) -> list[str]:
    """Each label column's type. One that needs more than its share of the room beside `numbers` wraps."""
    room = _TABLE_DIGITS - sum(sheet.width(column, _printed_width) + GAP for column in numbers)
    widths = {column: sheet.width(column, _printed_width) + GAP for column in range(sheet.labels)}
    kinds = ["l"] * sheet.labels
    for done, column in enumerate(sorted(widths, key=lambda column: widths[column])):
        share = room / (sheet.labels - done)
        if widths[column] > share and numbers:
            kinds[column] = rf"p{{{(share - GAP) / _LINE_DIGITS:.2f}\linewidth}}"
        room -= min(widths[column], share)
    return kinds


def _printed_width(text: str) -> float:
    return sum(_WIDTHS.get(character, 1) for character in text)


def csv_table(results: Results, table: Table) -> str:
    """One line per row or grid cell, under the score keys, for a spreadsheet or a data frame."""
    rows = table_rows(results, table)
    values: list[tuple[str, int, list[float | None]]] = []
    for column in table.columns:
        key, digits = column.key, column.digits
        values.append((key, digits, [ours(row, column) for row in rows]))
        if has_published(rows, column):
            values.append((f"published_{key}", digits, [published(row, column) for row in rows]))
        if any(key in row.intervals for row in rows):
            lows, highs = zip(*(row.intervals.get(key, (None, None)) for row in rows), strict=True)
            values += [(f"{key}_low", digits, list(lows)), (f"{key}_high", digits, list(highs))]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    fields = ["id", "label", "system", "ensemble", "beam", "alpha", *(key for key, _, _ in values)]
    writer.writerow(map(csv_text, [*fields, "data", "scale", "published_on", "recipe", "seeds"]))
    for index, row in enumerate(rows):
        writer.writerow(
            [
                *map(csv_text, [row.id, row.label, row.system or ""]),
                *(row.ensemble, row.beam, row.alpha),
                *(number(scores[index], digits) for _, digits, scores in values),
                *map(csv_text, [data_name(results), results.scale, table.published_on]),
                *(results.recipe, row.seeds if row.scores else None),
            ]
        )
    return text.getvalue()
