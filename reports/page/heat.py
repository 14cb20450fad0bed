"""A grid table as a heat map: shade is quality, and a bar is cost."""

from typing import Any

from reports.schema import Results, Row, Table
from reports.sheets import grid_axes, ours, published, table_rows
from reports.wording import number

_SPEED = "sentences_per_second"


def heat_map(results: Results, table: Table) -> dict[str, Any]:
    rows = table_rows(results, table)
    quality, *others = table.columns
    scores = [score for row in rows if (score := ours(row, quality)) is not None]
    lowest, highest = min(scores, default=0), max(scores, default=0)
    speeds = [speed for row in rows if (speed := (row.scores or {}).get(_SPEED, 0)) > 0]

    def cell(row: Row) -> dict[str, Any]:
        score, speed = ours(row, quality), (row.scores or {}).get(_SPEED, 0)
        shade = (score - lowest) / (highest - lowest) if score is not None and highest > lowest else 0
        details = [(column.label, number(ours(row, column), column.digits)) for column in others]
        details += [
            (f"{column.label}, published", number(published(row, column), column.digits))
            for column in table.columns
        ]
        return {
            "score": number(score, quality.digits),
            "shade": round(shade, 3),
            "details": [(name, value) for name, value in details if value],
            "cost": f"{max(speeds) / speed:.1f}" if speed > 0 else "",
            "cost_share": round(100 * min(speeds) / speed, 1) if speed > 0 else 0,
        }

    beams, lines = grid_axes(rows)
    return {
        "measure": quality.label,
        "has_cost": bool(speeds),
        "beams": beams,
        "lines": {
            name: [cell(rows[cells[beam]]) if beam in cells else None for beam in beams]
            for name, cells in lines.items()
        },
    }
