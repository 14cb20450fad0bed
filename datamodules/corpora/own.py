"""A user's own corpus: one file, two aligned files, or a folder as it was downloaded."""

import re
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from datamodules.corpora import readers, wmt14
from datamodules.corpora.overlap import TrainedOn, overlap_key
from datamodules.corpora.select import held_out_keys, usable_sources
from datamodules.corpora.source import GROUPED_KINDS, CorpusSource, Part
from datamodules.errors import DataError
from datamodules.text import lines, names
from datamodules.text.lines import clean_line, plain_name, read_lines
from datamodules.text.names import Langs, language_of, splits_in

_PAIR_SUFFIXES = (".tsv", ".csv", ".tab", ".jsonl", ".ndjson", ".json", ".tmx", ".parquet")
NOT_DATA = re.compile(r"(?i)^[._~]|readme|licen[cs]e|_about|^dataset_info|~$")

_TEXT_SUFFIXES = (".txt", ".text", ".sgm", ".sgml", ".xml")
_FOREIGN_SUFFIXES = (".xlf", ".xliff", ".sdlxliff", ".po", ".srt", ".vtt")
# What preprocessing scripts add to a name, as in train.tok.clean.bpe.32000.en.
_PROCESSED = re.compile(
    r"(?i)[._-](a?tok|tokeni[sz]ed|tc|true|lc|low|norm|clean|shuf|(bpe|spm?)([._-]?\d+k?)?)(?![a-z\d])"
)
_ROLE = re.compile(r"(?i)[.-](src|ref([.-][a-z])?)$")  # WMT's newstest2014-src.en.sgm and -ref.fr.sgm
_YEAR = re.compile(r"(?<!\d)(?:19|20)\d\d(?!\d)")
_NUMBERED = re.compile(r"(?i)(.+\.[a-z]{2,3}?)(\.ref)?\d\d?")  # one of several references, as test.en0
_COMPARED_PAIRS = 5
_JUDGED_PAIRS = 20_000  # for their languages: a sorted file begins with sentences too short to tell
_SEARCHED_SOURCES = 200_000  # beyond which a corpus is taken to repeat some

_Group = dict[Path, str | None]  # one corpus's files, each with its language


def open_corpus(paths: Sequence[str | Path], langs: Sequence[str] | None = None) -> CorpusSource:
    """Work out how to read `paths`. Without `langs`, the names of files, columns or keys decide."""
    wanted = None if langs is None else names.checked_langs(langs)
    found = [_existing(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
    name = clean_line(" + ".join(path.name for path in found))
    if len(found) == 1 and found[0].is_dir():
        if not (source := wmt14.open_folder(found[0], wanted)):
            parts, wanted = _inspect_folder(found[0], wanted)
            source = _source(name, wanted, parts)
        read = [path for part in source.parts for path in part.paths]
        return replace(source, unread=tuple(map(str, lines.unread_files(found[0], read))))
    if len(found) == 1:
        parts, wanted = readers.inspect_file(found[0], "train", wanted)
    elif len(found) == 2 and not any(path.is_dir() for path in found):
        parts, wanted = _two_files(found, wanted)
    else:
        raise DataError("A corpus is one file, two files that are aligned line by line, or one folder.")
    return _source(name, wanted, parts)


def after_model(source: CorpusSource, folders: Sequence[str | Path]) -> CorpusSource:
    """The corpus for going on from a model, whose training sources (see `TrainedOn`) cannot be held out."""
    if source.kind != "own" or source.parents or not (seen := TrainedOn(folders)):
        return source
    if not any(sentence in seen for sentence in _may_be_held_out(source)):
        return source
    parents = tuple(str(Path(folder).absolute()) for folder in folders)
    return replace(source, corrections=(*source.corrections, "parent"), parents=parents)


def has_alternatives(source: CorpusSource) -> bool:
    """False only where every held-out pair is sure to be an item of its own."""
    if source.kind != "own":
        return source.kind in GROUPED_KINDS
    sources = list(islice(_may_be_held_out(source), _SEARCHED_SOURCES))
    return len(sources) == _SEARCHED_SOURCES or len(set(sources)) < len(sources)


def _may_be_held_out(source: CorpusSource) -> Iterator[str]:
    return usable_sources(source, "valid", "test", *(["train"] if source.missing_splits else []))


def _source(name: str, langs: Langs | None, parts: list[Part]) -> CorpusSource:
    langs = langs or names.UNKNOWN_LANGS
    texts = (path for part in parts if part.form != "parquet" for path in part.paths)
    code_pages = {path: page for path in dict.fromkeys(texts) if (page := lines.code_page_of(path))}
    notes = [lines.code_page_note(Path(path).name, page) for path, page in code_pages.items()]
    # In the fingerprint, so that text which a store holds as misread Windows-1252 is prepared again.
    version = " ".join(page for page in code_pages.values() if page != "Windows-1252")
    swapped: dict[str, bool] = {}  # a part too small to tell follows the last one of its form
    corrections: tuple[str, ...] = ()
    for index, part in enumerate(parts):
        files = " + ".join(Path(path).name for path in part.paths)
        rows = list(islice(readers.read_rows(part), _JUDGED_PAIRS))
        if (verdict := names.reads_swapped(rows, langs)) is not None:
            swapped[part.form] = verdict
        if swapped.get(part.form):
            fields = (*part.fields[:2][::-1], *part.fields[2:])
            parts[index] = replace(part, paths=part.paths[::-1], fields=fields)
            notes.append(f"{files} reads like {langs[1]} to {langs[0]}, so its sides were swapped.")
        for marks in filter(None, readers.marks_of(rows)):
            corrections = ("marks",)
            notes.append(marks.note(files))
    source = CorpusSource.of(name, "own", langs, parts, dict.fromkeys(notes), version=version)
    source = replace(source, corrections=corrections)
    held_out = held_out_keys(source)
    if held_out and not held_out.isdisjoint(map(overlap_key, usable_sources(source, "train"))):
        return replace(source, corrections=(*corrections, "overlap"))
    return source


def _existing(given: str | Path) -> Path:
    path = Path(given).expanduser()
    lines.refuse_pipe(path)
    try:
        return path.resolve() if stat.S_ISDIR(path.stat().st_mode) else path.absolute()
    except OSError as error:
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise DataError(f"Cannot read {given}: {reason}.") from error


def _two_files(paths: list[Path], langs: Langs | None) -> tuple[list[Part], Langs | None]:
    if paths[0].samefile(paths[1]):
        raise DataError(f"{paths[0]} was given twice. Give the source's file, then the target's.")
    for path in paths:
        head = [line for line in islice(read_lines(path), 50) if line.strip()]
        tabbed = len(head) > 1 and all("\t" in line.strip() for line in head)
        if tabbed or plain_name(path).lower().endswith(_PAIR_SUFFIXES):
            raise DataError(
                f"{path} looks like a table, but two files must each hold one plain sentence a line. "
                "For ready-made splits, give their folder, with the files named train, valid and test."
            )
    first, second = (side[1] if (side := _side_of(path, langs)) else None for path in paths)
    if first and second and first != second:
        if langs is None:
            langs = names.without_variants(first, second)
        elif first != langs[0] and [language_of(second), language_of(first)] == list(map(language_of, langs)):
            paths = paths[::-1]  # the names are surer than the order
    return [readers.inspect_aligned(paths, "train")], langs


def _inspect_folder(folder: Path, langs: Langs | None) -> tuple[list[Part], Langs | None]:
    groups = _groups(folder, langs)
    if not groups and (inner := _inner_folder(folder, langs)):
        return _inspect_folder(inner, langs)
    wanted = [name for name in groups if not _of_other_languages(name, groups[name], langs)]
    splits = _splits(_least_processed(wanted), langs)
    if "train" not in splits.values():  # reading the others says which languages they hold
        splits = _splits(_least_processed(list(groups)), langs)
    if "train" not in splits.values():
        for path in folder.iterdir():
            if plain_name(path).lower().endswith(_FOREIGN_SUFFIXES):
                readers.form_of(path)  # says how to convert it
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


def _of_other_languages(name: str, group: _Group, langs: Langs | None) -> bool:
    """WMT's folders hold several pairs of languages."""
    if langs is None:
        return False
    held = {language_of(lang) for lang in group.values() if lang and lang not in names.UNKNOWN_LANGS}
    if len(held) < 2:
        held = set(names.named_pair(name, langs) or names.named_pair(name, None) or ())
    return bool(held) and not held >= set(map(language_of, langs))


def _side_of(path: Path, langs: Langs | None) -> tuple[str, str] | None:
    """(The name it shares with its partner, its language), if the file is named as one side."""
    name = plain_name(path)
    if name.lower().endswith(_PAIR_SUFFIXES + _FOREIGN_SUFFIXES):
        return None
    if (numbered := _NUMBERED.fullmatch(name)) and splits_in(name):
        name = numbered[1]
    side = names.file_label(Path(name).stem if name.lower().endswith(_TEXT_SUFFIXES) else name, langs)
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
        return readers.inspect_file(paths[0], split, langs)
    numbered = [path for path in paths if _NUMBERED.fullmatch(plain_name(path))]
    if len({group[path] for path in numbered}) > 1:
        raise DataError(
            f"{folder} numbers the files of {name} in both languages. Name them like a1.en and a1.fr."
        )
    if split != "train" or numbered:  # WMT gives a test set both plain and in markup
        first = {group[path]: path for path in sorted(paths, key=lambda p: (len(p.name), p), reverse=True)}
        paths = [path for path in paths if group[path] and first[group[path]] == path] or paths
    if not all(group[path] for path in paths):
        raise DataError(f"{folder} holds {name} in more than one form ({paths[0].name}, {paths[1].name}).")
    where = f"{folder} ({name or 'its files'})"
    source, target, langs = names.choose_sides([group[path] for path in paths], langs, where)
    references = dict.fromkeys([paths[target], *(p for p in numbered if group[p] == group[paths[target]])])
    return [readers.inspect_aligned([paths[source], reference], split) for reference in references], langs


def _splits(corpora: list[str], langs: Langs | None) -> dict[str, str]:
    """The split of each corpus that is to be read."""
    splits = {name: found[0] for name in corpora if (found := splits_in(name))}
    others = [name for name in corpora if name not in splits]
    if "train" not in splits.values() and len(others) == 1:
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


def _least_processed(corpora: list[str]) -> list[str]:
    """Of train and train.bpe, only the first."""
    chosen: dict[str, str] = {}
    for name in sorted(corpora, key=lambda name: (len(_PROCESSED.findall(name)), len(name))):
        chosen.setdefault(_PROCESSED.sub("", name), name)
    return [name for name in corpora if name in chosen.values()]


def _without_copies(found: dict[str, list[Part]]) -> list[str]:
    """Corpora of one split that begin with the same letters are copies, of which the longest is read."""
    copies = defaultdict(list)
    for name in sorted(found, key=len):
        text = "".join(row[0] + row[1] for row in islice(readers.read_rows(found[name][0]), _COMPARED_PAIRS))
        shard = re.search(r"\d-of-\d", name) and name
        copies[found[name][0].split, re.sub(r"&#?\w+;|[\W_]", "", text.lower()), shard].append(name)
    for alike in copies.values():
        if len(alike) > 1:
            alike.sort(key=lambda name: -sum(1 for _ in readers.read_rows(found[name][0])))
    return [name for name in found if any(name == alike[0] for alike in copies.values())]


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
            if side := _side_of(path, langs):
                groups[within + side[0]][path] = side[1]
            elif plain_name(path).lower().endswith(_PAIR_SUFFIXES + _TEXT_SUFFIXES):
                groups[within + Path(plain_name(path)).stem][path] = None
    return groups
