"""A stored table as cells of text for any renderer to draw, and as Markdown, LaTeX and CSV."""

import csv
import io
import math
import re
import textwrap
from dataclasses import dataclass, field, replace
from string import Template
from typing import Any

from tabulate import tabulate

from reports import claims, words
from reports.schema import MEAN_SUFFIX, Column, Results, Row, Table, file_stem
from reports.words import (
    capitalised,
    column_name,
    csv_text,
    heading,
    joined,
    latex_text,
    markdown_text,
    number,
    span,
)

_MOST_BEAMS_ACROSS = 4  # that a phone can show
TIE = "†"
COST = Column(key="decoder_steps", label="")
_LATEX_TABLE = Template(r"""% From seqrepro's run $run. Needs \usepackage{booktabs,graphicx}.
\begin{table}
\centering\footnotesize
\caption{$caption.}
\label{tab:$run:$table}
\smallskip
\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%
$tabular}\par
\smallskip\raggedright $notes\par
\end{table}
""")


@dataclass
class Cell:
    text: str
    detail: str = ""  # smaller, or in brackets: a score's interval, or under a heading whose scores these are
    style: str = ""  # "published", "chosen" or "tie"
    shade: float = 0  # in a grid, from 0 for the worst score to 1 for the best


@dataclass
class Sheet:
    """The first column is words, and the rest are numbers."""

    title: str
    headings: list[Cell]
    lines: list[list[Cell]]
    notes: list[str] = field(default_factory=list)
    kind: str = "list"


def table_rows(results: Results, table: Table) -> list[Row]:
    by_id = {row.id: row for row in results.rows}
    return [by_id[row] for row in table.rows]


def ours(row: Row, column: Column) -> float | None:
    score = (row.scores or {}).get(column.key)
    return score if score is not None and math.isfinite(score) else None


def score_cell(row: Row, column: Column) -> Cell:
    score = number(ours(row, column), column.digits)
    if score and row.seeds > 1 and any(column.key not in scores for scores in row.seed_scores):
        return Cell(f"{score} (first seed)")
    return Cell(score, score and span(row.intervals.get(column.key), column.digits))


def bracketed(cell: Cell) -> str:
    return f"{cell.text} ({cell.detail})" if cell.detail else cell.text


def chosen_row(results: Results, table: Table) -> Row | None:
    return next((row for row in table_rows(results, table) if _standing(results, row) == "chosen"), None)


def _standing(results: Results, row: Row) -> str:
    if results.choice is None:
        return ""
    return "chosen" if row.id == results.choice.row else "tie" if row.id in results.choice.ties else ""


def headline(results: Results) -> str:
    """A report's one sentence: its first measured claim, or else its grid's choice and what that buys."""
    if line := next((line for line in claims.lines(results) if line.ours), None):
        verbs = {"holds": "holds", "contradicted": "is contradicted"}
        verdict = verbs.get(line.claim.verdict, f"is undecided ({line.tag})")
        return f"“{line.claim.statement.rstrip('.')}” {verdict}: ours {line.summary}."
    for table in results.tables:
        if chosen := chosen_row(results, table):
            rows, quality = table_rows(results, table), table.columns[0]
            cheapest = min(rows, key=lambda row: (row.ensemble or 1) * (row.beam or 1))
            score = f"{bracketed(score_cell(chosen, quality))} {column_name(quality)} on the test set"
            if cheapest.against_choice and cell_name(cheapest, rows) != cell_name(chosen, rows):
                low, high = cheapest.against_choice
                gain = bracketed(_against(chosen, cheapest, quality, (-high, -low)))
                score += f", and {gain} against {cell_name(cheapest, rows)}"
            return f"Validation data chooses {cell_name(chosen, rows)}: {score}."
    return ""


def sheets(results: Results, table: Table) -> list[Sheet]:
    """A list is one sheet. A grid is its scores, and then a line for each cell with its other measures."""
    rows = table_rows(results, table)
    if table.kind == "grid" and table.columns:
        return [_grid(results, table, rows), _grid_details(results, table, distinct_cells(results, rows))]
    by_id, means = {row.id: row for row in rows}, {row.id + MEAN_SUFFIX for row in rows}
    rows = [_averaged(row, by_id.get(row.id + MEAN_SUFFIX)) for row in rows if row.id not in means]
    columns = [(Cell("System"), list(map(_label, rows))), *_score_columns(rows, table.columns)]
    return [_sheet(table.title, columns, _notes(results, table, rows, table.columns))]


def _averaged(first: Row, mean: Row | None) -> Row:
    """A mean over seeds stands in for its first seed, whose row has the label and the published values."""
    if mean is None:
        return first
    scores = (first.scores or {}) | (mean.scores or {})
    return first.model_copy(update={"scores": scores, "intervals": mean.intervals, "seeds": mean.seeds})


def _label(row: Row) -> Cell:
    count, unit = max((row.seeds, "seeds"), (row.subsets or 1, "subsets"))
    return Cell(row.label, "not run" if row.scores is None else f"mean of {count} {unit}" * (count > 1))


def _sheet(title: str, columns: list[tuple[Cell, list[Cell]]], notes: list[str]) -> Sheet:
    columns = [(name, cells) for name, cells in columns if any(cell.text for cell in cells)]
    lines = [list(line) for line in zip(*(cells for _, cells in columns), strict=True)]
    return Sheet(title, [name for name, _ in columns], lines, [note for note in notes if note])


def _score_columns(rows: list[Row], columns: list[Column]) -> list[tuple[Cell, list[Cell]]]:
    """Each column, followed by the published values where any row has one."""
    found, whose = [], "ours" if _has_published(rows, columns) else ""
    for column in columns:
        found.append((Cell(heading(column), whose), [score_cell(row, column) for row in rows]))
        if _has_published(rows, [column]):
            values = [number(row.published_scores.get(column.key), column.digits) for row in rows]
            cells = [Cell(value, style="published") for value in values]
            found.append((Cell(heading(column), "published", "published"), cells))
    return found


def _has_published(rows: list[Row], columns: list[Column]) -> bool:
    return any(column.key in row.published_scores for row in rows for column in columns)


def _notes(results: Results, table: Table, rows: list[Row], columns: list[Column]) -> list[str]:
    facts = [f"Ours: {words.origin(results)}."]
    if table.published_on and _has_published(rows, columns):
        facts.append(f"Published: {table.published_on}.")
    if any(column.key in row.intervals for row in rows for column in columns):
        facts.append("Brackets hold 95% intervals.")
    if lower := [column_name(column) for column in columns if words.direction(column.key)]:
        facts.append(f"Lower is better in {' and '.join(lower)}.")
    remarks = [
        f"{'; '.join(row.label for row in rows if row.note == note)}: {note}"
        for note in dict.fromkeys(row.note for row in rows if row.note)
    ]
    return [" ".join(facts), table.note, *remarks]


def cell_name(row: Row, rows: list[Row], across: str = "") -> str:
    """What tells a cell from the grid's other `rows`, less the axis that its line runs `across`."""
    size, beam = row.ensemble or 1, row.beam or 1
    has_alpha = len({other.alpha or 0 for other in rows}) > 1 and (beam > 1 or across == "beam")
    return joined(
        ", ",
        row.system if len({other.system for other in rows}) > 1 else "",
        f"{size} model{'s' * (size > 1)}" * (across != "ensemble"),
        f"beam {beam}" * (across != "beam"),
        f"α {row.alpha or 0:g}" * has_alpha,
        "log-probabilities" * (row.combine == "log-probability"),
    )


def distinct_cells(results: Results, rows: list[Row]) -> list[Row]:
    """Greedy search has no length penalty, so its cells under each alpha have one name, and are one."""
    by_name: dict[str, Row] = {}
    for row in rows:
        if _standing(results, row) == "chosen" or cell_name(row, rows) not in by_name:
            by_name[cell_name(row, rows)] = row
    return list(by_name.values())


def grid_lines(rows: list[Row], across: str) -> dict[str, dict[int, Row]]:
    """The cells by "beam" or by "ensemble", on lines that are named for all else in which they differ."""
    lines: dict[str, dict[int, Row]] = {}
    for row in sorted(rows, key=lambda row: (row.alpha or 0, row.ensemble or 1, row.beam or 1)):
        lines.setdefault(cell_name(row, rows, across), {})[getattr(row, across) or 1] = row
    return lines


def _grid(results: Results, table: Table, rows: list[Row]) -> Sheet:
    quality = table.columns[0]
    scores = [score for row in rows if (score := ours(row, quality)) is not None]
    worst, best = min(scores, default=0), max(scores, default=0)

    def cell(row: Row | None) -> Cell:
        if row is None or (score := ours(row, quality)) is None:
            return Cell("")
        shade = round((score - worst) / (best - worst or 1), 3)
        return replace(score_cell(row, quality), style=_standing(results, row), shade=shade)

    beams, lines = sorted({row.beam or 1 for row in rows}), grid_lines(rows, "beam")
    matrix = [[Cell(heading(quality)), *(Cell(f"Beam {beam}") for beam in beams)]]
    matrix += [[Cell(name), *(cell(line.get(beam)) for beam in beams)] for name, line in lines.items()]
    if len(beams) > max(_MOST_BEAMS_ACROSS, len(lines)):
        matrix = [list(line) for line in zip(*matrix, strict=True)]
    facts = [results.no_choice and f"No cell is chosen. {results.no_choice}"]
    if row := chosen_row(results, table):
        name = cell_name(row, rows)
        facts = [f"The choice is {name}: the cheapest cell that validation data cannot tell from the best."]
        facts.append(results.choice and results.choice.ties and f"{TIE} marks the costlier ones." or "")
    if any(row.seeds > 1 or (row.subsets or 1) > 1 for row in rows):
        facts.append("A score is the mean over the trained models, or over subsets of them.")
    notes = [note for note in [joined(" ", *facts), *_notes(results, table, rows, [quality])] if note]
    return Sheet(table.title, matrix[0], matrix[1:], notes, "grid")


def _grid_details(results: Results, table: Table, rows: list[Row]) -> Sheet:
    quality, *others = table.columns
    labels = [Cell(cell_name(row, rows), style=_standing(results, row)) for row in rows]
    columns, notes = [(Cell("Cell"), labels)], []
    if chosen := chosen_row(results, table):
        gaps = [_against(row, chosen, quality, row.against_choice) for row in rows]
        columns.append((Cell(f"{heading(quality)} against the choice"), gaps))
        notes.append("Against the choice, brackets hold paired 95% intervals on the test set.")
    if any((row.subsets or 1) > 1 for row in rows):
        subsets = [Cell(str(row.subsets or 1), span(row.subset_range, quality.digits)) for row in rows]
        columns.append((Cell("Subsets"), subsets))
        notes.append("Beside the count of subsets are their lowest and highest scores.")
    columns += _score_columns(rows, table.columns if _has_published(rows, [quality]) else others)
    return _sheet("Each cell's measures", columns, [" ".join(notes)])


def _against(row: Row, other: Row, column: Column, interval: tuple[float, float] | None) -> Cell:
    score, of_other = ours(row, column), ours(other, column)
    if row is other or score is None or of_other is None:
        return Cell("")
    return Cell(number(score - of_other, column.digits, "+"), span(interval, column.digits, "+"))


def training_sheet(results: Results) -> Sheet:
    names = ["Model", "Seed", "Parameters", "Pairs", "Steps", "Time", "Tokens/s", "Perplexity", "Padding"]
    lines = []
    for model in results.training:
        sizes = [f"{size:,}" if size else "" for size in (model.parameters, model.pairs, model.steps)]
        speed = [words.duration(model.seconds), f"{model.tokens_per_second:,.0f}"]
        last = [number(model.valid_perplexity), f"{model.padding_waste:.1%}"]
        lines.append([Cell(text) for text in (model.name, str(model.seed), *sizes, *speed, *last)])
    return Sheet("Trained models", list(map(Cell, names)), lines, ["Perplexity is on validation data."])


def stacked(cell: Cell) -> list[str]:
    """A heading's lines where room is short."""
    lines = textwrap.wrap(words.safe_text(cell.text), 12, break_long_words=False, break_on_hyphens=False)
    return [*lines, cell.detail] if cell.detail else lines


def exports(results: Results, table: Table) -> dict[str, str]:
    """The table's text under each file extension."""
    parts = sheets(results, table)
    return {
        "md": "\n\n".join(map(markdown_table, parts)) + "\n",
        "tex": _latex(parts[0], words.folder_name(results), table.id),
        "csv": _csv(results, table),
    }


def markdown_table(sheet: Sheet) -> str:
    def text(cell: Cell) -> str:
        shown = markdown_text(cell.text)
        shown = {"chosen": f"**{shown}**", "tie": shown + TIE}.get(cell.style, shown)
        return bracketed(replace(cell, text=shown))

    headings = [markdown_text(joined(", ", cell.text, cell.detail)) for cell in sheet.headings]
    table = laid_out(headings, [[text(cell) for cell in line] for line in sheet.lines], "pipe")
    return "\n\n".join([table, *map(markdown_text, sheet.notes)])


def laid_out(headings: list[str], lines: list[list[str]], style: str, words_across: int = 1) -> str:
    """Of text that is escaped already. The first `words_across` columns are set left."""
    sides = ["left" if index < words_across else "right" for index in range(len(headings))]
    return tabulate(lines, headings, style, disable_numparse=True, colalign=sides if lines else None)


def _latex(sheet: Sheet, run: str, table_id: str) -> str:
    def stack(lines: list[str], anchor: str, side: str = "r") -> str:
        joint = r"\\".join(lines)
        nested = rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{joint}\end{{tabular}}"
        return nested if len(lines) > 1 else joint

    def score(cell: Cell) -> str:
        marked = {"chosen": rf"\textbf{{{cell.text}}}", "tie": rf"\dag{{}}{cell.text}"}
        parts = [marked.get(cell.style, cell.text), *small(cell)]
        return " ".join(parts) if sheet.kind == "grid" else stack(parts, "t")

    def small(cell: Cell) -> list[str]:
        return [rf"{{\scriptsize({cell.detail})}}"] if cell.detail else []

    def label(cell: Cell) -> str:
        return stack([*map(latex_text, textwrap.wrap(cell.text, 32)), *small(cell)], "t", "l")

    headings = [stack([latex_text(line) for line in stacked(cell)], "b") for cell in sheet.headings]
    lines = [[label(line[0]), *map(score, line[1:])] for line in sheet.lines]
    tabular = laid_out(headings, lines, "latex_raw")
    for rule in ("toprule", "midrule", "bottomrule"):
        tabular = tabular.replace(r"\hline", f"\\{rule}", 1)
    title = sheet.title.rstrip(".")
    if numbered := re.fullmatch(r"(Table \d+): (.+)", title):  # LaTeX gives it a number of its own
        title = f"{capitalised(numbered[2])} (after the paper's {numbered[1]})"
    return _LATEX_TABLE.substitute(
        caption=latex_text(title),
        run=file_stem(run),
        table=file_stem(table_id),
        tabular=re.sub(" +", " ", tabular),
        notes=latex_text(" ".join(sheet.notes)),
    )


def _csv(results: Results, table: Table) -> str:
    """One line per row or grid cell, under the score keys, for a spreadsheet or a data frame."""
    rows, digits = table_rows(results, table), {column.key: column.digits for column in table.columns}
    if table.kind == "grid":
        digits |= {key: 4 for row in rows for key in row.scores or {} if key not in digits}
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for row in rows:
        fields: dict[str, Any] = {key: csv_text(getattr(row, key) or "") for key in ("id", "label", "system")}
        fields |= {"ensemble": row.ensemble, "beam": row.beam, "alpha": row.alpha}
        for key, places in digits.items():
            fields[key] = number((row.scores or {}).get(key), places)
            if any(key in other.published_scores for other in rows):
                fields[f"published_{key}"] = number(row.published_scores.get(key), places)
            if any(key in other.intervals for other in rows):
                fields |= _ends(key, row.intervals.get(key), places)
        fields |= {"data": csv_text(words.data_name(results)), "scale": csv_text(results.scale)}
        fields |= {"published_on": csv_text(table.published_on), "recipe": results.recipe}
        fields["seeds"] = row.seeds if row.scores else None
        if table.kind == "grid":
            fields |= {"combine": row.combine, "subsets": row.subsets, "choice": _standing(results, row)}
            fields |= _ends("subset", row.subset_range) | _ends("against_choice", row.against_choice)
        if row is rows[0]:
            writer.writerow(map(csv_text, fields))
        writer.writerow(fields.values())
    return text.getvalue()


def _ends(name: str, pair: tuple[float, float] | None, digits: int = 2) -> dict[str, str]:
    low, high = pair or (None, None)
    return {f"{name}_low": number(low, digits), f"{name}_high": number(high, digits)}
