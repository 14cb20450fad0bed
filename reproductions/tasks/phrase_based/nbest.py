"""N-best lists in Moses format: `sentence number ||| text ||| features ||| score`, numbered from 0."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from datamodules.errors import DataError
from datamodules.storage.stored import replacing
from datamodules.text.lines import clean_line, read_lines
from datamodules.text.marks import Marks
from datamodules.text.tokenizers import unescape

MAX_CANDIDATE_WORDS = 1000
MAX_CANDIDATE_CHARACTERS = 10_000
MAX_CANDIDATES = 10_000  # of one sentence; the papers' lists have 1,000

_BARS = "|||"
_ESCAPED_BARS = "&#124;" * 3
_LAYOUT = "number ||| text ||| features ||| score"
_SENTENCE_NUMBER = re.compile(r"[0-9]{1,12}")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SAMPLE_SENTENCES, _SAMPLE_CANDIDATES = 500, 10


@dataclass(frozen=True, slots=True)
class Candidate:
    text: str
    features: str  # as the file has them, such as "LM0= -41.2 TM0= -3.1 -7.5"
    score: float  # higher is better


def read_nbest(path: Path, sentences: int) -> list[list[Candidate]]:
    """One list for each of `sentences` source sentences, in the file's order. Further fields are ignored."""
    lists: list[list[Candidate]] = [[] for _ in range(sentences)]
    for line_number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        place = f"{path}, line {line_number:,}"
        index, candidate = _parse(line, place)
        if index >= sentences:
            raise DataError(
                f"{place}: sentence number {index:,} is out of range. "
                f"The source has {sentences:,} sentences, and n-best lists number them from 0."
            )
        lists[index].append(candidate)
        if len(lists[index]) > MAX_CANDIDATES:
            raise DataError(
                f"{place}: sentence {index:,} has more than the limit of {MAX_CANDIDATES:,} candidates."
            )
    if missing := [index for index, candidates in enumerate(lists) if not candidates]:
        raise DataError(
            f"{path} has no candidate for {len(missing):,} of the {sentences:,} source sentences, first for "
            f"number {missing[0]:,} (counting from 0). It may be cut short or belong to another source file."
        )
    return lists


def format_nbest(lists: Iterable[Sequence[Candidate]]) -> Iterator[str]:
    """The file's lines, without line ends."""
    for index, candidates in enumerate(lists):
        for candidate in candidates:
            text = clean_line(candidate.text).replace(_BARS, _ESCAPED_BARS)
            yield f"{index} ||| {text} ||| {candidate.features} ||| {float(candidate.score)!r}"


def write_nbest(path: Path, lists: Iterable[Sequence[Candidate]]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in format_nbest(lists))


def with_feature(candidate: Candidate, name: str, value: float) -> Candidate:
    """Adds a feature, or replaces the one of that name. The score stays."""
    others = re.sub(rf"(?:^|\s){re.escape(name)}=(?:\s+[^\s=:]+(?=\s|$))*", "", candidate.features)
    return replace(candidate, features=f"{others} {name}= {value:.6f}".strip())


def detokenize_lists(
    lists: Sequence[Sequence[Candidate]], lang: str, tokenized: bool = False
) -> list[list[Candidate]]:
    """Text as the corpus has it, which models and scores expect: plain, unless the corpus is `tokenized`."""
    sample = [c.text for candidates in lists[:_SAMPLE_SENTENCES] for c in candidates[:_SAMPLE_CANDIDATES]]
    marks = replace(Marks.of(sample, "never" if tokenized else "always"), unknowns=True)
    if tokenized:  # the corpus keeps its tokens, the hyphens' included
        marks = replace(marks, kinds=tuple(kind for kind in marks.kinds if kind != "Moses's escapes"))

    def plain(text: str) -> str:
        return marks.undo(unescape(text) if tokenized else text, lang)

    return [[replace(c, text=plain(c.text)) for c in candidates] for candidates in lists]


def _parse(line: str, place: str) -> tuple[int, Candidate]:
    fields = [field.strip() for field in line.split(_BARS)]
    if len(fields) < 4:
        raise DataError(f"{place}: expected the four fields {_LAYOUT}, but found {len(fields)}.")
    # Marian puts alignments and word scores before the features, and Moses puts them after the score.
    last = next((n for n in range(3, len(fields)) if _NUMBER.fullmatch(fields[n])), len(fields) - 1)
    number, text, features, written_score = *fields[:2], *fields[last - 1 : last + 1]
    if not _SENTENCE_NUMBER.fullmatch(number):
        raise DataError(f"{place}: {number[:40]!r} is not a sentence number. The layout is {_LAYOUT}.")
    if len(text) > MAX_CANDIDATE_CHARACTERS or len(text.split()) > MAX_CANDIDATE_WORDS:
        raise DataError(
            f"{place}: the candidate is longer than the limit of {MAX_CANDIDATE_WORDS:,} words "
            f"or {MAX_CANDIDATE_CHARACTERS:,} characters."
        )
    score = float(written_score) if _NUMBER.fullmatch(written_score) else math.nan
    if not math.isfinite(score):
        raise DataError(f"{place}: the score {written_score[:40]!r} is not a finite number such as -12.5.")
    return int(number), Candidate(text.replace(_ESCAPED_BARS, _BARS), features, score)
