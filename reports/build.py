"""Everything that is rendered from results.json, written beside it."""

import hashlib
import re
from pathlib import Path

from datamodules.errors import DataError
from reports import claims, files, markdown, page, tables, words
from reports.files import load_results, run_folders, write_files, written_files
from reports.schema import Column, CostFigure, Figure, LineFigure, Results, Row, Series, file_stem

SCOREBOARD_FILES = ("scoreboard.md", "headlines.png", "headlines.pdf")
_MOST_CURVES = 10  # that a legend can name


def build_report(folder: Path, warning: str = "") -> Path:
    """Write report.md, figures/, tables/, references.bib and report.html, whose path is returned.

    `warning` is shown before the stored ones, and is not stored.
    """
    results = _load(folder, warning)
    files.record_move(folder)
    figures = _figures(results)
    pictures = _pictures(results, figures, folder, "figures/")
    html = page.report_page(results, figures, folder, pictures)
    write_files(folder, {**pictures, **_documents(results, figures), "report.html": html})
    if "README.md" in written_files(folder):  # it is an export
        build_summary(folder)
    return folder / "report.html"


def build_index(
    store: Path, problems: dict[str, str] | None = None, warnings: dict[str, str] | None = None
) -> Path:
    """Write index.html and compare.html over every run. Both sentences are by the name of a run's folder."""
    runs, damaged = [], dict(problems or {})
    for folder in (folder for folder in run_folders(store) if folder.name not in damaged):
        try:
            runs.append(_load(folder, (warnings or {}).get(folder.name, "")))
        except DataError as error:
            damaged[folder.name] = str(error)
    write_files(store, page.store_pages(claims.in_order(runs), damaged))
    return store / "index.html"


def build_summary(folder: Path) -> Path:
    """Write README.md and its figures beside the results of an export."""
    results = load_results(folder)
    figures = _figures(results)
    write_files(folder, {**_pictures(results, figures, folder, ""), "README.md": _summary(results, figures)})
    return folder / "README.md"


def export_scoreboard(target: Path) -> None:
    """Write scoreboard.md and a picture of the leading findings, of every run that was exported there."""
    from reports.figures import draw_forest  # matplotlib is slow to import

    runs = [load_results(folder) for folder in run_folders(target)]
    leading = claims.leading(claims.scoreboard(runs))
    pictures = {f"headlines.{kind}": drawn for kind, drawn in draw_forest(leading).items()} if leading else {}
    write_files(target, {**pictures, "scoreboard.md": markdown.scoreboard(runs)})


def draw_figures(results: Results, folder: Path) -> list[tuple[Figure, Path]]:
    """Every figure of a run, with its PNG."""
    figures = _figures(results)
    write_files(folder, _pictures(results, figures, folder, "figures/"))
    return [(figure, folder / "figures" / f"{file_stem(figure.id)}.png") for figure in figures]


def edited_renderings(folder: Path) -> list[str] | None:
    """The files that no longer say what results.json says. None if another release laid them out."""
    results, ours = load_results(folder), written_files(folder)
    figures = _figures(results)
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
    passing = (markdown.WARNING, r"\label", "% From")
    lines = [line for line in text.splitlines() if not line.startswith(passing)]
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
    pictures: dict[str, bytes] = {}
    footer = words.origin(results)
    drawing_code = Path(__file__).with_name("figures.py").read_bytes()
    for figure in figures:
        stem = prefix + file_stem(figure.id)
        paths = {kind: folder / f"{stem}.{kind}" for kind in ("pdf", "png")}
        drawn = {kind: path.read_bytes() for kind, path in paths.items() if path.is_file()}
        stamp = hashlib.sha256(drawing_code + ascii((footer, figure)).encode()).hexdigest()
        if len(drawn) < len(paths) or stamp.encode() not in drawn["png"]:
            from reports.figures import draw  # matplotlib is slow to import

            try:
                drawn = draw(figure, footer, stamp)
            except ValueError as error:
                raise DataError(f"figure {figure.id!r} cannot be drawn: {error}") from None
        pictures |= {f"{stem}.{kind}": content for kind, content in drawn.items()}
    return pictures


def _figures(results: Results) -> list[Figure]:
    """The grid's, the stored ones and the training curves, less those with nothing to draw."""
    of_grid: list[LineFigure] = []
    for table in results.tables:
        if table.id == table.kind == "grid" and table.columns:
            quality, chosen = table.columns[0], tables.chosen_row(results, table)
            rows = [row for row in tables.table_rows(results, table) if tables.ours(row, quality) is not None]
            of_grid += [
                _by_cost([row for row in rows if tables.ours(row, tables.COST)], quality, chosen),
                _by_axis(rows, quality, chosen, "beam"),
                _by_axis(tables.distinct_cells(results, rows), quality, chosen, "ensemble"),
            ]
    of_grid = [figure for figure in of_grid if len({x for series in figure.series for x in series.x}) > 1]
    stored = [f for f in results.figures if f.kind != "alignments" or not all(p.is_empty for p in f.panels)]
    return [*of_grid, *stored, *_training_figures(results)]


def _by_cost(rows: list[Row], quality: Column, chosen: Row | None) -> CostFigure:
    places = {row.id: (tables.ours(row, tables.COST), tables.ours(row, quality)) for row in rows}
    lines, series = tables.grid_lines(rows, "beam"), []
    for label, line in lines.items():
        x, y = zip(*(places[row.id] for row in line.values()), strict=True)
        series.append(Series(label=label, x=x, y=y))
    return CostFigure(
        id="grid-by-cost",
        title=f"{words.heading(quality)} against the cost of decoding",
        caption="Test scores. The grey frontier joins the cells that no cheaper one beats.",
        x_label="Decoder steps a sentence. Each circle holds its beam width.",
        y_label=words.heading(quality),
        log_x=True,
        series=series,
        beams=[list(line) for line in lines.values()],
        choice=places.get(chosen.id) if chosen else None,
    )


def _by_axis(rows: list[Row], quality: Column, chosen: Row | None, across: str) -> LineFigure:
    """Paired bars where there is a choice, since most of a cell's own interval is common to all cells."""
    places, series = sorted({getattr(row, across) or 1 for row in rows}), []
    level = chosen and tables.ours(chosen, quality) or 0
    for label, line in tables.grid_lines(rows, across).items():
        y = [tables.ours(row, quality) for row in line.values()]
        series.append(Series(label=label, x=[places.index(at) for at in line], y=y))
        bars = [row.against_choice if chosen else row.intervals.get(quality.key) for row in line.values()]
        if len(ends := [(level + bar[0], level + bar[1]) for bar in bars if bar]) == len(y):
            series[-1].low, series[-1].high = map(list, zip(*ends, strict=True))
    name, axis = ("beam", "Beam width") if across == "beam" else ("size", "Ensemble size")
    paired = "paired with the choice, which has none" if chosen else "over test items"
    return LineFigure(
        id=f"grid-by-{name}",
        title=f"{words.heading(quality)} against {axis.lower()}",
        caption=f"The bars are 95% intervals {paired}." if any(line.low for line in series) else "",
        x_label=axis,
        y_label=words.heading(quality),
        x_ticks=list(map(str, places)),
        series=series,
    )


def _training_figures(results: Results) -> list[LineFigure]:
    many = len(results.training) > _MOST_CURVES
    first = min((model.seed for model in results.training), default=0)
    ending = f", seed {first}" if many else ""
    models = [model for model in results.training if model.seed == first or not many]
    logged = {key for model in models for key, curve in model.curves.items() if len(curve) > 1}
    return [
        LineFigure(
            id=f"training-{key}",
            title=words.curve_name(key),
            caption="The first seed only." if many else "",
            x_label="Step",
            y_label=words.capitalised(words.metric_name(key.partition("/")[2])),
            log_y=key.endswith("perplexity"),
            series=[
                Series(label=model.name.removesuffix(ending), x=[*dict(curve)], y=[*dict(curve).values()])
                for model in models
                if (curve := model.curves.get(key))
            ],
        )
        for key in sorted(logged)
        if key == "train/loss" or key.startswith("valid/")
    ]
