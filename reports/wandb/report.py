"""A run's W&B Report. It opens with the first table, and then the grid."""

import re
from typing import Any
from urllib.parse import quote

from reports import markdown
from reports.schema import Figure, Results, Table
from reports.tables import table_rows
from reports.wandb.runs import STEP
from reports.words import column_name, curve_name, data_name, run_title, safe_text

_WIDTH, _HEIGHT = 24, 10  # in W&B's layout units


def panel_key(section: str, name: str) -> str:
    """W&B reads a dot in a key as nesting."""
    return f"{section}/{re.sub(r'[^A-Za-z0-9_-]', '_', name)}"


def grid_series(results: Results, table: Table) -> dict[str, list[tuple[int, float]]]:
    """A grid's first measure over the beam width, with a series for each ensemble size."""
    if table.kind != "grid":
        return {}
    key = table.columns[0].key
    series: dict[str, list[tuple[int, float]]] = {}
    cells = [row for row in table_rows(results, table) if row.beam and key in (row.scores or {})]
    varied = [
        name for name in ("alpha", "combine") if len({getattr(row, name) for row in cells} - {None}) > 1
    ]
    for row in sorted(cells, key=lambda row: (row.ensemble or 1, row.beam)):
        others = [f"{name}_{getattr(row, name)}" for name in varied if getattr(row, name) is not None]
        name = panel_key(table.id, "_".join([key, f"ensemble_{row.ensemble or 1}", *others]))
        series.setdefault(name, []).append((row.beam or 1, (row.scores or {})[key]))
    return series


def save_report(
    entity: str, project: str, results: Results, figures: list[Figure], run_id: str, model_ids: list[str]
) -> str:
    """`run_id` is the W&B run that holds the results. Returns the new Report's address."""
    import wandb_workspaces.reports.v2 as wr  # slow, and not needed offline

    report = wr.Report(
        project=project,
        entity=entity,
        title=safe_text(run_title(results))[:128],
        description=safe_text(f"On {data_name(results)}. Gathered {results.provenance.finished[:10]}."),
        blocks=_blocks(wr, results, figures, run_id, model_ids),
        width="fixed",
    ).save()
    # W&B finds a report by the id that ends its address; a title's punctuation could only break the link.
    report.title = quote(results.paper, safe="")
    return str(report.url)


def _blocks(wr: Any, results: Results, figures: list[Figure], run_id: str, model_ids: list[str]) -> list[Any]:
    def section(title: str, text: str, panels: list[Any], ids: list[str] | None = None) -> list[Any]:
        across = 2 if ids else 1
        for index, panel in enumerate(panels):
            line, place = divmod(index, across)
            panel.layout = wr.Layout(
                x=place * _WIDTH // across, y=line * _HEIGHT, w=_WIDTH // across, h=_HEIGHT
            )
        run_set = wr.Runset(name=safe_text(title), filters=f"ID in {ids or [run_id]!r}")
        live = [wr.PanelGrid(runsets=[run_set], panels=panels, hide_run_sets=not ids)] if panels else []
        return [wr.H2(safe_text(title)), *([wr.MarkdownBlock(text)] if text else []), *live]

    blocks = []
    tables = results.tables[:1] + sorted(results.tables[1:], key=lambda table: table.kind != "grid")
    for table in tables:
        panels = [wr.WeavePanelSummaryTable(table_name=panel_key("tables", table.id))]
        if series := list(grid_series(results, table)):
            title = safe_text(f"{column_name(table.columns[0])} by beam width and ensemble size")
            axis = panel_key(table.id, "beam")
            panels.insert(0, wr.LinePlot(title, axis, series, log_x=True, legend_template="${metricName}"))
        text = markdown.tables(results, table)
        blocks += section(
            table.title, text if blocks else f"{text}\n\n{markdown.introduction(results)}", panels
        )
    if results.claims:
        blocks += section("Claims", markdown.claims_table(results), [])
    for figure in figures:
        if not figure.id.startswith("training-"):
            picture = wr.MediaBrowser(media_keys=[panel_key("figures", figure.id)], num_columns=1)
            blocks += section(figure.title, markdown.caption(figure), [picture])
    if results.test:
        blocks += section("Outputs", "", [wr.WeavePanelSummaryTable(table_name="outputs")])
    if metrics := {key for model in results.training for key in model.curves}:
        curves = [
            wr.LinePlot(
                title=curve_name(key),
                x=STEP,
                y=[key],
                log_y=key.endswith("perplexity"),
                max_runs_to_show=len(model_ids),
            )
            for key in sorted(metrics, key=lambda key: (key.startswith("train/"), key))
        ]
        blocks += section("Training", "", curves, model_ids)
    if departures := markdown.departures_list(results):
        blocks += section("Departures", departures, [])
    return blocks + section("Provenance", markdown.provenance_list(results), [])
