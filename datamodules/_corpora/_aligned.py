"""Two files in which line N translates line N; WMT's .sgm files count a <seg> as a line."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, repeat, zip_longest

from datamodules._corpora._source import Pair
from datamodules._errors import DataError
from datamodules._text import plain_name, read_lines

# WMT's crawled files are taken as they are: cleaning drops their monstrous or undecodable lines.
_LONGEST_CRAWLED_LINE = 10_000_000
_SEGMENT = re.compile(r"\s*<seg\b[^>]*>(.*)</seg>\s*", re.IGNORECASE | re.DOTALL)
_SEGMENT_START = re.compile(r"<seg\b", re.IGNORECASE)


def read_aligned(paths: Sequence[str], crawled: bool = False) -> Iterator[Pair]:
    """Blank lines at the end are not pairs. Any other difference in length is an error."""
    lines = zip_longest(*(_sentences(path, crawled) for path in paths))
    blanks = 0
    for before, (source, target) in enumerate(lines):
        if source is None or target is None:
            rest = Counter(
                bool((one or other or "").strip()) for one, other in chain([(source, target)], lines)
            )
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
        if blanks:
            yield from repeat(("", ""), blanks)
            blanks = 0
        yield source, target


def _sentences(path: str, crawled: bool) -> Iterator[str]:
    lines = read_lines(path, limit=_LONGEST_CRAWLED_LINE, lenient=True) if crawled else read_lines(path)
    return _segments(lines, path) if plain_name(path).lower().endswith(".sgm") else lines


def _segments(lines: Iterator[str], path: str) -> Iterator[str]:
    """These files are not XML: a bare & or < is text, and each segment has a line to itself."""
    for number, line in enumerate(lines, 1):
        if starts := len(_SEGMENT_START.findall(line)):
            if starts > 1 or not (segment := _SEGMENT.fullmatch(line)):
                raise DataError(f"{path}, line {number}, must hold one whole <seg> element and nothing else.")
            yield segment[1]
