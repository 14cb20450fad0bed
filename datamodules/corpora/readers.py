"""One file of pairs, or two aligned ones: which form they have, and their pairs."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice, repeat, zip_longest
from pathlib import Path
from typing import Any

from datamodules.corpora import columns, markup
from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.corpora.synthetic import read_synthetic
from datamodules.corpora.tatoeba import read_tatoeba
from datamodules.errors import DataError
from datamodules.text.lines import MAX_LINE_CHARACTERS, plain_name, read_lines, read_text
from datamodules.text.names import SPLITS, Langs, split_named
from datamodules.text.tables import is_parquet
from datamodules.text.tokenizers import Marks, unescape

_INSPECTORS = {
    "parquet": columns.inspect_parquet,
    "jsonl": columns.inspect_json,
    "tmx": markup.inspect_tmx,
    "segments": markup.inspect_segments,
}
_READERS = {
    "table": columns.read_table,
    "jsonl": columns.read_json,
    "parquet": columns.read_columnar,
    "arrow": columns.read_columnar,
    "tmx": markup.read_tmx,
    "segments": markup.read_segment_pairs,
    "synthetic": read_synthetic,
    "tatoeba": read_tatoeba,
}
_SAMPLE_PAIRS = 1000
_SURE_OF_A_SHIFT = 20  # pairs
# WMT's crawled files are taken as they are: cleaning drops their monstrous or undecodable lines.
_LONGEST_CRAWLED_LINE = 10_000_000
# Lines that describe a talk in IWSLT's train.tags files, or a sitting in Europarl's own.
_TAG_LINE = re.compile(
    r"\s*(</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|CHAPTER|SPEAKER)\b.*>"
    r"|</?transcript>|<P>)\s*"
)
_HEAD_CHARACTERS = 20_000
_NOT_READ = {
    r"\A\s*<[^\0]*?<(\w+:)?xliff\b": "XLIFF: convert it to TMX with translate-toolkit's xliff2po and po2tmx",
    r'(?m)^msgid[ \t]+".*\n(".*\n|msgid_plural.*\n)*msgstr': (
        "a gettext PO file: convert it to TMX with translate-toolkit's po2tmx"
    ),
    r"\A\s*(WEBVTT|\d+\s+\d\d:\d\d:\d\d[,.]\d+ *-->)": "subtitles: convert them to aligned sentences",
}


def form_of(path: str | Path) -> str:
    """parquet, tmx, segments (SGML or XML with <seg>), tagged (as IWSLT's), jsonl or lines.

    The content decides, since files are so often called .txt.
    """
    if is_parquet(path):
        return "parquet"
    head = next(read_text(path), "")[:_HEAD_CHARACTERS].lstrip()
    suffix = Path(plain_name(path)).suffix.lower()
    for pattern, name in _NOT_READ.items():
        if re.search(pattern, head):
            raise DataError(f"{path} is in a format that is not read. It is {name}.")
    markup = head.startswith("<")
    if suffix == ".tmx" or markup and re.search(r"(?i)<(\w+:)?(tmx|tuv)\b", head):
        return "tmx"
    if (markup or suffix in (".sgm", ".sgml")) and re.search(r"(?i)<seg[\s/>]", head):
        return "segments"
    if _TAG_LINE.fullmatch(re.split("[\r\n]", head, maxsplit=1)[0]):
        return "tagged"
    if re.match(r"(?i)<(\?xml|!DOCTYPE|html\b|(src|ref|tst)set\b)", head):
        raise DataError(
            f"{path} is XML, SGML or HTML with neither <seg> elements nor TMX's translation units. "
            "Convert it to one sentence a line."
        )
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', head):
        return "jsonl"
    return "lines"


def inspect_file(path: Path, split: str, langs: Langs | None) -> tuple[list[Part], Langs | None]:
    """A file of pairs: one part, or one for each value of a training file's split column."""
    part, langs = _INSPECTORS.get(form_of(path), columns.inspect_table)(path, split, langs)
    divided = part.fields[2:] and split == "train"
    splits = {_split_of(row, part) for row in read_rows(part)} if divided else set()
    if len(splits) < 2:
        return [replace(part, fields=part.fields[:2])], langs
    if "train" not in splits:
        raise DataError(f"{path} has a split column, and none of its rows is for training.")
    return [replace(part, split=name, pairs=None) for name in SPLITS if name in splits], langs


def inspect_aligned(paths: list[Path], split: str) -> Part:
    plain = all(form_of(path) not in ("segments", "tagged") for path in paths)
    return Part(split, "aligned" if plain else "marked", tuple(map(str, paths)))


def read_part(part: Part, source: CorpusSource) -> Iterator[Pair]:
    """The pairs of the part's split, without another toolkit's marks, and not yet cleaned."""
    pairs = read_rows(part, source.crawled and part.split == "train")
    if part.fields[2:]:
        pairs = (row[:2] for row in pairs if _split_of(row, part) == part.split)
    if len(part.paths) == 2 and source.kind == "own":
        pairs = _refuse_shifted(pairs, part.paths)
    if "marks" in source.corrections:
        left, right = marks_of(read_rows(part))
        return ((left.undo(pair[0], source.langs[0]), right.undo(pair[1], source.langs[1])) for pair in pairs)
    return ((unescape(pair[0]), unescape(pair[1])) for pair in pairs) if source.tokenized else pairs


def read_rows(part: Part, crawled: bool = False) -> Iterator[Any]:
    """(Source, target) and, where the part has such a field, the split."""
    rows = read_aligned(part.paths, crawled) if len(part.paths) == 2 else _READERS[part.form](part)
    for number, row in enumerate(rows, 1):
        if not crawled and max(len(row[0]), len(row[1])) > MAX_LINE_CHARACTERS:
            raise DataError(f"{part.paths[0]}, pair {number}, is over {MAX_LINE_CHARACTERS:,} characters.")
        yield row


def marks_of(rows: Iterable[Sequence[str]]) -> list[Marks]:
    sample = list(islice(rows, _SAMPLE_PAIRS))
    return [Marks.of([row[side] for row in sample]) for side in (0, 1)]


def _split_of(row: tuple[str, ...], part: Part) -> str:
    if split := split_named(row[2].strip() or "train"):
        return split
    raise DataError(f"{part.paths[0]} has the unknown split {row[2][:40]!r}. Use train, valid or test.")


def read_aligned(paths: Sequence[str], crawled: bool = False) -> Iterator[Pair]:
    """Blank lines at the end are not pairs. Any other difference in length is an error."""
    lines = zip_longest(*_sides(paths, crawled))
    blanks = 0
    for before, (source, target) in enumerate(lines):
        if source is None or target is None:
            surplus = (left or right or "" for left, right in chain([(source, target)], lines))
            rest = Counter(bool(line.strip()) for line in surplus)
            if not rest[True]:
                return
            counts = (before, before + rest.total()) if source is None else (before + rest.total(), before)
            raise DataError(
                f"{paths[0]} has {counts[0]} lines but {paths[1]} has {counts[1]}. "
                "Line N of one file must translate line N of the other."
            )
        if not source.strip() and not target.strip():
            blanks += 1
            continue
        yield from repeat(("", ""), blanks)
        yield source, target
        blanks = 0


def _refuse_shifted(pairs: Iterable[Pair], paths: Sequence[str]) -> Iterator[Pair]:
    """A stray blank line shifts the pairs after it, even where the two files have equally many lines.

    Missing translations look the same, so the lengths decide: a translation is as long as its source.
    """
    waiting: tuple[deque[int], deque[int]] = deque(), deque()  # lengths, to be paired without the blanks
    as_given, closed_up = [0.0, 0], [0.0, 0]  # how far apart paired lengths are in all, and in how many pairs
    first = 0
    for number, pair in enumerate(pairs, 1):
        yield pair
        lengths = len(pair[0].strip()), len(pair[1].strip())
        if all(lengths):
            if not any(waiting):
                continue
            as_given = [as_given[0] + math.log(lengths[0] / lengths[1]) ** 2, as_given[1] + 1]
            first = first or number
        for queue, length in zip(waiting, lengths, strict=True):
            if length:
                queue.append(length)
        if all(waiting):
            apart = math.log(waiting[0].popleft() / waiting[1].popleft()) ** 2
            closed_up = [closed_up[0] + apart, closed_up[1] + 1]
    if not first:
        return
    closed, given = closed_up[0] / closed_up[1], as_given[0] / as_given[1]
    if closed < given / 2 and as_given[1] >= _SURE_OF_A_SHIFT or closed <= given and not any(waiting):
        raise DataError(
            f"{paths[0]} and {paths[1]} have blank lines in different places, and seem out of step from "
            f"line {first}. Delete the blank lines, or the pairs that lack a side."
        )


def untagged_lines(path: str | Path) -> Iterator[str]:
    lines = (line for line in read_lines(path) if not _TAG_LINE.fullmatch(line))
    return (re.sub("</?transcript>", "", line) for line in lines)


def _sides(paths: Sequence[str], crawled: bool) -> Iterator[Iterable[str]]:
    first: markup.Segments = {}
    for path, role in zip(paths, ("src", "ref"), strict=True):
        form = "lines" if crawled else form_of(path)
        if form == "segments":
            segments = markup.read_segments(path, role)
            yield [versions[0] for versions in markup.in_order_of(first, segments)]
            first = segments
        elif form == "tagged":
            yield untagged_lines(path)
        else:
            yield read_lines(path, limit=_LONGEST_CRAWLED_LINE, lenient=True) if crawled else read_lines(path)
