"""The blocks of a paper's W&B Report. A panel is added only for keys that its runs hold."""

from dataclasses import dataclass
from typing import Any

import wandb_workspaces.reports.v2 as wr

from reports import markdown
from reports.curves import curve_name
from reports.escape import safe_text
from reports.measures import better, capitalised, column_name
from reports.outline import outline
from reports.peers import run_title
from reports.schema import Results, Table
from reports.sheets import table_rows
from reports.wandb_sync.history import SAMPLES_KEY
from reports.wandb_sync.runs import PHOTOGRAPHS_KEY, PlannedRun, figure_key

_PAGE_WIDTH = 24  # W&B's layout units
_PANEL_HEIGHT = 9


@dataclass
class Section:
    """One run folder's part of its paper's report."""

    results: Results
    rows: dict[str, PlannedRun]
    models: list[PlannedRun]
    overview: PlannedRun


def build_report(sections: list[Section], entity: str, project: str) -> Any:
    results = sections[0].results
    blocks = [wr.TableOfContents()]
    for section in sections:
        blocks += _section_blocks(section)
    return wr.Report(
        project=project,
        entity=entity,
        title=safe_text(f"{results.paper}: {results.title}")[:128],
        description=safe_text(results.citation),
        blocks=blocks,
        width="fixed",
    )


def _section_blocks(section: Section) -> list[Any]:
    results = section.results
    parts = outline(results)
    blocks = [wr.H1(safe_text(run_title(results))), wr.MarkdownBlock(markdown.introduction(results, parts))]
    for table, sheet, terms in zip(results.tables, parts.sheets, parts.sheet_terms, strict=True):
        blocks += [
            wr.H2(safe_text(table.title)),
            wr.MarkdownBlock(markdown.explained_table(sheet, terms)),
        ]
        if table.rows and table.columns:
            blocks.append(_live_table(section, table))
    if results.claims:
        blocks += [wr.H2("Claims"), wr.MarkdownBlock(markdown.claims_table(results, parts))]
    for figure in results.figures:
        if (key := figure_key(figure.id)) in section.overview.pictures:
            blocks += [wr.H2(safe_text(figure.title)), _pictures(section, key, columns=1)]
            if caption := markdown.caption(figure):
                blocks.append(wr.MarkdownBlock(caption))
    if PHOTOGRAPHS_KEY in section.overview.pictures:
        blocks += [wr.H2("Photographs"), _pictures(section, PHOTOGRAPHS_KEY, columns=4)]
    if any(run.history for run in section.models):
        blocks += [wr.H2("Training"), _training(section.models)]
    if results.departures:
        blocks += [wr.H2("Departures from the paper"), wr.MarkdownBlock(markdown.departures_list(results))]
    return [*blocks, wr.H2("Provenance"), wr.MarkdownBlock(markdown.provenance_list(results))]


def _run_set(name: str, runs: list[PlannedRun], **options: Any) -> Any:
    return wr.Runset(name=safe_text(name), filters=f"ID in {[run.id for run in runs]!r}", **options)


def _keys(runs: list[PlannedRun]) -> set[str]:
    return set().union(*(run.keys() for run in runs))


def _side_by_side(panels: list[Any]) -> list[Any]:
    half = _PAGE_WIDTH // 2
    for index, panel in enumerate(panels):
        alone = index == len(panels) - 1 and index % 2 == 0
        y = index // 2 * _PANEL_HEIGHT
        panel.layout = wr.Layout(x=index % 2 * half, y=y, w=_PAGE_WIDTH if alone else half, h=_PANEL_HEIGHT)
    return panels


def _live_table(section: Section, table: Table) -> Any:
    """The run set's own table is the paper's table, which a reader can sort and filter; plots stand above."""
    runs = [section.rows[row] for row in table.rows]
    logged = _keys(runs)
    first = table.columns[0]
    measure = capitalised(column_name(first))
    if better(first.key) < 0:
        measure += " (lower is better)"
    keys = [
        key
        for column in table.columns
        for key in (column.key, f"{column.key}_low", f"{column.key}_high", f"published_{column.key}")
        if key in logged
    ]
    panels = []
    if bars := [key for key in (first.key, f"published_{first.key}") if key in logged]:
        panels.append(wr.BarPlot(title=safe_text(measure), metrics=bars, max_runs_to_show=len(runs)))
    scored = [row for row in table_rows(section.results, table) if row.scores]
    axes = {}
    if len({row.beam for row in scored} - {None}) > 1:
        axes["beam width"] = wr.Config("beam")
    if len({row.ensemble for row in scored} - {None}) > 1:
        axes["ensemble size"] = wr.Config("ensemble")
    if "sentences_per_second" in keys:
        axes["sentences a second"] = wr.SummaryMetric("sentences_per_second")
    for name, axis in axes.items():
        if first.key in logged:
            title = safe_text(f"{measure} by {name}")
            y = wr.SummaryMetric(first.key)
            panels.append(wr.ScatterPlot(title=title, x=axis, y=y, log_x=name != "ensemble size"))
    columns = [
        *(f"config:{name}.value" for name in ("system", "ensemble", "beam", "alpha")),
        *(f"summary:{key}" for key in keys),
    ]
    run_set = _run_set(
        table.title,
        runs,
        pinned_columns=["run:displayName"],
        visible_columns=columns,
        lock_columns=True,
        order=[wr.OrderBy(wr.SummaryMetric(key), ascending=better(key) < 0) for key in keys[:1]],
    )
    return wr.PanelGrid(runsets=[run_set], panels=_side_by_side(panels))


def _pictures(section: Section, key: str, columns: int) -> Any:
    panel = wr.MediaBrowser(media_keys=[key], num_columns=columns, layout=wr.Layout(w=_PAGE_WIDTH, h=16))
    return wr.PanelGrid(
        runsets=[_run_set("Overview", [section.overview])], panels=[panel], hide_run_sets=True
    )


def _training(runs: list[PlannedRun]) -> Any:
    logged = _keys(runs)
    panels = [
        wr.LinePlot(
            title=curve_name(key),
            x="Step",
            y=[key],
            log_y=key.endswith("perplexity"),
            max_runs_to_show=len(runs),
        )
        for key in sorted(logged, key=lambda key: (key.startswith("train/"), key))
        if key.startswith(("train/", "valid/"))
    ]
    if SAMPLES_KEY in logged:
        panels.append(wr.MediaBrowser(title="Validation samples", media_keys=[SAMPLES_KEY], num_columns=1))
    return wr.PanelGrid(runsets=[_run_set("Trained models", runs)], panels=_side_by_side(panels))
