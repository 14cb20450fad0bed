"""Everything that is rendered from results.json, written beside it."""

import hashlib
import re
from pathlib import Path

from datamodules.errors import DataError
from reports import claims, files, markdown, page, tables, words
from reports.files import load_results, run_folders, write_files, written_files
from reports.outputs import readable_figures
from reports.schema import Column, CostFigure, Figure, LineFigure, Point, Results, Row, Series, file_stem

SCOREBOARD_FILES = ("scoreboard.md", "headlines.png", "headlines.pdf")
_MOST_CURVES = 10  # that a legend can name
_COST = "decoder_steps"


def build_report(folder: str | Path, warning: str = "") -> Path:
    """Write report.md, figures/, tables/, references.bib and report.html, whose path is returned.

    `warning` is shown before the stored ones, and is not stored.
    """
    folder = Path(folder)
    results = _load(folder, warning)
    files.record_move(folder)
    figures = _figures(results, folder)
    pictures = _pictures(results, figures, folder, "figures/")
    html = page.report_page(results, figures, folder, pictures)
    write_files(folder, {**pictures, **_documents(results, figures), "report.html": html})
    if "README.md" in written_files(folder):  # it is an export
        build_summary(folder)
    return folder / "report.html"


def build_index(
    store: str | Path, problems: dict[str, str] | None = None, warnings: dict[str, str] | None = None
) -> Path:
    """Write index.html and compare.html over every run. A damaged run is listed with what is wrong."""
    runs, damaged = [], dict(problems or {})
    for folder in run_folders(store):
        try:
            if folder.name not in damaged:
                runs.append(_load(folder, (warnings or {}).get(folder.name, "")))
        except DataError as error:
            damaged[folder.name] = str(error)
    runs.sort(key=claims.precedence)
    write_files(
        Path(store), {"index.html": page.index_page(runs, damaged), "compare.html": page.compare_page(runs)}
    )
    return Path(store) / "index.html"


def build_all(
    store: str | Path, skip: files.Skip = files.say_skipped, warnings: dict[str, str] | None = None
) -> list[Path]:
    """Rebuild every run's report, then the index. Returns the pages, the index last.

    `warnings` has a sentence for some runs, by the name of their folder.
    """
    pages, problems = [], {}
    for folder in run_folders(store):
        try:
            pages.append(build_report(folder, (warnings or {}).get(folder.name, "")))
        except (DataError, OSError) as error:
            problems[folder.name] = str(error)
            skip(folder.name, str(error))
    return [*pages, build_index(store, problems, warnings)]


def build_summary(folder: str | Path) -> Path:
    """Write README.md and its figures beside the results of an export."""
    folder = Path(folder)
    results = load_results(folder)
    figures = _figures(results, folder)
    write_files(folder, {**_pictures(results, figures, folder, ""), "README.md": _summary(results, figures)})
    return folder / "README.md"


def export_scoreboard(target: str | Path) -> Path:
    """Write scoreboard.md and a picture of the leading findings, of every run that was exported there."""
    runs = [load_results(folder) for folder in run_folders(target)]
    pictures = {}
    if leading := claims.leading(claims.scoreboard(runs)):
        from reports.figures import draw_forest  # matplotlib is slow to import

        pictures = {f"headlines.{kind}": content for kind, content in draw_forest(leading).items()}
    write_files(Path(target), {**pictures, "scoreboard.md": markdown.scoreboard(runs)})
    return Path(target) / "scoreboard.md"


def draw_figures(results: Results, folder: Path) -> list[tuple[Figure, Path]]:
    """Every figure of a run, with its PNG."""
    figures = _figures(results, folder)
    write_files(folder, _pictures(results, figures, folder, "figures/"))
    return [(figure, folder / "figures" / f"{file_stem(figure.id)}.png") for figure in figures]


def edited_renderings(folder: str | Path) -> list[str] | None:
    """The files that no longer say what results.json says. None if another release laid them out."""
    folder = Path(folder)
    results, ours = load_results(folder), written_files(folder)
    figures = _figures(results, folder)
    expected = {"README.md": _summary(results, figures), **_documents(results, figures)}
    stored = {
        name: (folder / name).read_text("utf-8", "replace")
        for name in [*expected, "report.html"]
        if name in ours and (folder / name).is_file()
    }
    if not any(markdown.LAYOUT in text for text in stored.values()):
        return None
    html = stored.pop("report.html", None)
    edited = [name for name, text in stored.items() if _substance(text) != _substance(expected[name])]
    if html is not None and not all(part in html for part in page.findings(results)):
        edited.append("report.html")
    return edited


def _substance(text: str) -> list[str]:
    """Without what depends on the folder's name, on a passing warning, or on how wide a letter is counted."""
    lines = (
        line for line in text.splitlines() if not line.startswith((markdown.WARNING, r"\label", "% From"))
    )
    return re.sub("--+", "--", " ".join(lines)).split()


def _load(folder: Path, warning: str) -> Results:
    results = load_results(folder)
    if warning:
        results.warnings.insert(0, warning)
    return results


def _documents(results: Results, figures: list[Figure]) -> dict[str, str]:
    documents = {"report.md": markdown.report(results, figures, "figures/", "../index.html")}
    for table in results.tables:
        exports = tables.exports(results, table)
        documents |= {f"tables/{file_stem(table.id)}.{kind}": text for kind, text in exports.items()}
    if entries := words.bibtex(results):
        documents["references.bib"] = entries
    return documents


def _summary(results: Results, figures: list[Figure]) -> str:
    return markdown.report(results, figures, "", "../scoreboard.md")


def _pictures(results: Results, figures: list[Figure], folder: Path, prefix: str) -> dict[str, bytes]:
    """By their names in `folder`. A figure is kept if its PNG is stamped with the same content and code."""
    pictures, footer = {}, words.origin(results)
    drawing_code = Path(__file__).with_name("figures.py").read_bytes()
    for figure in figures:
        names = {kind: f"{prefix}{file_stem(figure.id)}.{kind}" for kind in ("pdf", "png")}
        drawn = {
            kind: (folder / name).read_bytes() for kind, name in names.items() if (folder / name).is_file()
        }
        stamp = hashlib.sha256(drawing_code + ascii((footer, figure)).encode()).hexdigest()
        if len(drawn) < len(names) or stamp.encode() not in drawn["png"]:
            from reports.figures import draw  # matplotlib is slow to import

            try:
                drawn = draw(figure, footer, stamp)
            except ValueError as error:
                raise DataError(f"figure {figure.id!r} cannot be drawn: {error}") from None
        pictures |= {names[kind]: content for kind, content in drawn.items()}
    return pictures


def _figures(results: Results, folder: Path) -> list[Figure]:
    of_grid: list[LineFigure] = []
    for table in results.tables:
        if table.id == table.kind == "grid" and table.columns:
            quality = table.columns[0]
            rows = [row for row in tables.table_rows(results, table) if tables.ours(row, quality) is not None]
            of_grid += [
                _by_cost(rows, quality, tables.chosen_row(results, table)),
                _by_axis(rows, quality, "beam", "grid-by-beam", "Beam width"),
                _by_axis(rows, quality, "ensemble", "grid-by-size", "Ensemble size"),
            ]
    of_grid = [figure for figure in of_grid if len({x for series in figure.series for x in series.x}) > 1]
    return [*of_grid, *readable_figures(results, folder), *_training_figures(results)]


def _by_cost(rows: list[Row], quality: Column, chosen: Row | None) -> CostFigure:
    points = {
        row.id: Point(x=row.scores[_COST], y=row.scores[quality.key], label=f"beam {row.beam}")
        for row in rows
        if row.scores and row.scores.get(_COST, 0) > 0
    }
    series = []
    for label, line in tables.grid_lines([row for row in rows if row.id in points], "beam").items():
        cells = [points[row.id] for row in line.values()]
        series.append(Series(label=label, x=[cell.x for cell in cells], y=[cell.y for cell in cells]))
    name = words.capitalised(words.column_name(quality))
    return CostFigure(
        id="grid-by-cost",
        title=f"{name} against the cost of decoding",
        caption="The scores are on the test set. No cheaper cell scores more than one on the frontier.",
        x_label="Decoder steps a sentence",
        y_label=name,
        log_x=True,
        series=series,
        points=list(points.values()),
        choice=points.get(chosen.id) if chosen else None,
    )


def _by_axis(rows: list[Row], quality: Column, across: str, figure_id: str, axis: str) -> LineFigure:
    places, series = sorted({getattr(row, across) or 1 for row in rows}), []
    for label, line in tables.grid_lines(rows, across).items():
        y = [tables.ours(row, quality) for row in line.values()]
        ends = [row.intervals[quality.key] for row in line.values() if quality.key in row.intervals]
        low, high = map(list, zip(*ends, strict=True)) if len(ends) == len(y) else (None, None)
        series.append(Series(label=label, x=[places.index(at) for at in line], y=y, low=low, high=high))
    name = words.capitalised(words.column_name(quality))
    return LineFigure(
        id=figure_id,
        title=f"{name} against {axis.lower()}",
        caption="The bars are 95% intervals over test items." if any(line.low for line in series) else "",
        x_label=axis,
        y_label=name,
        x_ticks=list(map(str, places)),
        series=series,
    )


def _training_figures(results: Results) -> list[LineFigure]:
    models, caption = results.training, ""
    if len(models) > _MOST_CURVES and len({model.seed for model in models}) > 1:
        first = min(model.seed for model in models)
        models, caption = [model for model in models if model.seed == first], "The first seed only."
    logged = {key for model in models for key, curve in model.curves.items() if len(curve) > 1}
    return [
        LineFigure(
            id=f"training-{key}",
            title=words.curve_name(key),
            caption=caption,
            x_label="Step",
            y_label=words.capitalised(words.metric_name(key.partition("/")[2])),
            log_y=key.endswith("perplexity"),
            series=[
                Series(label=model.name, x=[step for step, _ in curve], y=[value for _, value in curve])
                for model in models
                if (curve := model.curves.get(key))
            ],
        )
        for key in sorted(logged)
        if key == "train/loss" or key.startswith("valid/")
    ]
