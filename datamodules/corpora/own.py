"""A user's own corpus: one file, two aligned files, or a folder of splits."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.corpora import wmt14
from datamodules.corpora.folder import PAIR_SUFFIXES, inspect_folder, side_of
from datamodules.corpora.readers import inspect_aligned, inspect_file
from datamodules.corpora.source import CorpusSource, Part
from datamodules.errors import DataError
from datamodules.files import unread_files
from datamodules.languages import UNKNOWN_LANGS, Langs, checked_langs, language_of, without_variants
from datamodules.text import clean_line, code_page_note, code_page_of, plain_name, read_lines, refuse_pipe


def open_corpus(paths: Sequence[str | Path], langs: Sequence[str] | None = None) -> CorpusSource:
    """Work out how to read `paths`. Without `langs`, the names of files, columns or keys decide."""
    wanted = None if langs is None else checked_langs(langs)
    found = [_existing(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    name = clean_line(" + ".join(path.name for path in found))
    if len(found) == 1 and found[0].is_dir():
        if not (source := wmt14.open_folder(found[0], wanted)):
            parts, wanted = inspect_folder(found[0], wanted)
            source = _source(name, wanted, parts)
        read = [path for part in source.parts for path in part.paths]
        return replace(source, unread=tuple(map(str, unread_files(found[0], read))))
    if len(found) == 1:
        parts, wanted = inspect_file(found[0], "train", wanted)
    elif len(found) == 2 and not any(path.is_dir() for path in found):
        parts, wanted = _two_files(found, wanted)
    else:
        raise DataError("A corpus is one file, two files that are aligned line by line, or one folder.")
    return _source(name, wanted, parts)


def _source(name: str, langs: Langs | None, parts: list[Part]) -> CorpusSource:
    texts = (path for part in parts if part.form != "parquet" for path in part.paths)
    code_pages = {path: page for path in dict.fromkeys(texts) if (page := code_page_of(path))}
    notes = [code_page_note(Path(path).name, page) for path, page in code_pages.items()]
    # In the fingerprint, so that text which a store holds as misread Windows-1252 is prepared again.
    version = " ".join(page for page in code_pages.values() if page != "Windows-1252")
    return CorpusSource.of(name, "own", langs or UNKNOWN_LANGS, parts, notes, version=version)


def _existing(given: str | Path) -> Path:
    path = Path(given).expanduser()
    refuse_pipe(path)
    try:
        if path.is_dir():
            return path.resolve()
        if path.is_file():
            return path.absolute()
    except OSError as error:
        raise DataError(f"Cannot read {given}: {error.strerror}.") from error
    raise DataError(f"{given} does not exist.")


def _two_files(paths: list[Path], langs: Langs | None) -> tuple[list[Part], Langs | None]:
    if paths[0].samefile(paths[1]):
        raise DataError(f"{paths[0]} was given twice. Give the source's file, then the target's.")
    for path in paths:
        lines = [line for line in islice(read_lines(path), 50) if line.strip()]
        tabbed = len(lines) > 1 and all("\t" in line.strip() for line in lines)
        if tabbed or plain_name(path).lower().endswith(PAIR_SUFFIXES):
            raise DataError(
                f"{path} looks like a table, but two files must each hold one plain sentence a line. "
                "For ready-made splits, give their folder, with the files named train, valid and test."
            )
    first, second = (side[1] if (side := side_of(path, langs)) else None for path in paths)
    if first and second and first != second:
        if langs is None:
            langs = without_variants(first, second)
        elif first != langs[0] and [language_of(second), language_of(first)] == list(map(language_of, langs)):
            paths = paths[::-1]  # the names are surer than the order
    return [inspect_aligned(paths, "train")], langs
