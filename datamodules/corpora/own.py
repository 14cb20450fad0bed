"""A user's own corpus: one file, two aligned files, or a folder of splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from datamodules.corpora import wmt14
from datamodules.corpora.columns import inspect_table
from datamodules.corpora.languages import UNKNOWN_LANGS, checked_langs, choose_sides, file_label, primary
from datamodules.corpora.records import inspect_json, inspect_parquet
from datamodules.corpora.source import CorpusSource, Langs, Part
from datamodules.corpora.tmx import inspect_tmx
from datamodules.errors import DataError
from datamodules.text import clean_line, open_binary, plain_name, read_blocks, read_lines

_PAIR_SUFFIXES = (".tsv", ".csv", ".tab", ".jsonl", ".ndjson", ".json", ".tmx", ".parquet")
_TEXT_SUFFIXES = (".txt", ".text", ".sgm")
_SPLIT_NAMES = {
    "train": ("train", "training"),
    "valid": ("valid", "validation", "val", "dev", "devel", "development"),
    "test": ("test", "testing", "tst", "devtest"),
}
_NOT_DATA = re.compile(r"(?i)^[._~]|readme|licen[cs]e|_about|^dataset_info|~$")


def open_corpus(paths: Sequence[str | Path], langs: Sequence[str] | None = None) -> CorpusSource:
    """Work out how to read `paths`. Without `langs`, the names of files, columns or keys decide."""
    wanted = None if langs is None else checked_langs(langs)
    found = [_existing(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if len(found) == 1 and found[0].is_dir():
        if wmt := wmt14.open_folder(found[0], wanted):
            return wmt
        parts, wanted = _folder(found[0], wanted)
    elif len(found) == 1:
        part, wanted = _file(found[0], "train", wanted)
        parts = [part]
    elif len(found) == 2 and not any(path.is_dir() for path in found):
        part, wanted = _two_files(found, wanted)
        parts = [part]
    else:
        raise DataError("A corpus is one file, two files that are aligned line by line, or one folder.")
    name = clean_line(" + ".join(path.name for path in found))
    return CorpusSource.of(name, "own", wanted or UNKNOWN_LANGS, parts)


def _existing(given: str | Path) -> Path:
    path = Path(given).expanduser()
    try:
        if path.is_dir():
            return path.resolve()
        if path.is_file():
            return path.absolute()
        exists = path.exists()
    except OSError as error:
        raise DataError(f"Cannot read {given}: {error.strerror}.") from error
    if exists:
        raise DataError(f"{given} is a pipe or a device. A corpus is read more than once: save it to a file.")
    raise DataError(f"{given} does not exist.")


def _file(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    """The content decides the form, since files are so often called .txt."""
    with open_binary(path) as stream:
        if stream.read(4) == b"PAR1":
            return inspect_parquet(path, split, langs)
    head = next(read_blocks(path), b"")[:4096]
    suffix = Path(plain_name(path)).suffix.lower()
    if suffix == ".tmx" or re.match(rb"\s*<(\?xml|tmx\b|!DOCTYPE\s+tmx)", head):
        return inspect_tmx(path, split, langs)
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(rb'\s*(\[\s*)?\{\s*"[^"]*"\s*:', head):
        return inspect_json(path, split, langs)
    return inspect_table(path, split, langs)


def _two_files(paths: list[Path], langs: Langs | None) -> tuple[Part, Langs | None]:
    if paths[0].samefile(paths[1]):
        raise DataError(f"{paths[0]} was given twice. Give the source's file, then the target's.")
    for path in paths:
        lines = [line for line in islice(read_lines(path), 50) if line.strip()]
        tabbed = len(lines) > 1 and all("\t" in line.strip() for line in lines)
        if tabbed or plain_name(path).lower().endswith(_PAIR_SUFFIXES):
            raise DataError(
                f"{path} looks like a table, but two files must each hold one plain sentence a line. "
                "For ready-made splits, give their folder, with the files named train, valid and test."
            )
    first, second = (side[1] if (side := _side(path, langs)) else None for path in paths)
    if first and second and first != second:
        if langs is None:
            langs = first, second
        elif first != langs[0] and [primary(second), primary(first)] == list(map(primary, langs)):
            paths = paths[::-1]  # the names are surer than the order
    return Part("train", "aligned", tuple(map(str, paths))), langs


def _side(path: Path, langs: Langs | None) -> tuple[str, str] | None:
    """(The name it shares with its partner, its language), if the file is named as one side."""
    name = plain_name(path)
    if name.lower().endswith(_PAIR_SUFFIXES):
        return None
    return file_label(Path(name).stem if name.lower().endswith(_TEXT_SUFFIXES) else name, langs)


def _folder(folder: Path, langs: Langs | None) -> tuple[list[Part], Langs | None]:
    groups = _groups(folder, langs)
    if not groups and (inner := _inner_folder(folder, langs)):
        return _folder(inner, langs)
    splits = {name: _split_of(name) for name in groups}
    if not any(splits.values()) and len(groups) == 1:
        splits = dict.fromkeys(groups, "train")
    if "train" not in splits.values():
        listed = (
            ", ".join(sorted(path.name for files in groups.values() for path in files)[:8]) or "no corpus"
        )
        raise DataError(
            f"{folder} holds {listed}, and nothing named train. Give the corpus's file or two files, or name "
            "the splits like train.tsv, valid.tsv and test.tsv, or train.en and train.fr."
        )
    parts = []
    for name in sorted((name for name in groups if splits[name]), key=lambda name: splits[name] != "train"):
        split, paths, labels = str(splits[name]), list(groups[name]), list(groups[name].values())
        if len(paths) == 1 and labels[0] and not _has_columns(paths[0]):
            raise DataError(f"{paths[0]} has no partner in the other language.")
        if len(paths) == 1:
            part, langs = _file(paths[0], split, langs)
        elif all(labels):
            source, target, langs = choose_sides(labels, langs, f"{folder} ({name or 'its files'})")
            part = Part(split, "aligned", (str(paths[source]), str(paths[target])))
        else:
            raise DataError(
                f"{folder} holds {name} in more than one form ({paths[0].name}, {paths[1].name})."
            )
        parts.append(part)
    return parts, langs


def _inner_folder(folder: Path, langs: Langs | None) -> Path | None:
    """Archives unpack into one folder, and Hugging Face keeps each language pair in its own."""
    inner = [path for path in folder.iterdir() if path.is_dir() and not _NOT_DATA.search(path.name)]
    if len(inner) > 1 and langs:
        inner = [path for path in inner if set(path.name.lower().split("-")) == set(langs)]
    return inner[0] if len(inner) == 1 and not inner[0].is_symlink() else None


def _groups(folder: Path, langs: Langs | None) -> dict[str, dict[Path, str | None]]:
    """The folder's corpora by name, each with its files and their languages."""
    try:
        entries = sorted(folder.iterdir())
        entries += [
            path for sub in entries if sub.is_dir() and _split_of(sub.name) for path in sorted(sub.iterdir())
        ]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    groups: dict[str, dict[Path, str | None]] = defaultdict(dict)
    for path in entries:
        if path.is_file() and not _NOT_DATA.search(path.name):
            within = "" if path.parent == folder else f"{path.parent.name}/"
            if side := _side(path, langs):
                groups[within + side[0]][path] = side[1]
            elif plain_name(path).lower().endswith(_PAIR_SUFFIXES + _TEXT_SUFFIXES):
                groups[within + Path(plain_name(path)).stem][path] = None
    return groups


def _has_columns(path: Path) -> bool:
    return any("\t" in line.strip() for line in islice(read_lines(path), 5))


def _split_of(name: str) -> str | None:
    tokens = re.findall("[a-z]+", name.lower())
    return next((split for token in tokens for split, names in _SPLIT_NAMES.items() if token in names), None)
