"""The self-contained HTML pages: one for each run, an index over the store, and two runs side by side."""

import base64
import hashlib
import json
import math
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from reports import claims, wording
from reports.curves import training_figures
from reports.escape import safe_text
from reports.exports import table_exports
from reports.files import file_stem
from reports.glossary import ALIGNMENT_EXPLAINED, Glossary
from reports.measures import better, capitalised, column_name
from reports.outline import Outline, other_claims, ranked_rows
from reports.page.sentences import browser_data, pack_alignment
from reports.peers import differences, flat_settings, run_title
from reports.schema import MEAN_SUFFIX, AlignmentFigure, Claim, Results, Row, Table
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
_SPEED = "sentences_per_second"


def report_page(results: Results, outline: Outline, folder: Path, pictures: dict[str, Path]) -> str:
    browser, problems = browser_data(results, folder)
    panels = [
        list(map(pack_alignment, figure.panels)) if isinstance(figure, AlignmentFigure) else []
        for figure in results.figures
    ]
    tables = [
        {
            "name": file_stem(table.id),
            "sheet": sheet,
            "terms": terms,
            "heat": heat_map(results, table) if table.kind == "grid" and table.columns else None,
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
        table_of={row: file_stem(table.id) for table in reversed(results.tables) for row in table.rows},
        pictures={name: _data_url("image/png", path.read_bytes()) for name, path in pictures.items()},
        curves=training_figures(results),
        training=training_sheet(results),
        browser=browser,
        problems=problems,
        settings=json.dumps(results.provenance.settings, ensure_ascii=False, indent=2).split("\n"),
    )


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
            "other_claims": other_claims(results),
            "best": _best(results),
            "comparison": _comparison(name, runs),
        }
        for name, results in runs.items()
    ]
    words = [card["best"].get("measure", "") + " " + wording.origin(card["results"]) for card in cards]
    return _render("index.html", cards=cards, damaged=damaged, terms=Glossary().explain(words))


def compare_page(runs: dict[str, Results]) -> str:
    data: dict[str, Any] = {
        safe_text(name): compared_run(results) | {"link": _link(name)} for name, results in runs.items()
    }
    return _render(
        "compare.html",
        scripts=("common.js", "compare.js") if runs else (),
        data=data,
        titles={name: run_title(results) for name, results in runs.items()},
        measures={key: name for run in data.values() for key, name in run["measures"].items()},
    )


def heat_map(results: Results, table: Table) -> dict[str, Any]:
    rows = table_rows(results, table)
    quality, *others = table.columns
    scores = [score for row in rows if (score := ours(row, quality)) is not None]
    worst, best = min(scores, default=0), max(scores, default=0)
    if better(quality.key) < 0:
        worst, best = best, worst
    speeds = [speed for row in rows if (speed := (row.scores or {}).get(_SPEED, 0)) > 0]

    def cell(row: Row) -> dict[str, Any]:
        score, speed = ours(row, quality), (row.scores or {}).get(_SPEED, 0)
        shade = (score - worst) / (best - worst) if score is not None and best != worst else 0
        details = [(column_heading(column), number(ours(row, column), column.digits)) for column in others]
        details += [
            (f"{column_heading(column)}, published", number(published(row, column), column.digits))
            for column in table.columns
        ]
        return {
            "score": number(score, quality.digits),
            "interval": interval(row, quality),
            "shade": round(shade, 3),
            "details": [(name, value) for name, value in details if value],
            "cost": f"{max(speeds) / speed:.1f}" if speed > 0 else "",
            "cost_share": round(100 * min(speeds) / speed, 1) if speed > 0 else 0,
        }

    beams, lines = grid_axes(rows)
    return {
        "heading": column_heading(quality),
        "measure": column_name(quality),
        "shade_means": "lower" if better(quality.key) < 0 else "higher",
        "has_cost": bool(speeds),
        "beams": beams,
        "lines": {
            name: [cell(rows[cells[beam]]) if beam in cells else None for beam in beams]
            for name, cells in lines.items()
        },
    }


def compared_run(results: Results) -> dict[str, Any]:
    measures: dict[str, str] = {}
    scores: dict[str, dict[str, Any]] = {}
    for table in results.tables:
        for column in table.columns:
            for row in table_rows(results, table):
                if (score := ours(row, column)) is not None:
                    lower = " (lower is better)" * (better(column.key) < 0)
                    measures[column.key] = safe_text(capitalised(column_name(column)) + lower)
                    scores.setdefault(column.key, {})[row.id] = {
                        "label": safe_text(row_label(row)),
                        "text": cell(row, column, "ours"),
                        "value": float(wording.number(score, column.digits)),
                        "digits": len(wording.number(score, column.digits).partition(".")[2]),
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
            claim.id: {
                "statement": safe_text(claim.statement),
                "style": f"{claim.verdict} {claims.status(claim)}",
                "tag": safe_text(claims.verdict(results, claim)),
                "difference": ""
                if claim.effect is None
                else safe_text(f"{claims.difference(claim)} in {claims.measure(results, claim)}"),
            }
            for claim in results.claims
        },
    }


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
        "measure": column_name(column) + " (lower is better)" * (better(column.key) < 0),
        "ours": wording.number(ours(row, column), column.digits),
        "published": cell(row, column, "published") or cell(first_seed, column, "published"),
        "published_on": table.published_on,
    }


def _claim_marks(claim: Claim) -> dict[str, float]:
    """Where zero, the margins, the interval and both effects lie along a bar, in per cent."""
    low, high = claim.interval or (None, None)
    named = {"zero": 0.0, "ours": claim.effect, "low": low, "high": high, "published": claim.published_effect}
    if claim.margin:
        named |= {"margin": -claim.margin, "margin upper": claim.margin if claim.either_way else None}
    values = {name: value for name, value in named.items() if value is not None and math.isfinite(value)}
    start, span = min(values.values()), max(values.values()) - min(values.values())
    return {name: round(5 + 90 * (value - start) / span, 1) if span else 50 for name, value in values.items()}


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
        claim_marks=_claim_marks,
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
