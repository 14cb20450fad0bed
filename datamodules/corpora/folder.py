"""A folder as it was downloaded: which of its files are a corpus, and which split each one is."""

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path

from datamodules.corpora.forms import form_of
from datamodules.corpora.readers import inspect_aligned, inspect_file, read_rows
from datamodules.corpora.source import Part
from datamodules.errors import DataError
from datamodules.languages import Langs, choose_sides, file_label, language_of
from datamodules.splits import splits_in
from datamodules.text import plain_name, read_lines

PAIR_SUFFIXES = (".tsv", ".csv", ".tab", ".jsonl", ".ndjson", ".json", ".tmx", ".parquet")
NOT_DATA = re.compile(r"(?i)^[._~]|readme|licen[cs]e|_about|^dataset_info|~$")

_TEXT_SUFFIXES = (".txt", ".text", ".sgm", ".sgml", ".xml")
_FOREIGN_SUFFIXES = (".xlf", ".xliff", ".sdlxliff", ".po", ".srt", ".vtt")
# What preprocessing scripts add to a name, as in train.tok.clean.bpe.32000.en.
_PROCESSED = re.compile(
    r"(?i)[._-](a?tok|tokeni[sz]ed|tc|true|lc|low|norm|clean|shuf|(bpe|spm?)([._-]?\d+k?)?)(?![a-z\d])"
)
_ROLE = re.compile(r"(?i)[.-](src|ref([.-][a-z])?)$")  # WMT's newstest2014-src.en.sgm and -ref.fr.sgm
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_COMPARED_PAIRS = 5

_Group = dict[Path, str | None]  # one corpus's files, each with its language


def inspect_folder(folder: Path, langs: Langs | None) -> tuple[list[Part], Langs | None]:
    groups = _groups(folder, langs)
    if not groups and (inner := _inner_folder(folder, langs)):
        return inspect_folder(inner, langs)
    splits = _splits(_least_processed(list(groups)), langs)
    if "train" not in splits.values():
        for path in folder.iterdir():
            if plain_name(path).lower().endswith(_FOREIGN_SUFFIXES):
                form_of(path)  # says how to convert it
        listed = ", ".join(sorted(path.name for files in groups.values() for path in files)[:8])
        raise DataError(
            f"{folder} holds {listed or 'no corpus'}, and nothing named train. Give the corpus's file or two "
            "files, or name the splits like train.tsv, valid.tsv and test.tsv, or train.en and train.fr."
        )
    found: dict[str, list[Part]] = {}
    for name in sorted(splits, key=lambda name: splits[name] != "train"):
        partnered = any(splits[other] == splits[name] and len(groups[other]) > 1 for other in splits)
        if partnered and _is_one_side(groups[name]):
            continue  # monolingual text, as IWSLT supplies beside its pairs
        found[name], langs = _parts(folder, name, groups[name], splits[name], langs)
    return [part for name in _without_copies(found) for part in found[name]], langs


def side_of(path: Path, langs: Langs | None) -> tuple[str, str] | None:
    """(The name it shares with its partner, its language), if the file is named as one side."""
    name = plain_name(path)
    if name.lower().endswith(PAIR_SUFFIXES + _FOREIGN_SUFFIXES):
        return None
    side = file_label(Path(name).stem if name.lower().endswith(_TEXT_SUFFIXES) else name, langs)
    return side and (_ROLE.sub("", side[0]), side[1])


def _is_one_side(group: _Group) -> bool:
    (path, lang), *others = group.items()
    return bool(lang) and not others and not any("\t" in line.strip() for line in islice(read_lines(path), 5))


def _parts(
    folder: Path, name: str, group: _Group, split: str, langs: Langs | None
) -> tuple[list[Part], Langs | None]:
    # OPUS puts a description of its corpus beside the two sides.
    paths = [path for path in group if group[path] or path.suffix != ".xml" or len(group) < 3]
    if len(paths) == 1:
        if _is_one_side(group):
            raise DataError(f"{paths[0]} has no partner in the other language.")
        return inspect_file(paths[0], split, langs)
    if split != "train":  # WMT gives a test set both plain and in markup, and with several references
        first = {group[path]: path for path in sorted(paths, key=lambda p: (len(p.name), p), reverse=True)}
        paths = [path for path in paths if group[path] and first[group[path]] == path] or paths
    if not all(group[path] for path in paths):
        raise DataError(f"{folder} holds {name} in more than one form ({paths[0].name}, {paths[1].name}).")
    where = f"{folder} ({name or 'its files'})"
    source, target, langs = choose_sides([group[path] for path in paths], langs, where)
    return [inspect_aligned([paths[source], paths[target]], split)], langs


def _splits(names: list[str], langs: Langs | None) -> dict[str, str]:
    """The split of each corpus that is to be read."""
    splits = {name: found[0] for name in names if (found := splits_in(name))}
    if "train" not in splits.values() and len(others := [name for name in names if name not in splits]) == 1:
        splits[others[0]] = "train"
    if langs:  # WMT has a different test set for each direction
        source, target = map(language_of, langs)
        mirrored = {
            name.replace(f"{source}{joint}{target}", f"{target}{joint}{source}")
            for name in splits
            for joint in ("", "-")
            if f"{source}{joint}{target}" in name and splits[name] != "train"
        }
        splits = {name: split for name, split in splits.items() if name not in mirrored}
    years = {name: year[0] for name in splits if splits[name] == "test" and (year := _YEAR.search(name))}
    if "valid" not in splits.values():  # the field validates on earlier years' test sets
        splits |= {name: "valid" for name, year in years.items() if year < max(years.values())}
    return splits


def _least_processed(names: list[str]) -> list[str]:
    """Of train and train.bpe, only the first."""
    chosen: dict[str, str] = {}
    for name in sorted(names, key=lambda name: (len(_PROCESSED.findall(name)), len(name))):
        chosen.setdefault(_PROCESSED.sub("", name), name)
    return [name for name in names if name in chosen.values()]


def _without_copies(found: dict[str, list[Part]]) -> list[str]:
    """Corpora of one split that begin with the same letters are copies, whatever they are called."""
    chosen: dict[object, str] = {}
    for name in sorted(found, key=len):
        part = found[name][0]
        text = "".join(row[0] + row[1] for row in islice(read_rows(part), _COMPARED_PAIRS))
        letters = re.sub(r"&#?\w+;|[\W_]", "", text.lower())
        shard = re.search(r"\d-of-\d", name) and name
        chosen.setdefault((part.split, letters, shard), name)
    return [name for name in found if name in chosen.values()]


def _inner_folder(folder: Path, langs: Langs | None) -> Path | None:
    """Archives unpack into one folder, and Hugging Face keeps each language pair in its own."""
    inner = [path for path in folder.iterdir() if path.is_dir() and not NOT_DATA.search(path.name)]
    if len(inner) > 1 and langs:
        inner = [path for path in inner if set(path.name.lower().split("-")) == set(langs)]
    return inner[0] if len(inner) == 1 and not inner[0].is_symlink() else None


def _groups(folder: Path, langs: Langs | None) -> dict[str, _Group]:
    """The folder's corpora by name, each with its files and their languages."""
    try:
        entries = sorted(folder.iterdir())
        entries += [
            path for sub in entries if sub.is_dir() and splits_in(sub.name) for path in sorted(sub.iterdir())
        ]
    except OSError as error:
        raise DataError(f"Cannot read {error.filename}: {error.strerror}.") from error
    groups: dict[str, _Group] = defaultdict(dict)
    for path in entries:
        if path.is_file() and not NOT_DATA.search(path.name):
            within = "" if path.parent == folder else f"{path.parent.name}/"
            if side := side_of(path, langs):
                groups[within + side[0]][path] = side[1]
            elif plain_name(path).lower().endswith(PAIR_SUFFIXES + _TEXT_SUFFIXES):
                groups[within + Path(plain_name(path)).stem][path] = None
    return groups
