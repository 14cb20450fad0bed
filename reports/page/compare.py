"""What the page that sets two runs side by side knows of each."""

from typing import Any

from reports import claims, wording
from reports.escape import safe_text
from reports.measures import better, capitalised, column_name
from reports.peers import flat_settings
from reports.schema import Results
from reports.sheets import cell, ours, row_label, table_rows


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
