"""The self-contained HTML pages: one for each run, an index over the store, and two runs side by side."""

import base64
import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
import numpy as np
from markupsafe import Markup

from datamodules.errors import DataError
from reports import claims, tables, words
from reports.markdown import GLOSSARY
from reports.outputs import (
    MOST_PHOTOGRAPHS,
    Copy,
    Item,
    read_items,
    read_outputs,
    readable,
    records,
    thumbnails,
)
from reports.schema import MEAN_SUFFIX, Alignment, AlignmentFigure, Figure, Results, Row, file_stem
from reports.words import safe_text

_HERE = Path(__file__).parent
# Bounds that keep a page small and quick.
_MOST_ITEMS = 5000
_MOST_ALIGNMENT_WEIGHTS = 6_000_000  # one byte each; about two systems on newstest2014
_THUMBNAIL_SIDE = 224


def report_page(results: Results, figures: list[Figure], folder: Path, pictures: dict[str, bytes]) -> str:
    browser, problems = _browser_data(results, folder)
    panels = {
        file_stem(figure.id): [_packed(panel) for panel in figure.panels]
        for figure in figures
        if isinstance(figure, AlignmentFigure)
    }
    return _render(
        "report.html",
        scripts=("common.js", "alignment.js", "words.js", "browser.js"),
        data={"browser": browser, "panels": panels},
        results=results,
        figures=figures,
        pictures=pictures,
        browser=browser,
        problems=problems,
    )


def findings(results: Results) -> list[str]:
    """The parts of a run's page that hold its numbers and its verdicts."""
    parts: Any = _environment().get_template("parts.html").module
    sheets = [sheet for table in results.tables for sheet in tables.sheets(results, table)]
    return [
        parts.headline(results),
        *map(parts.sheet_table, sheets),
        *map(parts.claim, claims.lines(results)),
    ]


def index_page(runs: list[Results], damaged: dict[str, str]) -> str:
    glossary = [line.strip("| ").split(" | ") for line in GLOSSARY.splitlines()[2:]]
    return _render(
        "index.html", runs=runs, papers=claims.scoreboard(runs), damaged=damaged, glossary=glossary
    )


def compare_page(runs: list[Results]) -> str:
    data = {safe_text(_name(results)): _compared_run(results) for results in runs}
    measures = {key: name for run in data.values() for key, name in run["measures"].items()}
    return _render(
        "compare.html", ("common.js", "compare.js") if runs else (), data, runs=runs, measures=measures
    )


def _compared_run(results: Results) -> dict[str, Any]:
    measures: dict[str, str] = {}
    scores: dict[str, dict[str, Any]] = {}
    for table in results.tables:
        for column in table.columns:
            for row in tables.table_rows(results, table):
                if (cell := tables.score_cell(row, column)).text:
                    name = safe_text(words.capitalised(words.column_name(column)))
                    measures[column.key] = name + " (lower is better)" * (words.better(column.key) < 0)
                    shown = {"label": safe_text(words.row_label(row)), "text": tables.bracketed(cell)}
                    scores.setdefault(column.key, {})[row.id] = shown
    facts = {
        "Title": words.run_title(results),
        "Ours": words.origin(results),
        "Commit": (results.provenance.commit or "")[:12],
        "Warnings": " ".join(words.warnings(results)),
    }
    return {
        "link": _link(results),
        "data": f"{words.data_name(results)} {results.data.sha256}",
        "facts": {name: safe_text(value) for name, value in facts.items() if value},
        "settings": {
            safe_text(name): safe_text(value) for name, value in words.flat_settings(results).items()
        },
        "measures": measures,
        "scores": scores,
        "claims": {
            # Papers use one id for different claims, and a setting can change what a claim says.
            safe_text(f"{results.paper}: {line.claim.statement}"): {
                "statement": safe_text(line.claim.statement),
                "style": f"{line.claim.verdict} {claims.status(line.claim)}",
                "tag": line.tag,
                "difference": safe_text(words.joined("; ", line.measured, line.caveats)),
            }
            for line in claims.lines(results)
        },
    }


def _name(results: Results) -> str:
    return Path(results.dir).name


def _link(results: Results) -> str:
    return quote(_name(results), errors="surrogateescape") + "/report.html"


def _data_url(kind: str, content: str | bytes) -> Markup:
    encoded = base64.b64encode(content.encode() if isinstance(content, str) else content)
    return Markup(f"data:{kind};base64,{encoded.decode()}")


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
    environment.globals.update(
        words=words,
        claims=claims,
        tables=tables,
        name=_name,
        link=_link,
        file_stem=file_stem,
        data_url=_data_url,
    )
    return environment


def _render(template: str, scripts: tuple[str, ...] = (), data: Any = None, **values: Any) -> str:
    script = "\n".join((_HERE / name).read_text("utf-8") for name in scripts)
    embedded = json.dumps(data, ensure_ascii=False, separators=(",", ":"))
    return (
        _environment()
        .get_template(template)
        .render(
            values,
            data=Markup(embedded.replace("<", "\\u003c")),  # without "<", nothing can end the script element
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _browser_data(results: Results, folder: Path) -> tuple[dict[str, Any] | None, list[str]]:
    """The browser's data, if there is any, and a sentence for each thing that had to be left out."""
    try:
        all_items = read_items(results, folder)
    except DataError as error:
        return None, [f"The test items are left out: {error}."]
    items = all_items[:_MOST_ITEMS]
    problems = []
    if len(items) < len(all_items):
        problems.append(f"The first {len(items):,} of {len(all_items):,} test items are shown.")

    # Systems often agree, so each item keeps its distinct outputs once and a row points into them.
    distinct: list[dict[str, int]] = [{} for _ in items]
    weights_left = _MOST_ALIGNMENT_WEIGHTS
    # One system often has a row in a paper's table and another in the grid, and is embedded once.
    places: dict[tuple[Any, ...], int] = {}
    systems: list[dict[str, Any]] = []
    menu: dict[str, dict[str, Any]] = {}  # by the row's id
    for row in results.rows:
        if not row.hypotheses or not items:
            continue
        try:
            lines = read_outputs(row, folder, len(all_items))
        except DataError as error:
            problems.append(f"{row.label} is left out: {error}.")
            continue
        picks = [seen.setdefault(line, len(seen)) for seen, line in zip(distinct, lines, strict=False)]
        place = places.setdefault((tuple(row.models) or row.label, row.beam, tuple(picks)), len(places))
        if place == len(systems):
            systems.append({"picks": picks, "alignments": [], "copies": {}})
        entry = systems[place]
        label = safe_text(f"{row.label} (outputs of the first seed)" if row.seeds > 1 else row.label)
        if any(other["label"] == label for other in menu.values()):
            label += f" ({safe_text(row.id)})"
        menu[row.id] = {"id": safe_text(row.id), "label": label, "system": place}
        if row.copies:
            try:
                entry["copies"] = {
                    copy.item: [safe_text(copy.source), safe_text(copy.target)]
                    for copy in records(folder, row.copies, Copy)
                    if copy.item < len(items)
                }
            except DataError as error:
                problems.append(f"The copies of {row.label} are left out: {error}.")
        if row.alignments and not entry["alignments"]:
            try:
                alignments, weights_left = _alignments(row, folder, items, weights_left)
                entry["alignments"] = alignments
                if len(alignments) < len(items):
                    shown = f"{len(alignments):,} of {len(items):,} items"
                    problems.append(f"{row.label}: alignments are shown for {shown}.")
            except DataError as error:
                problems.append(f"The alignments of {row.label} are left out: {error}.")
    if not systems:
        return None, problems

    photographs = {}
    if wanted := sum(bool(item.image) for item in items):
        photographs = thumbnails(items, folder, MOST_PHOTOGRAPHS, _THUMBNAIL_SIDE)
        if len(photographs) < wanted:
            bounded = len(photographs) == MOST_PHOTOGRAPHS
            reason = "to keep the page small" if bounded else "because the others could not be read"
            problems.append(f"{len(photographs):,} of {wanted:,} photographs are shown, {reason}.")
    return {
        "captions": results.task == "captioning",
        "langs": results.data.langs[-2:] if results.task == "translation" else [],
        "sources": [safe_text(item.source) for item in items],
        "references": [[safe_text(text) for text in item.references if text] for item in items],
        "outputs": [[safe_text(text) for text in seen] for seen in distinct],
        "photographs": {index: base64.b64encode(jpeg).decode() for index, jpeg in photographs.items()},
        "systems": systems,
        "rows": list(menu.values()),
        "start": [safe_text(row) for row in _first_pair(results, list(menu))],
    }, problems


def _first_pair(results: Results, menu: list[str]) -> list[str]:
    """The page opens on the two systems of the first claim that compares two."""
    for claim in results.claims:
        named = {row if row in menu else row.removesuffix(MEAN_SUFFIX) for row in claim.rows}
        if len(pair := [row for row in menu if row in named]) == len(named) == 2:
            return pair
    return [menu[0], menu[-1]]


def _alignments(
    row: Row, folder: Path, items: list[Item], weights_left: int
) -> tuple[list[dict[str, Any]], int]:
    packed = []
    for item, alignment in zip(items, records(folder, row.alignments or "", Alignment), strict=False):
        if weights_left <= 0:
            break
        packed.append(_packed(readable(alignment, item.source)))
        weights_left -= len(alignment.source) * len(alignment.target)
    return packed, weights_left


def _packed(alignment: Alignment) -> dict[str, Any]:
    """Weights become one byte each, target-major, in base 64."""
    source, target, weights = alignment.source, alignment.target, alignment.weights
    if source and [len(row) for row in weights] != [len(source)] * len(target):
        raise DataError("an alignment needs one weight for each pair of source and target token")
    levels = np.nan_to_num(np.array(weights if source else [], dtype=float)).clip(0, 1) * 255
    return {
        "source": [safe_text(token) for token in source],
        "target": [safe_text(token) for token in target],
        "weights": base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode(),
    }
