"""The self-contained HTML pages: one for each run, an index over the store, and two runs side by side."""

import base64
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from datamodules.errors import DataError
from reports import claims, tables, words
from reports.files import MOST_PHOTOGRAPHS, read_items, read_outputs, records, thumbnails
from reports.markdown import GLOSSARY
from reports.schema import MEAN_SUFFIX, Alignment, Copy, Figure, Item, Results, Row, file_stem
from reports.words import folder_name, safe_text

_HERE = Path(__file__).parent
_REPORT_SCRIPTS = ("common", "alignment", "words", "browser")
# Bounds that keep a page small and quick.
_MOST_ITEMS = 5000
_MOST_ALIGNMENT_WEIGHTS = 6_000_000  # one byte each; about two systems on newstest2014
_THUMBNAIL_SIDE = 224


def report_page(results: Results, figures: list[Figure], folder: Path, pictures: dict[str, bytes]) -> str:
    browser = _Browser(results, folder)
    panels = {
        file_stem(figure.id): [_packed(panel) for panel in figure.panels if not panel.is_empty]
        for figure in figures
        if figure.kind == "alignments"
    }
    values = {"results": results, "figures": figures, "pictures": pictures, "browser": browser}
    return _render("report", _REPORT_SCRIPTS, {"browser": browser.data, "panels": panels}, **values)


def findings(results: Results) -> list[str]:
    """The parts of a run's page that hold its numbers and its verdicts."""
    parts: Any = _environment().get_template("parts.html").module
    sheets = [parts.sheet_table(sheet) for table in results.tables for sheet in tables.sheets(results, table)]
    return [parts.headline(results), *sheets, *map(parts.claim, claims.lines(results))]


def store_pages(runs: list[Results], damaged: dict[str, str]) -> dict[str, str]:
    glossary = [line.strip("| ").split(" | ") for line in GLOSSARY.splitlines()[2:]]
    compared = {folder_name(results): _compared_run(results) for results in runs}
    measures = {key: name for run in compared.values() for key, name in run["measures"].items()}
    scripts = ("common", "compare") if runs else ()
    return {
        "index.html": _render("index", (), None, runs=runs, damaged=damaged, glossary=glossary),
        "compare.html": _render("compare", scripts, compared, runs=runs, measures=measures),
    }


def _compared_run(results: Results) -> dict[str, Any]:
    measures: dict[str, str] = {}
    scores: dict[str, dict[str, Any]] = {}
    for table in results.tables:
        for column, row in product(table.columns, tables.table_rows(results, table)):
            if text := tables.bracketed(tables.score_cell(row, column)):
                measures[column.key] = words.joined(", ", words.heading(column), words.direction(column.key))
                scores.setdefault(column.key, {})[row.id] = {"label": words.row_label(row), "text": text}
    return {
        "link": words.link(results, "report.html"),
        "data": f"{words.data_name(results)} {results.data.sha256}",
        "facts": {
            "Title": words.run_title(results),
            "Ours": words.origin(results),
            "Commit": (results.provenance.commit or "")[:12],
            "Warnings": " ".join(words.warnings(results)),
        },
        "settings": words.flat_settings(results),
        "measures": measures,
        "scores": scores,
        "claims": {
            # Papers use one id for different claims, and a setting can change what a claim says.
            f"{results.paper}: {line.claim.statement}": {
                "statement": line.claim.statement,
                "style": f"{line.claim.verdict} {claims.status(line.claim)}",
                "tag": line.tag,
                "difference": words.joined("; ", line.measured, line.caveats),
            }
            for line in claims.lines(results)
        },
    }


def _base64(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: safe_text(value) if type(value) is str else value,
    )
    environment.globals.update(words=words, claims=claims, tables=tables, file_stem=file_stem, base64=_base64)
    return environment


def _render(name: str, scripts: tuple[str, ...], data: Any, **values: Any) -> str:
    """The scripts get `data`, and the template `values`."""
    script = "\n".join((_HERE / f"{stem}.js").read_text("utf-8") for stem in scripts)
    embedded = json.dumps(words.each_text(data, safe_text), ensure_ascii=False, separators=(",", ":"))
    values["data"] = Markup(embedded.replace("<", "\\u003c"))  # so that nothing can end the script element
    values |= {"script": Markup(script), "script_hash": _base64(hashlib.sha256(script.encode()).digest())}
    return _environment().get_template(f"{name}.html").render(values)


class _Browser:
    """The test items and outputs as `data`, if any are to be had, and what had to be left out."""

    def __init__(self, results: Results, folder: Path) -> None:
        self.results, self.folder = results, folder
        self.problems: list[str] = []
        self.items: list[Item] = []
        with self._optional("The test items"):
            self.items = read_items(results, folder)
        self.shown = self.items[:_MOST_ITEMS]
        self._say_if_fewer("test items", len(self.shown), len(self.items))
        # Systems often agree, so each item keeps its distinct outputs once and a row points into them.
        self.outputs: list[dict[str, int]] = [{} for _ in self.shown]
        self.rows: list[dict[str, Any]] = []
        for row in (row for row in results.rows if row.hypotheses and self.items):
            with self._optional(f"The outputs of {row.label}"):
                self._add(row)
        self.data = self._data() if self.rows else None

    @contextmanager
    def _optional(self, what: str) -> Iterator[None]:
        try:
            yield
        except DataError as error:
            self.problems.append(f"{what} are left out: {error}.")

    def _say_if_fewer(self, what: str, shown: int, there_are: int) -> None:
        if shown < there_are:
            self.problems.append(f"{shown:,} of {there_are:,} {what} are shown.")

    def _add(self, row: Row) -> None:
        lines = read_outputs(row, self.folder, len(self.items))
        picks = [seen.setdefault(line, len(seen)) for seen, line in zip(self.outputs, lines, strict=False)]
        label = row.label + " (the first of several)" * (max(row.seeds, row.subsets or 1) > 1)
        if any(other["label"] == label for other in self.rows):
            label += f" ({row.id})"
        entry: dict[str, Any] = {"id": row.id, "label": label, "picks": picks, "copies": {}, "alignments": []}
        self.rows.append(entry)
        if row.copies:
            with self._optional(f"The copies of {row.label}"):
                copies = records(self.folder, row.copies, Copy)
                entry["copies"] = {copy.item: [copy.source, copy.target] for copy in copies}
        if row.alignments:
            room = _MOST_ALIGNMENT_WEIGHTS / sum(bool(other.alignments) for other in self.results.rows)
            with self._optional(f"The alignments of {row.label}"):
                for alignment in islice(records(self.folder, row.alignments, Alignment), len(picks)):
                    if (room := room - len(alignment.source) * len(alignment.target)) < 0:
                        break
                    entry["alignments"].append(_packed(alignment))
                self._say_if_fewer(f"alignments of {row.label}", len(entry["alignments"]), len(picks))

    def _data(self) -> dict[str, Any]:
        results, items = self.results, self.shown
        photographs = thumbnails(items, self.folder, MOST_PHOTOGRAPHS, _THUMBNAIL_SIDE)
        self._say_if_fewer("photographs", len(photographs), sum(bool(item.image) for item in items))
        # The page opens on the two systems of the first claim that compares two.
        menu = [row["id"] for row in self.rows]
        named = [{row.removesuffix(MEAN_SUFFIX) for row in claim.rows} for claim in results.claims]
        pairs = [sorted(rows, key=menu.index) for rows in named if len(rows) == 2 and rows <= set(menu)]
        return {
            "captions": results.task == "captioning",
            "langs": results.data.langs[-2:] if results.task == "translation" else [],
            "sources": [item.source for item in items],
            "references": [[text for text in item.references if text] for item in items],
            "outputs": [list(seen) for seen in self.outputs],
            "photographs": {index: _base64(jpeg) for index, jpeg in photographs.items()},
            "rows": self.rows,
            "start": pairs[0] if pairs else [menu[0], menu[-1]],
        }


def _packed(alignment: Alignment) -> dict[str, Any]:
    """Weights become one byte each, target-major, in base 64."""
    levels = np.nan_to_num(np.array([] if alignment.is_empty else alignment.weights, dtype=float))
    return {
        "source": list(map(words.token_text, alignment.source)),
        "target": list(map(words.token_text, alignment.target)),
        "weights": _base64((levels.clip(0, 1) * 255).round().astype(np.uint8).tobytes()),
    }
