"""N-best lists in Moses format: `sentence number ||| text ||| features ||| score`, numbered from 0."""

import gzip
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import replacing
from datamodules.text.lines import clean_line, read_lines
from datamodules.text.tokenizers import detokenizer, unescape

MAX_CANDIDATE_WORDS = 1000
MAX_CANDIDATE_CHARACTERS = 10_000
MAX_CANDIDATES = 10_000  # of one sentence; the papers' lists have 1,000

_BARS = "|||"
_ESCAPED_BARS = "&#124;" * 3
_LAYOUT = "number ||| text ||| features ||| score"
_SENTENCE_NUMBER = re.compile(r"[0-9]{1,12}")
# Moses splits a typographic apostrophe from both neighbours and cannot put it back.
_LOOSE_APOSTROPHE = re.compile(r"(?<=\w) ?’ (?=\w)")
_SIGN_OF_TOKENS = re.compile(r" [.,](?: |$)|&apos;|&quot;| @-@ ")
_SIGN_OF_PLAIN_TEXT = re.compile(r"[^\W\d_]{2}[.,]$|[^\W\d_], ")
_SAMPLE_SENTENCES = 500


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
    """Compresses a file whose name ends in .gz."""
    opener: Any = gzip.open if path.suffix == ".gz" else open
    with replacing(path) as partial, opener(partial, "wt", encoding="utf-8", newline="\n") as file:
        file.writelines(line + "\n" for line in format_nbest(lists))


def with_feature(candidate: Candidate, name: str, value: float) -> Candidate:
    """Adds a feature, or replaces the one of that name. The score stays."""
    others = re.sub(rf"(?:^|\s){re.escape(name)}=(?:\s+[^\s=:]+(?=\s|$))*", "", candidate.features)
    return replace(candidate, features=f"{others} {name}= {value:.6f}".strip())


def detokenize_lists(
    lists: Sequence[Sequence[Candidate]], lang: str, tokenized: bool = False
) -> list[list[Candidate]]:
    """Text as the corpus has it, which models and scores expect: plain, unless the corpus is `tokenized`."""
    if tokenized:
        return [[replace(c, text=unescape(c.text)) for c in candidates] for candidates in lists]
    if not looks_tokenized(lists):
        return [list(candidates) for candidates in lists]
    return [[replace(c, text=detokenize(c.text, lang)) for c in candidates] for candidates in lists]


def looks_tokenized(lists: Sequence[Sequence[Candidate]]) -> bool:
    """Whether full stops and commas mostly stand apart from their words."""
    sample = [candidates[0].text for candidates in lists[:_SAMPLE_SENTENCES] if candidates]
    tokenized = sum(bool(_SIGN_OF_TOKENS.search(text)) for text in sample)
    return tokenized > sum(bool(_SIGN_OF_PLAIN_TEXT.search(text)) for text in sample)


def detokenize(text: str, lang: str) -> str:
    """Undoes the Moses tokeniser, its escapes included."""
    return _LOOSE_APOSTROPHE.sub("’", detokenizer(lang).detokenize(text.split()))


def _parse(line: str, place: str) -> tuple[int, Candidate]:
    fields = [field.strip() for field in line.split(_BARS)]
    if len(fields) < 4:
        raise DataError(f"{place}: expected the four fields {_LAYOUT}, but found {len(fields)}.")
    number, text, features, written_score = fields[:4]
    if not _SENTENCE_NUMBER.fullmatch(number):
        raise DataError(f"{place}: {number[:40]!r} is not a sentence number. The layout is {_LAYOUT}.")
    if len(text) > MAX_CANDIDATE_CHARACTERS or len(text.split()) > MAX_CANDIDATE_WORDS:
        raise DataError(
            f"{place}: the candidate is longer than the limit of {MAX_CANDIDATE_WORDS:,} words "
            f"or {MAX_CANDIDATE_CHARACTERS:,} characters."
        )
    try:
        score = float(written_score)
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise DataError(f"{place}: the score {written_score[:40]!r} is not a finite number such as -12.5.")
    return int(number), Candidate(text.replace(_ESCAPED_BARS, _BARS), features, score)
