"""Everything that is rendered from results.json, written beside it."""

import hashlib
import re
from pathlib import Path

from datamodules.errors import DataError
from datamodules.stored import write_atomically
from reports.alignments import readable_figures
from reports.curves import training_figures
from reports.exports import table_exports
from reports.files import Skip, file_stem, load_results, record_move, run_folders, say_skipped
from reports.markdown import markdown_report
from reports.outline import outline
from reports.page import compare_page, has_current_title, index_page, report_page
from reports.peers import differences
from reports.schema import Claim, Figure, Results, Row, Table
from reports.wording import origin

# A path's folders, from the root or a home folder down: all that stands before the file's name.
_FOLDERS = re.compile(r"""(?<![^\s'"=(\[,])(?:~?/|[A-Za-z]:\\)(?:[^\s/\\'"]+[/\\])*(?=[^\s/\\'"])""")


def build_report(folder: str | Path) -> Path:
    """Write report.md, figures/, tables/ and report.html, whose path is returned."""
    folder = Path(folder)
    results = load_results(folder)
    record_move(folder)
    results.figures = readable_figures(results, folder)
    figures = [*results.figures, *training_figures(results)]
    pictures = draw_figures(results, figures, folder / "figures")
    for table in results.tables:
        for extension, text in table_exports(results, table).items():
            write_atomically(folder / "tables" / f"{file_stem(table.id)}.{extension}", text)
    parts = outline(results)
    write_atomically(folder / "report.md", markdown_report(results, parts, figures, "figures/"))
    write_atomically(folder / "report.html", report_page(results, parts, folder, pictures))
    return folder / "report.html"


def build_index(store: str | Path, problems: dict[str, str] | None = None) -> Path:
    """Write index.html and compare.html over every run. A damaged run is listed with what is wrong."""
    runs, damaged = {}, dict(problems or {})
    for folder in run_folders(store):
        if folder.name in damaged:
            continue
        try:
            results = load_results(folder)
            if differences(results) and not has_current_title(results):  # a new run has become its peer
                build_report(folder)
            runs[folder.name] = results
        except DataError as error:
            damaged[folder.name] = str(error)
    path = Path(store) / "index.html"
    write_atomically(path, index_page(runs, damaged))
    write_atomically(path.with_name("compare.html"), compare_page(runs))
    return path


def build_all(store: str | Path, skip: Skip = say_skipped) -> list[Path]:
    """Rebuild every run's report, then the index. Returns the pages, the index last."""
    folders = run_folders(store)
    if not folders:
        raise DataError(f"{store} holds no results: run a paper first, or name the store with --out")
    pages = []
    problems = {}
    for folder in folders:
        try:
            pages.append(build_report(folder))
        except (DataError, OSError) as error:
            problems[folder.name] = str(error)
            skip(folder.name, str(error))
    return [*pages, build_index(store, problems)]


def export_summary(folder: str | Path, target: str | Path) -> Path:
    """Write a README.md and its figures for a repository: no test items, photographs or absolute paths."""
    results = load_results(folder)
    provenance = results.provenance
    provenance.command = [_last_name(word) for word in provenance.command]
    provenance.data_checksums = {_last_name(name): value for name, value in provenance.data_checksums.items()}
    results.data.name = _FOLDERS.sub("", results.data.name)
    results.departures = [_FOLDERS.sub("", departure) for departure in results.departures]
    noted: list[Row | Table | Claim] = [*results.rows, *results.tables, *results.claims]
    for item in noted:
        item.note = _FOLDERS.sub("", item.note)
    for claim in results.claims:
        claim.remedy = _FOLDERS.sub("", claim.remedy)
    parts = outline(results)
    parts.differences = [_last_name(difference) for difference in parts.differences]
    parts.warnings = [_FOLDERS.sub("", warning) for warning in parts.warnings]
    figures = [*readable_figures(results, Path(folder)), *training_figures(results)]
    draw_figures(results, figures, Path(target))
    path = Path(target) / "README.md"
    write_atomically(path, markdown_report(results, parts, figures, ""))
    return path


def _last_name(word: str) -> str:
    """A command's word without the folders of an absolute path, which may hold spaces."""
    return re.sub(r"(^|=)(?:~?/|[A-Za-z]:\\)(?:.*[/\\](?=.))?", r"\1", word)


def draw_figures(results: Results, figures: list[Figure], folder: Path) -> dict[str, Path]:
    """Each figure's PNG by id. A file stamped with the same content and drawing code is kept."""
    footer = origin(results)
    drawing_code = Path(__file__).with_name("figures.py").read_bytes()
    paths = {}
    for figure in figures:
        path = paths[figure.id] = folder / f"{file_stem(figure.id)}.png"
        stamp = hashlib.sha256(drawing_code + ascii((footer, figure.model_dump())).encode()).hexdigest()
        if path.is_file() and stamp.encode() in path.read_bytes():
            continue
        from reports.figures import save_figure

        try:
            save_figure(figure, path, footer, stamp)
        except ValueError as error:
            raise DataError(f"figure {figure.id!r} cannot be drawn: {error}") from None
    return paths
