"""A stored table as cells of text for any renderer to draw, and as Markdown, LaTeX and CSV."""

import csv
import io
import math
import re
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import Any

from tabulate import tabulate

from reports import claims, words
from reports.schema import MEAN_SUFFIX, Column, Results, Row, Table, file_stem
from reports.words import capitalised, column_name, csv_text, joined, latex_text, markdown_text, number, span

_MOST_BEAMS_ACROSS = 4  # that a phone can show
TIE = "†"
_STANDINGS = {"chosen": "the choice", "tie": "ties"}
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
        return Cell(score, "first seed")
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
    """A report's one sentence: its first measured claim, or else its grid's choice."""
    if line := next((line for line in claims.lines(results) if line.ours), None):
        verbs = {"holds": "holds", "contradicted": "is contradicted"}
        verdict = verbs.get(line.claim.verdict, f"is undecided ({line.tag})")
        published = line.published and f"published {line.published}"
        found = joined(", ", f"ours {line.measured}", published)
        return f"“{line.claim.statement.rstrip('.')}” {verdict}: {found}."
    for table in results.tables:
        if row := chosen_row(results, table):
            score = f"{bracketed(score_cell(row, table.columns[0]))} {column_name(table.columns[0])}"
            return f"Validation data chooses {row.label}, which scores {score} on the test set."
    return ""


def sheets(results: Results, table: Table) -> list[Sheet]:
    """A list is one sheet. A grid is its scores, and then a line for each cell with its other measures."""
    rows = table_rows(results, table)
    if table.kind == "grid" and table.columns:
        return [_grid(results, table, rows), _grid_details(results, table, rows)]
    by_id, means = {row.id: row for row in rows}, {row.id + MEAN_SUFFIX for row in rows}
    rows = [_averaged(row, by_id.get(row.id + MEAN_SUFFIX)) for row in rows if row.id not in means]
    columns = [(Cell("System"), [Cell(row.label) for row in rows]), *_score_columns(rows, table.columns)]
    if any(row.seeds > 1 for row in rows):
        seeds = [str(row.seeds) if row.models or row.seeds > 1 else "" for row in rows]
        columns.append((Cell("Seeds"), list(map(Cell, seeds))))
    return [_sheet(table.title, columns, _notes(results, table, rows, table.columns))]


def _averaged(first: Row, mean: Row | None) -> Row:
    """A mean over seeds stands in for its first seed, whose row has the label and the published values."""
    if mean is None:
        return first
    scores = (first.scores or {}) | (mean.scores or {})
    return first.model_copy(update={"scores": scores, "intervals": mean.intervals, "seeds": mean.seeds})


def _sheet(title: str, columns: list[tuple[Cell, list[Cell]]], notes: list[str]) -> Sheet:
    lines = [list(line) for line in zip(*(cells for _, cells in columns), strict=True)]
    return Sheet(title, [heading for heading, _ in columns], lines, [note for note in notes if note])


def _score_columns(rows: list[Row], columns: list[Column]) -> list[tuple[Cell, list[Cell]]]:
    """Each column, followed by the published values where any row has one."""
    found, whose = [], "ours" if _has_published(rows, columns) else ""
    for column in columns:
        name = capitalised(column_name(column))
        found.append((Cell(name, whose), [score_cell(row, column) for row in rows]))
        if _has_published(rows, [column]):
            values = [number(row.published_scores.get(column.key), column.digits) for row in rows]
            found.append((Cell(name, "published", "published"), [Cell(v, style="published") for v in values]))
    return found


def _has_published(rows: list[Row], columns: list[Column]) -> bool:
    return any(column.key in row.published_scores for row in rows for column in columns)


def _notes(results: Results, table: Table, rows: list[Row], columns: list[Column]) -> list[str]:
    facts = [f"Ours: {words.origin(results)}."]
    if table.published_on and _has_published(rows, columns):
        facts.append(f"Published: {table.published_on}.")
    if any(row.seeds > 1 for row in rows):
        facts.append("A score is the mean over its seeds.")
    if any((row.subsets or 1) > 1 for row in rows):
        facts.append("A score is the mean over subsets of the trained models.")
    if any(column.key in row.intervals for row in rows for column in columns):
        facts.append("Brackets hold 95% intervals.")
    if lower := [column_name(column) for column in columns if words.better(column.key) < 0]:
        facts.append(f"Lower is better in {' and '.join(lower)}.")
    if any(row.scores is None for row in rows):
        facts.append("A row without our scores was not run.")
    labels_by_note: dict[str, list[str]] = {}
    for row in (row for row in rows if row.note):
        labels_by_note.setdefault(row.note, []).append(row.label)
    remarks = [f"{'; '.join(labels)}: {note}" for note, labels in labels_by_note.items()]
    return [" ".join(facts), table.note, *remarks]


def grid_lines(rows: list[Row], across: str) -> dict[str, dict[int, Row]]:
    """The cells by "beam" or by "ensemble", on lines that are named for all else in which they differ."""
    alphas, systems = {row.alpha or 0 for row in rows}, {row.system for row in rows}
    lines: dict[str, dict[int, Row]] = {}
    for row in sorted(rows, key=lambda row: (row.alpha or 0, row.ensemble or 1, row.beam or 1)):
        size, place = row.ensemble or 1, getattr(row, across) or 1
        models = f"{size} models" if size > 1 else "1 model"
        name = joined(
            ", ",
            row.system if len(systems) > 1 else "",
            f"Beam {row.beam or 1}" if across == "ensemble" else models,
            f"α {row.alpha or 0:g}" if len(alphas) > 1 else "",
            "log-probabilities" if row.combine == "log-probability" else "",
        )
        lines.setdefault(row.label if place in lines.get(name, {}) else name, {})[place] = row
    return lines


def _grid(results: Results, table: Table, rows: list[Row]) -> Sheet:
    quality = table.columns[0]
    scores = [score for row in rows if (score := ours(row, quality)) is not None]
    worst, best = (min(scores, default=0), max(scores, default=0))[:: words.better(quality.key)]

    def cell(row: Row | None) -> Cell:
        if row is None or (score := ours(row, quality)) is None:
            return Cell("")
        shade = round((score - worst) / (best - worst or 1), 3)
        return replace(score_cell(row, quality), style=_standing(results, row), shade=shade)

    beams, lines = sorted({row.beam or 1 for row in rows}), grid_lines(rows, "beam")
    matrix = [[Cell(capitalised(column_name(quality))), *(Cell(f"Beam {beam}") for beam in beams)]]
    matrix += [[Cell(name), *(cell(line.get(beam)) for beam in beams)] for name, line in lines.items()]
    if len(beams) > max(_MOST_BEAMS_ACROSS, len(lines)):
        matrix = [list(line) for line in zip(*matrix, strict=True)]
    choice = results.no_choice and f"No cell is chosen. {results.no_choice}"
    if row := chosen_row(results, table):
        choice = f"The choice is {row.label}: the cheapest cell that validation cannot tell from the best."
        if results.choice and results.choice.ties:
            choice += f" {TIE} marks the cells that tie with it."
    notes = [note for note in [choice, *_notes(results, table, rows, [quality])] if note]
    return Sheet(table.title, matrix[0], matrix[1:], notes, "grid")


def _grid_details(results: Results, table: Table, rows: list[Row]) -> Sheet:
    quality, *others = table.columns
    labels = [Cell(row.label, _STANDINGS.get(_standing(results, row), "")) for row in rows]
    columns, notes = [(Cell("Cell"), labels)], []
    if chosen := chosen_row(results, table):
        gaps = [_against(row, chosen, quality) for row in rows]
        columns.append((Cell(f"{capitalised(column_name(quality))} against the choice"), gaps))
        notes.append("Against the choice, brackets hold paired 95% intervals on the test set.")
    if any((row.subsets or 1) > 1 for row in rows):
        subsets = [Cell(str(row.subsets or 1), span(row.subset_range, quality.digits)) for row in rows]
        columns.append((Cell("Subsets"), subsets))
        notes.append("Beside the count of subsets are their lowest and highest scores.")
    columns += _score_columns(rows, table.columns if _has_published(rows, [quality]) else others)
    return _sheet("Each cell's measures", columns, [" ".join(notes)])


def _against(row: Row, chosen: Row, column: Column) -> Cell:
    score, of_choice = ours(row, column), ours(chosen, column)
    if row is chosen or score is None or of_choice is None:
        return Cell("")
    return Cell(number(score - of_choice, column.digits, "+"), span(row.against_choice, column.digits, "+"))


def training_sheet(results: Results) -> Sheet:
    names = ["Model", "Seed", "Parameters", "Pairs", "Steps", "Time", "Tokens/s", "Perplexity", "Padding"]
    lines = []
    for model in results.training:
        sizes = [f"{size:,}" if size else "" for size in (model.parameters, model.pairs, model.steps)]
        speed = [words.duration(model.seconds), f"{model.tokens_per_second:,.0f}"]
        last = [number(model.valid_perplexity), f"{model.padding_waste:.1%}"]
        lines.append([Cell(text) for text in (model.name, str(model.seed), *sizes, *speed, *last)])
    return Sheet("Trained models", list(map(Cell, names)), lines, ["Perplexity is on validation data."])


def stacked(heading: Cell) -> list[str]:
    """A heading's lines where room is short."""
    lines = textwrap.wrap(words.safe_text(heading.text), 12, break_long_words=False, break_on_hyphens=False)
    return [*lines, heading.detail] if heading.detail else lines


def exports(results: Results, table: Table) -> dict[str, str]:
    """The table's text under each file extension."""
    parts = sheets(results, table)
    return {
        "md": "\n\n".join(map(markdown_table, parts)) + "\n",
        "tex": _latex(parts[0], Path(results.dir).name, table.id),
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
        marked = {"chosen": rf"\textbf{{{cell.text}}}", "tie": rf"{cell.text}\rlap{{\dag}}"}
        text = marked.get(cell.style, cell.text)
        return stack([text, rf"\scriptsize({cell.detail})"], "t") if cell.detail else text

    def label(cell: Cell) -> str:
        return stack([latex_text(line) for line in textwrap.wrap(cell.text, 32)], "t", "l")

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
