"""Everything that is rendered from results.json, written beside it."""

import contextlib
import hashlib
import re
import shlex
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import write_atomically
from reports.alignments import readable_figures
from reports.citations import bibtex
from reports.curves import training_figures
from reports.exports import table_exports
from reports.files import Skip, file_stem, load_results, record_move, run_folders, say_skipped, write_files
from reports.markdown import markdown_report, markdown_scoreboard
from reports.outline import Outline, outline
from reports.page import compare_page, has_current_title, index_page, report_page
from reports.peers import differences
from reports.schema import AlignmentFigure, Figure, Results
from reports.scoreboard import Scoreboard, headlines, scoreboard
from reports.wording import origin

# A path's folders, from the root or a home folder down: all that stands before the file's name.
_FOLDERS = re.compile(r"""(?<![^\s'"=(\[,])(?:~?/|[A-Za-z]:\\)(?:[^\s/\\'"]+[/\\])*(?=[^\s/\\'"])""")


def build_report(folder: str | Path, warning: str = "") -> Path:
    """Write report.md, figures/, tables/, references.bib and report.html, whose path is returned.

    `warning` is shown before the stored ones, and is not stored.
    """
    folder = Path(folder)
    results = _load(folder, warning)
    record_move(folder)
    results.figures = readable_figures(results, folder)
    figures = [*results.figures, *training_figures(results)]
    parts = outline(results)
    pictures = draw_figures(results, _with_claims(figures, parts), folder / "figures")
    for table in results.tables:
        for extension, text in table_exports(results, table).items():
            write_files(folder, {f"tables/{file_stem(table.id)}.{extension}": text})
    if entries := bibtex(results):
        write_files(folder, {"references.bib": entries})
    write_files(folder, {"report.md": markdown_report(results, parts, figures, "figures/")})
    write_files(folder, {"report.html": report_page(results, parts, folder, pictures)})
    return folder / "report.html"


def _load(folder: Path, warning: str) -> Results:
    results = load_results(folder)
    if warning:
        results.warnings.insert(0, warning)
    return results


def build_index(
    store: str | Path, problems: dict[str, str] | None = None, warnings: dict[str, str] | None = None
) -> Path:
    """Write index.html and compare.html over every run. A damaged run is listed with what is wrong."""
    runs, damaged = {}, dict(problems or {})
    for folder in run_folders(store):
        if folder.name in damaged:
            continue
        try:
            warning = (warnings or {}).get(folder.name, "")
            results = _load(folder, warning)
            if differences(results) and not has_current_title(results):  # a new run has become its peer
                build_report(folder, warning)
            runs[folder.name] = results
        except DataError as error:
            damaged[folder.name] = str(error)
    path = Path(store) / "index.html"
    write_files(Path(store), {"index.html": index_page(runs, damaged), "compare.html": compare_page(runs)})
    return path


def build_all(
    store: str | Path, skip: Skip = say_skipped, warnings: dict[str, str] | None = None
) -> list[Path]:
    """Rebuild every run's report, then the index. Returns the pages, the index last.

    `warnings` has a sentence for some runs, by the name of their folder.
    """
    folders = run_folders(store)
    if not folders:
        raise DataError(f"{store} holds no results: run a paper first, or name the store with --out")
    pages = []
    problems = {}
    for folder in folders:
        try:
            pages.append(build_report(folder, (warnings or {}).get(folder.name, "")))
        except (DataError, OSError) as error:
            problems[folder.name] = str(error)
            skip(folder.name, str(error))
    return [*pages, build_index(store, problems, warnings)]


def export_summary(folder: str | Path, target: str | Path) -> Path:
    """Write a README.md and its figures for a repository: no test items, photographs or absolute paths."""
    stored = load_results(folder)
    results = without_private_parts(stored)
    parts = outline(results)
    parts.differences = [_last_name(difference) for difference in differences(stored)]
    figures = [*readable_figures(results, Path(folder)), *training_figures(results)]
    draw_figures(results, _with_claims(figures, parts), Path(target), with_pdf=False)
    path = Path(target) / "README.md"
    write_atomically(path, markdown_report(results, parts, figures, ""))
    return path


def export_scoreboard(target: str | Path) -> Path:
    """Write scoreboard.md, scoreboard.png and headlines.png, of every run that has been exported there."""
    runs = {folder.name: load_results(folder) for folder in run_folders(target)}
    board = scoreboard(runs)
    for picture in (board, headlines(runs)):
        _draw(picture, Path(target), "", with_pdf=False)
    path = Path(target) / "scoreboard.md"
    write_atomically(path, markdown_scoreboard(board))
    return path


def without_private_parts(results: Results) -> Results:
    """A copy that names no folder of this machine but in `dir`, and has no figure of real sentences."""
    stored = results.model_dump()
    stored["provenance"] = _each_text(stored["provenance"], _last_name)
    for needs in (claim["needs"] for claim in stored["claims"]):
        if needs and needs["command"]:
            with contextlib.suppress(ValueError):  # a command with a stray quote is treated as prose
                needs["command"] = shlex.join(_last_name(word) for word in shlex.split(needs["command"]))
    public = Results.model_validate(_each_text(stored, partial(_FOLDERS.sub, "")) | {"dir": results.dir})
    if not public.data.synthetic:
        public.figures = [figure for figure in public.figures if not isinstance(figure, AlignmentFigure)]
    return public


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_each_text(key, change): _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _last_name(word: str) -> str:
    """A command's word without the folders of an absolute path, which may hold spaces."""
    return re.sub(r"(^|=)(?:~?/|[A-Za-z]:\\)(?:.*[/\\](?=.))?", r"\1", word)


def _with_claims(figures: list[Figure], parts: Outline) -> Sequence[Figure | Scoreboard]:
    return [parts.picture, *figures] if isinstance(parts.picture, Scoreboard) else figures


def draw_figures(
    results: Results, figures: Sequence[Figure | Scoreboard], folder: Path, with_pdf: bool = True
) -> dict[str, Path]:
    """Each figure's PNG by id."""
    return {figure.id: _draw(figure, folder, origin(results), with_pdf) for figure in figures}


def _draw(figure: Figure | Scoreboard, folder: Path, footer: str, with_pdf: bool) -> Path:
    """Files are kept if the PNG is stamped with the same content and drawing code."""
    png = folder / f"{file_stem(figure.id)}.png"
    paths = [png.with_suffix(".pdf"), png] if with_pdf else [png]  # the stamped one is written last
    drawing_code = Path(__file__).with_name("figures.py").read_bytes()
    stamp = hashlib.sha256(drawing_code + ascii((footer, figure)).encode()).hexdigest()
    if all(path.is_file() for path in paths) and stamp.encode() in png.read_bytes():
        return png
    from reports.figures import save_figure  # matplotlib is slow to import

    try:
        save_figure(figure, paths, footer, stamp)
    except ValueError as error:
        raise DataError(f"figure {figure.id!r} cannot be drawn: {error}") from None
    return png
