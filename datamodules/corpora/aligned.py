"""Two files in which line N translates line N. In markup a <seg> is a line, and a line of tags is none."""

import math
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, repeat, zip_longest
from pathlib import Path

from datamodules.corpora.forms import TAG_LINE, form_of
from datamodules.corpora.segments import Segments, in_order_of, read_segments
from datamodules.corpora.source import Pair
from datamodules.errors import DataError
from datamodules.text.lines import read_lines

# WMT's crawled files are taken as they are: cleaning drops their monstrous or undecodable lines.
_LONGEST_CRAWLED_LINE = 10_000_000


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
        if blanks:
            yield from repeat(("", ""), blanks)
            blanks = 0
        yield source, target


def refuse_shifted(pairs: Iterable[Pair], paths: Sequence[str]) -> Iterator[Pair]:
    """A stray blank line in each file leaves the counts equal, but shifts every pair between the two.

    Missing translations look the same, so the lengths decide: a translation is as long as its source.
    """
    waiting: tuple[deque[int], deque[int]] = deque(), deque()  # lengths, to be paired without the blanks
    as_given, closed_up, first = _Mismatch(), _Mismatch(), 0
    for number, pair in enumerate(pairs, 1):
        yield pair
        lengths = len(pair[0].strip()), len(pair[1].strip())
        if all(lengths):
            if not any(waiting):
                continue
            as_given.add(*lengths)
            first = first or number
        for queue, length in zip(waiting, lengths, strict=True):
            if length:
                queue.append(length)
        if all(waiting):
            closed_up.add(waiting[0].popleft(), waiting[1].popleft())
    if first and not any(waiting) and closed_up.mean <= as_given.mean:
        raise DataError(
            f"{paths[0]} and {paths[1]} have blank lines in different places, and seem out of step from "
            f"line {first}. Delete the blank lines, or the pairs that lack a side."
        )


class _Mismatch:
    """How far apart the lengths of paired sentences are."""

    def __init__(self) -> None:
        self._total, self._pairs = 0.0, 0

    def add(self, source_length: int, target_length: int) -> None:
        self._total += math.log(source_length / target_length) ** 2
        self._pairs += 1

    @property
    def mean(self) -> float:
        return self._total / self._pairs


def untagged_lines(path: str | Path) -> Iterator[str]:
    lines = (line for line in read_lines(path) if not TAG_LINE.fullmatch(line))
    return (re.sub("</?transcript>", "", line) for line in lines)


def _sides(paths: Sequence[str], crawled: bool) -> Iterator[Iterable[str]]:
    first: Segments = {}
    for path, role in zip(paths, ("src", "ref"), strict=True):
        form = "lines" if crawled else form_of(path)
        if form == "segments":
            segments = read_segments(path, role)
            yield [versions[0] for versions in in_order_of(first, segments)]
            first = segments
        elif form == "tagged":
            yield untagged_lines(path)
        else:
            yield read_lines(path, limit=_LONGEST_CRAWLED_LINE, lenient=True) if crawled else read_lines(path)
