"""A grid table as a heat map: shade is quality, and a bar is cost."""

from typing import Any

from reports.measures import better, column_name
from reports.schema import Results, Row, Table
from reports.sheets import column_heading, grid_axes, interval, ours, published, table_rows
from reports.wording import number

_SPEED = "sentences_per_second"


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
