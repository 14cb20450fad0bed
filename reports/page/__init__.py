"""The self-contained HTML pages: one for each run, an index over the store, and two runs side by side."""

import base64
import hashlib
import json
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from reports import claims, wording
from reports.citations import bibtex
from reports.curves import training_figures
from reports.escape import safe_text
from reports.exports import table_exports
from reports.files import file_stem
from reports.glossary import ALIGNMENT_EXPLAINED, Glossary
from reports.measures import better, capitalised, column_name, with_direction
from reports.outline import Outline, main_claim, other_claims, ranked_rows
from reports.page.sentences import browser_data, pack_alignment
from reports.peers import differences, flat_settings, run_title
from reports.schema import MEAN_SUFFIX, AlignmentFigure, Claim, Results, Row, Table
from reports.scoreboard import Scoreboard, marks, scoreboard
from reports.sheets import (
    cell,
    column_heading,
    grid_axes,
    interval,
    ours,
    published,
    row_label,
    table_rows,
    training_sheet,
)
from reports.wording import number

_HERE = Path(__file__).parent
_STEPS, _SPEED = "decoder_steps", "sentences_per_second"


def report_page(results: Results, outline: Outline, folder: Path, pictures: dict[str, Path]) -> str:
    browser, problems = browser_data(results, folder)
    panels = [
        [pack_alignment(panel) for panel in figure.panels] if isinstance(figure, AlignmentFigure) else []
        for figure in results.figures
    ]
    tables = [
        {
            "name": file_stem(table.id),
            "sheet": sheet,
            "terms": terms,
            "heat": _heat_map(results, table) if table.kind == "grid" and table.columns else None,
            "exports": {
                extension: _data_url("text/plain;charset=utf-8", text.encode())
                for extension, text in table_exports(results, table).items()
            },
        }
        for table, sheet, terms in zip(results.tables, outline.sheets, outline.sheet_terms, strict=True)
    ]
    return _render(
        "report.html",
        scripts=("common.js", "alignment.js", "words.js", "browser.js"),
        data={"browser": browser, "panels": panels},
        title=run_title(results),
        name=folder.absolute().name,
        results=results,
        outline=outline,
        tables=tables,
        opens_with_claims=isinstance(outline.picture, Scoreboard),
        figures={index: figure for index, figure in enumerate(results.figures) if figure != outline.picture},
        table_of=partial(_table_of, results),
        pictures={name: _data_url("image/png", path.read_bytes()) for name, path in pictures.items()},
        bibtex=bibtex(results).splitlines(),
        curves=training_figures(results),
        training=training_sheet(results),
        browser=browser,
        problems=problems,
        settings=json.dumps(results.provenance.settings, ensure_ascii=False, indent=2).split("\n"),
    )


def _table_of(results: Results, side: claims.Side) -> str:
    """The table that shows this number of a claim, or else the first that has its row."""
    tables = [table for table in results.tables if side.row and side.row.id in table.rows]
    showing = [table for table in tables if any(column.key == side.key for column in table.columns)]
    return file_stem((showing or tables)[0].id) if tables else ""


def has_current_title(results: Results) -> bool:
    page = Path(results.dir, "report.html")
    title = f"<title>{escape(safe_text(run_title(results)))}</title>"
    return page.is_file() and title.encode() in page.read_bytes()


def index_page(runs: dict[str, Results], damaged: dict[str, str]) -> str:
    cards: list[dict[str, Any]] = [
        {
            "name": name,
            "link": _link(name),
            "results": results,
            "differences": differences(results),
            "main_claim": main_claim(results) if results.claims else None,
            "other_claims": other_claims(results),
            "best": _best(results),
            "comparison": _comparison(name, runs),
        }
        for name, results in runs.items()
    ]
    words = [card["best"].get("measure", "") + " " + wording.origin(card["results"]) for card in cards]
    board = scoreboard(runs)
    terms = Glossary().explain([*board.words(), *words, *(card["best"].get("row", "") for card in cards)])
    return _render("index.html", cards=cards, board=board, damaged=damaged, terms=terms)


def compare_page(runs: dict[str, Results]) -> str:
    data: dict[str, Any] = {
        safe_text(name): _compared_run(results) | {"link": _link(name)} for name, results in runs.items()
    }
    words = [row.label for results in runs.values() for row in results.rows]
    for run in data.values():
        words += [*run["settings"], *run["measures"].values()]
        words += [claim["statement"] for claim in run["claims"].values()]
    return _render(
        "compare.html",
        terms=Glossary().explain(words),
        scripts=("common.js", "compare.js") if runs else (),
        data=data,
        titles={name: run_title(results) for name, results in runs.items()},
        measures={key: name for run in data.values() for key, name in run["measures"].items()},
    )


def _heat_map(results: Results, table: Table) -> dict[str, Any]:
    """A grid table's cells: shade is quality, and a bar is cost."""
    rows = table_rows(results, table)
    quality, *others = table.columns
    scores = [score for row in rows if (score := ours(row, quality)) is not None]
    worst, best = min(scores, default=0), max(scores, default=0)
    if better(quality.key) < 0:
        worst, best = best, worst
    counted = any(column.key == _STEPS for column in table.columns)
    costs = {}
    for row in rows:
        value = (row.scores or {}).get(_STEPS if counted else _SPEED, 0)
        if value > 0:
            costs[row.id] = value if counted else 1 / value

    def heat_cell(row: Row) -> dict[str, Any]:
        score, cost = ours(row, quality), costs.get(row.id)
        shade = (score - worst) / (best - worst) if score is not None and best != worst else 0
        details = [(column_heading(column), number(ours(row, column), column.digits)) for column in others]
        details += [
            (f"{column_heading(column)}, published", number(published(row, column), column.digits))
            for column in others
        ]
        return {
            "score": number(score, quality.digits),
            "interval": interval(row, quality),
            "published": number(published(row, quality), quality.digits),
            "shade": round(shade, 3),
            "details": [(name, value) for name, value in details if value],
            "cost": f"{cost / min(costs.values()):.1f}" if cost else "",
            "cost_share": round(100 * cost / max(costs.values()), 1) if cost else 0,
        }

    beams, lines = grid_axes(rows)
    return {
        "heading": column_heading(quality),
        "measure": column_name(quality),
        "shade_means": "lower" if better(quality.key) < 0 else "higher",
        "has_cost": bool(costs),
        "cost_means": "decoder steps" if counted else "decoding time",
        "beams": beams,
        "lines": {
            name: [heat_cell(rows[cells[beam]]) if beam in cells else None for beam in beams]
            for name, cells in lines.items()
        },
    }


def _compared_run(results: Results) -> dict[str, Any]:
    measures: dict[str, str] = {}
    scores: dict[str, dict[str, Any]] = {}
    for table in results.tables:
        for column in table.columns:
            for row in table_rows(results, table):
                if (score := ours(row, column)) is not None:
                    measures[column.key] = safe_text(
                        with_direction(capitalised(column_name(column)), column.key)
                    )
                    scores.setdefault(column.key, {})[row.id] = {
                        "label": safe_text(row_label(row)),
                        "text": cell(row, column, "ours"),
                        "value": float(number(score, column.digits)),
                        "digits": len(number(score, column.digits).partition(".")[2]),
                    }
    facts = {
        "Title": results.title,
        "Data": wording.data_name(results),
        "Scale": results.scale,
        "Recipe": results.recipe or "",
        "Commit": (results.provenance.commit or "")[:12],
        "Warnings": " ".join(wording.warnings(results)),
    }
    return {
        "data": f"{wording.data_name(results)} {results.data.sha256}",
        "facts": {name: safe_text(value) for name, value in facts.items() if value},
        "settings": {safe_text(name): safe_text(value) for name, value in flat_settings(results).items()},
        "measures": measures,
        "scores": scores,
        "claims": {
            # Papers use one id for different claims, and a setting can change what a claim says.
            safe_text(f"{results.paper}: {claim.statement}"): {
                "statement": safe_text(claim.statement),
                "style": f"{claim.verdict} {claims.status(claim)}",
                "tag": safe_text(claims.verdict(results, claim)),
                "difference": safe_text(_difference(results, claim)),
            }
            for claim in results.claims
        },
    }


def _difference(results: Results, claim: Claim) -> str:
    if claim.effect is None:
        return ""
    return f"{claims.difference(claim)} in {claims.measure(results, claim)}"


def _link(name: str) -> str:
    return quote(name, errors="surrogateescape") + "/report.html"


def _comparison(name: str, runs: dict[str, Results]) -> str | None:
    """The address that sets a run beside the one most like it."""

    def likeness(other: str) -> list[bool]:
        return [
            getattr(runs[other], field) == getattr(runs[name], field) for field in ("paper", "data", "recipe")
        ]

    other = max((other for other in runs if other != name), key=likeness, default=None)
    return other and "compare.html?" + urlencode({"a": safe_text(name), "b": safe_text(other)})


def _best(results: Results) -> dict[str, str]:
    rows = ranked_rows(results)
    if not rows:
        return {}
    table, row = results.tables[0], rows[0]
    column = table.columns[0]
    first_seed = next((other for other in results.rows if other.id + MEAN_SUFFIX == row.id), row)
    return {
        "row": row_label(row),
        "measure": with_direction(column_name(column), column.key),
        "ours": number(ours(row, column), column.digits),
        "published": cell(row, column, "published") or cell(first_seed, column, "published"),
        "published_on": table.published_on,
    }


def _data_url(kind: str, content: bytes) -> Markup:
    return Markup(f"data:{kind};base64,{base64.b64encode(content).decode()}")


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
        wording=wording,
        claims=claims,
        claim_marks=marks,
        report_link=_link,
        file_stem=file_stem,
        capitalised=capitalised,
        row_label=row_label,
        alignment_explained=ALIGNMENT_EXPLAINED,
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
