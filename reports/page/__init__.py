"""The self-contained HTML pages: one for each run, and an index over the store."""

import base64
import hashlib
import json
import math
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

import jinja2
from markupsafe import Markup

from reports import wording
from reports.curves import training_figures
from reports.escape import safe_text
from reports.exports import table_exports
from reports.files import file_stem
from reports.page.heat import heat_map
from reports.page.sentences import browser_data, pack_alignment
from reports.schema import AlignmentFigure, Claim, Results
from reports.sheets import ours, published, table_rows, table_sheet, training_sheet

_HERE = Path(__file__).parent


def report_page(results: Results, folder: Path, pictures: dict[str, Path]) -> str:
    browser, problems = browser_data(results, folder)
    panels = [
        [pack_alignment(panel.source, panel.target, panel.weights) for panel in figure.panels]
        if isinstance(figure, AlignmentFigure) and figure.id in pictures
        else []
        for figure in results.figures
    ]
    tables = [
        {
            "name": file_stem(table.id),
            "sheet": table_sheet(results, table),
            "heat": heat_map(results, table) if table.kind == "grid" and table.columns else None,
            "exports": {
                extension: _data_url("text/plain;charset=utf-8", text.encode())
                for extension, text in table_exports(results, table).items()
            },
        }
        for table in results.tables
    ]
    script = "\n".join((_HERE / name).read_text("utf-8") for name in ("alignment.js", "browser.js"))
    data = json.dumps({"browser": browser, "panels": panels}, ensure_ascii=False, separators=(",", ":"))
    return _render(
        "report.html",
        results=results,
        tables=tables,
        pictures={name: _data_url("image/png", path.read_bytes()) for name, path in pictures.items()},
        curves=training_figures(results),
        training=training_sheet(results),
        browser=browser,
        problems=problems,
        settings=json.dumps(results.provenance.settings, ensure_ascii=False, indent=2).split("\n"),
        data=Markup(data.replace("<", "\\u003c")),  # without "<", nothing can end the script element
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def index_page(runs: dict[str, Results], damaged: dict[str, str]) -> str:
    cards = [
        {
            "name": name,
            "link": quote(name, errors="surrogateescape") + "/report.html",
            "results": results,
            "best": _best(results),
        }
        for name, results in runs.items()
    ]
    return _render("index.html", cards=cards, damaged=damaged)


def _best(results: Results) -> dict[str, str] | None:
    """The first table's highest row in its first column: a trained model's, not a control's or a human's."""
    if not results.tables or not results.tables[0].columns:
        return None
    table = results.tables[0]
    column = table.columns[0]
    rows = [row for row in table_rows(results, table) if ours(row, column) is not None]
    if not rows:
        return None
    row = max(rows, key=lambda row: (bool(row.models), ours(row, column) or 0))
    return {
        "row": row.label,
        "measure": column.label,
        "ours": wording.number(ours(row, column), column.digits),
        "published": wording.number(published(row, column), column.digits),
        "published_on": table.published_on,
    }


def _claim_marks(claim: Claim) -> dict[str, float]:
    """Where zero, our effect, its interval and the published effect lie along a bar, in per cent."""
    low, high = claim.interval or (None, None)
    named = {"zero": 0.0, "ours": claim.effect, "low": low, "high": high, "published": claim.published_effect}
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
    environment.globals.update(wording=wording, claim_marks=_claim_marks)
    return environment


def _render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
