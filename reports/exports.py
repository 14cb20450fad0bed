"""A table as Markdown, LaTeX and CSV."""

import csv
import io

from reports.escape import csv_text, latex_text, markdown_text
from reports.schema import Results, Table
from reports.sheets import Sheet, has_published, ours, published, table_rows, table_sheet
from reports.wording import data_name, number


def table_exports(results: Results, table: Table) -> dict[str, str]:
    """The table's text under each file extension."""
    sheet = table_sheet(results, table)
    return {"md": markdown_table(sheet) + "\n", "tex": latex_table(sheet), "csv": csv_table(results, table)}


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


def latex_table(sheet: Sheet) -> str:
    def line(cells: list[str]) -> str:
        return "    " + " & ".join(map(latex_text, cells)) + r" \\"

    sides = [heading.side for heading in sheet.headings]
    caption = " ".join([sheet.title.rstrip(".") + ".", *sheet.notes])
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{latex_text(caption)}}}",
        rf"  \begin{{tabular}}{{{'l' * sheet.labels}{'r' * (len(sides) - sheet.labels)}}}",
        r"    \toprule",
        line([heading.label for heading in sheet.headings]),
        *([line(sides)] if any(sides) else []),
        r"    \midrule",
        *map(line, sheet.lines),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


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
