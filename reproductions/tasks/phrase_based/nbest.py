"""N-best lists, and choosing from them: by a mix of their scores and a model's, or by the references.

Files are in Moses format: `sentence number ||| text ||| features ||| score`, numbered from 0.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.storage.stored import replacing
from datamodules.text.lines import clean_line, read_lines
from datamodules.text.tokenizers import Marks, unescape
from reproductions.scoring.bleu import References, bleu_from_statistics, candidate_statistics

MAX_CANDIDATE_WORDS = 1000
MAX_CANDIDATE_CHARACTERS = 10_000
MAX_CANDIDATES = 10_000  # of one sentence; the papers' lists have 1,000

_BARS = "|||"
_ESCAPED_BARS = "&#124;" * 3
_LAYOUT = "number ||| text ||| features ||| score"
_SENTENCE_NUMBER = re.compile(r"[0-9]{1,12}")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_SAMPLE_SENTENCES, _SAMPLE_CANDIDATES = 500, 10
_ORACLE_SWEEPS = 5
_STEPS = np.linspace(-1, 1, 21)  # the middle one stays where it is
_REACHES = (1.0, 1.0, 0.5, 0.25)  # one sweep over the features each
_IMPOSSIBLE = -1e9  # stands for a log-probability of -inf, which a zero weight would turn into NaN


@dataclass(frozen=True, slots=True)
class Candidate:
    text: str
    features: str  # as the file has them, such as "LM0= -41.2 TM0= -3.1 -7.5"
    score: float  # higher is better


class Weights(NamedTuple):
    baseline: float
    model: float
    words: float = 0.0  # a bonus for each word


EQUAL_WEIGHTS = Weights(baseline=0.5, model=0.5)  # Sutskever et al. 2014, section 3.2
BASELINE_WEIGHTS = Weights(baseline=1.0, model=0.0)

Lists = Sequence[Sequence[Candidate]]
ModelScores = Sequence[Sequence[float]]  # a log-probability for every candidate, shaped like the lists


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


def detokenize_lists(lists: Lists, lang: str, tokenized: bool = False) -> list[list[Candidate]]:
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


def combined_scores(lists: Lists, model_scores: ModelScores, weights: Weights) -> list[np.ndarray]:
    return [features @ np.array(weights) for features in _features(lists, model_scores)]


def rerank(lists: Lists, model_scores: ModelScores, weights: Weights = EQUAL_WEIGHTS) -> list[str]:
    """Each sentence's best candidate; the earlier one wins a tie."""
    scores = combined_scores(lists, model_scores, weights)
    return [candidates[int(row.argmax())].text for candidates, row in zip(lists, scores, strict=True)]


def tune_weights(
    lists: Lists,
    model_scores: ModelScores,
    references: References,
    lang: str | None,
    tokenize: str | None = None,
) -> Weights:
    """The weights with the best BLEU on these lists, which must be of validation sentences."""
    features = _features(lists, model_scores)
    statistics = _statistics(lists, references, lang, tokenize)
    # The baseline's scale is arbitrary, so searches start from mixes that differ a hundredfold.
    starts = [BASELINE_WEIGHTS, EQUAL_WEIGHTS, Weights(0.5, 0.05), Weights(0.05, 0.5)]
    found = [
        maximize_bleu(features, statistics, np.array(start), np.array([0, start.model or 0.5, 1]))
        for start in starts
    ]

    def bleu(weights: np.ndarray) -> float:
        chosen = [each[(rows @ weights).argmax()] for rows, each in zip(features, statistics, strict=True)]
        return float(bleu_from_statistics(np.sum(chosen, axis=0)))

    return Weights(*max(found, key=bleu).tolist())


def oracle(lists: Lists, references: References, lang: str | None, tokenize: str | None = None) -> list[str]:
    """The candidates that give the highest corpus BLEU that changing one sentence at a time can find."""
    statistics = _statistics(lists, references, lang, tokenize)
    chosen = oracle_places(statistics, [int(np.argmax([c.score for c in listed])) for listed in lists])
    return [candidates[index].text for candidates, index in zip(lists, chosen, strict=True)]


def oracle_places(statistics: Sequence[np.ndarray], chosen: list[int]) -> list[int]:
    """Improves on the places `chosen`, given each sentence's BLEU statistics [C, 10]."""
    total = np.sum([counts[index] for counts, index in zip(statistics, chosen, strict=True)], axis=0)
    for _ in range(_ORACLE_SWEEPS):
        before = list(chosen)
        for sentence, counts in enumerate(statistics):
            totals = total - counts[chosen[sentence]] + counts  # [C, 10]
            chosen[sentence] = int(bleu_from_statistics(totals).argmax())
            total = totals[chosen[sentence]]
        if chosen == before:
            break
    return chosen


def _statistics(
    lists: Lists, references: References, lang: str | None, tokenize: str | None
) -> list[np.ndarray]:
    return candidate_statistics([[c.text for c in listed] for listed in lists], references, lang, tokenize)


def _features(lists: Lists, model_scores: ModelScores) -> list[np.ndarray]:
    """[C, 3] a sentence, in the order of `Weights`."""
    if [len(row) for row in model_scores] != [len(candidates) for candidates in lists]:
        raise ValueError("Every candidate needs exactly one model score.")
    if any(np.isnan(row).any() for row in model_scores):
        raise ValueError("A model score is NaN.")
    return [
        np.array([(c.score, max(s, _IMPOSSIBLE), len(c.text.split())) for c, s in zip(cs, row, strict=True)])
        for cs, row in zip(lists, model_scores, strict=True)
    ]


def maximize_bleu(
    features: Sequence[np.ndarray], statistics: Sequence[np.ndarray], start: np.ndarray, reach: np.ndarray
) -> np.ndarray:
    """Minimum error rate training (Och 2003), by coordinate ascent. `start` is kept unless it is beaten.

    Each sentence gives its candidates' features [C, F] and BLEU statistics [C, 10].
    One move changes weight f by at most `reach[f]`; 0 holds it fixed.
    """
    values = _padded(features)  # [N, C, F]
    counts = _padded(statistics)  # [N, C, 10]
    sentences = np.arange(len(values))

    def bleu(scores: np.ndarray) -> float:  # [N, C]
        return float(bleu_from_statistics(counts[sentences, scores.argmax(axis=1)].sum(axis=0)))

    weights = np.array(start, dtype=np.float64)
    for share in _REACHES:
        for feature in np.flatnonzero(reach):
            scores, slope = values @ weights, np.ascontiguousarray(values[..., feature])
            moves = _STEPS * share * reach[feature]
            curve = np.array([bleu(scores + move * slope) for move in moves])
            # BLEU is ragged in a weight: a broad rise carries over to new sentences, a spike does not.
            smoothed = np.convolve(np.pad(curve, 1, mode="edge"), [0.25, 0.5, 0.25], mode="valid")
            best = np.lexsort((np.abs(moves), -smoothed))[0]
            if curve[best] > curve[len(moves) // 2]:
                weights[feature] += moves[best]
    return weights


def _padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    """Repeats each list's last candidate, which changes no winner."""
    longest = max(len(row) for row in rows)
    return np.stack([np.pad(row, ((0, longest - len(row)), (0, 0)), mode="edge") for row in rows])
