"""BLEU and chrF through sacreBLEU, the papers' tokenised BLEU, and the statistics that resampling needs.

`references` always holds one list per reference set, each as long as the hypotheses, with None where a
sentence has fewer. Both are normalised alike: by default as training text is cleaned, since a model can write
nothing else.
"""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from datamodules.text.lines import clean_line
from datamodules.text.names import language_of
from datamodules.text.tokenizers import moses_tokens
from datamodules.text.vocabulary import UNKNOWN_MARK
from reproductions.errors import UsageError

References = Sequence[Sequence[str | None]]
Normalise = Callable[[str], str]

# sacreBLEU's other tokenisers need MeCab or a download.
TOKENIZERS = ("13a", "intl", "zh", "char", "none")
SMOOTHINGS = ("exp", "none", "floor", "add-k")

_ORDER = 4
_UNMATCHED = "\u2048"  # in a reference's unknown words, which no translation can match
_TOKENIZER_OF_LANGUAGE = {
    **dict.fromkeys(("zh", "yue"), "zh"),
    **dict.fromkeys(("ja", "ko", "th", "lo", "km", "my", "bo"), "char"),
    **dict.fromkeys(("ar", "fa", "ur", "ps", "he", "hi", "bn", "mr", "ne", "am", "hy"), "intl"),
}
# Keyed by the first word of a letter's Unicode name. 13a splits off ASCII punctuation only.
_TOKENIZER_OF_SCRIPT = {
    **dict.fromkeys(("LATIN", "CYRILLIC", "GREEK"), "13a"),
    **dict.fromkeys(("HIRAGANA", "KATAKANA", "HANGUL", "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN"), "char"),
    "CJK": "zh",
}
_SCRIPT_SAMPLE_LINES = 200
_KANA_SHARE_OF_JAPANESE = 0.1


@dataclass(frozen=True)
class TranslationScores:
    bleu: float
    bleu_tokenized: float
    chrf: float
    length_ratio: float
    signature: str


@dataclass(frozen=True)
class BleuParts:
    """Unsmoothed BLEU is the brevity penalty times the geometric mean of the four precisions."""

    matches: list[int]  # of 1- to 4-grams, each counted at most as often as a reference has it
    ngrams: list[int]
    precisions: list[float]  # in percent
    brevity_penalty: float


def reference_sets(of_each_sentence: Iterable[Sequence[str | None]]) -> list[list[str | None]]:
    """Each sentence's own references, however many, in the layout that every score here takes."""
    return [list(lines) for lines in zip_longest(*of_each_sentence)]


def score_translations(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    smooth: str | None = None,
    normalise: Normalise = clean_line,
) -> TranslationScores:
    """Scores detokenised text. `tokenize="none"` says that both sides are tokenised already."""
    return score_with_statistics(hypotheses, references, lang, tokenize, smooth, normalise)[0]


def score_with_statistics(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    smooth: str | None = None,
    normalise: Normalise = clean_line,
) -> tuple[TranslationScores, dict[str, np.ndarray]]:
    """The scores, and the [N, 10] counts behind "bleu" and "bleu_tokenized"."""
    from sacrebleu.metrics import CHRF

    tokenize = tokenize or tokenizer_for(lang, references)
    alone, metric, chrf = [[text] for text in hypotheses], _bleu(tokenize, smooth), CHRF()
    counts = np.concatenate(list(_statistics(metric, alone, references, normalise)))
    papers = tokenized_bleu_statistics(hypotheses, references, lang, tokenize, normalise)
    (characters,) = sum(_statistics(chrf, alone, references, normalise), np.zeros((1, 1), np.int64))
    bleu = metric._compute_score_from_stats(counts.sum(axis=0).tolist())
    scores = TranslationScores(
        bleu=bleu.score,
        bleu_tokenized=_bleu("none", "none")._compute_score_from_stats(papers.sum(axis=0).tolist()).score,
        chrf=chrf._compute_score_from_stats(characters.tolist()).score,
        length_ratio=float(bleu.ratio),
        signature=metric.get_signature().format(),
    )
    return scores, {"bleu": counts, "bleu_tokenized": papers}


def as_published(line: str) -> str:
    """NFC alone. Published scores count invisible characters, such as newstest2014's soft hyphens."""
    return unicodedata.normalize("NFC", line)


def tokenizer_for(lang: str | None, references: References) -> str:
    """The tokeniser for `lang`; the references' script decides where the language does not."""
    if known := _TOKENIZER_OF_LANGUAGE.get(language_of(lang or "")):
        return known
    lines = (line for reference_set in references for line in reference_set if line)
    letters = Counter(c for line in islice(lines, _SCRIPT_SAMPLE_LINES) for c in line if c.isalpha())
    scripts: Counter[str] = Counter()
    for letter, count in letters.items():
        scripts[unicodedata.name(letter, "").partition(" ")[0]] += count
    if not scripts:
        return "13a"
    if scripts["HIRAGANA"] + scripts["KATAKANA"] > _KANA_SHARE_OF_JAPANESE * scripts.total():
        return "char"
    return _TOKENIZER_OF_SCRIPT.get(scripts.most_common(1)[0][0], "intl")


def bleu_statistics(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    normalise: Normalise = clean_line,
) -> np.ndarray:
    """[N, 10]: hypothesis length, reference length, then matched and total 1- to 4-grams."""
    return np.concatenate(
        candidate_statistics([[text] for text in hypotheses], references, lang, tokenize, normalise)
    )


def candidate_statistics(
    candidates: Sequence[Sequence[str]],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    normalise: Normalise = clean_line,
) -> list[np.ndarray]:
    """`bleu_statistics` for several translations of each sentence: one [candidates, 10] array a sentence."""
    return list(
        _statistics(_bleu(tokenize or tokenizer_for(lang, references)), candidates, references, normalise)
    )


def tokenized_bleu_statistics(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    normalise: Normalise = clean_line,
) -> np.ndarray:
    """`bleu_statistics` of the papers' BLEU, multi-bleu.perl on Moses tokens. Its smoothing is "none"."""
    tokenize = tokenize or tokenizer_for(lang, references)
    if tokenize not in ("13a", "intl"):  # tokenised already, or a script in which Moses finds no words
        return bleu_statistics(hypotheses, references, lang, tokenize, normalise)

    def split(line: str) -> str:
        return _moses_line(normalise(line), language_of(lang or "en"), any_script=tokenize == "intl")

    return np.concatenate(list(_statistics(_bleu("none"), [[h] for h in hypotheses], references, split)))


def bleu_from_statistics(sums: np.ndarray, smooth: str | None = None) -> np.ndarray:
    """sacreBLEU's corpus score, 0-100, for every row of summed statistics: [..., 10] -> [...]."""
    sums = np.asarray(sums, dtype=np.float64)
    length, reference_length = sums[..., 0], sums[..., 1]
    matched, total = sums[..., 2 : 2 + _ORDER], sums[..., 2 + _ORDER :]
    any_match = matched.any(axis=-1)
    missing = matched == 0
    match _checked("smoothing", smooth or "exp", SMOOTHINGS):
        case "exp":
            matched = np.where(missing, 0.5 ** missing.cumsum(axis=-1), matched)
        case "floor":
            matched = np.where(missing, 0.1, matched)
        case "add-k":
            added = np.arange(_ORDER) > 0
            matched, total = matched + added, total + added
    with np.errstate(divide="ignore", invalid="ignore"):
        log_brevity = np.minimum(0.0, 1.0 - reference_length / length)
        scores = 100.0 * np.exp(log_brevity + np.log(matched / total).mean(axis=-1))
    return np.where(any_match & (total > 0).all(axis=-1), scores, 0.0)


def bleu_parts(sums: np.ndarray) -> BleuParts:
    """From summed statistics [10]."""
    length, reference_length, *counts = sums.tolist()
    matches, ngrams = counts[:_ORDER], counts[_ORDER:]
    precisions = [100 * matched / max(1, total) for matched, total in zip(matches, ngrams, strict=True)]
    penalty = math.exp(min(0, 1 - reference_length / length)) if length else 0.0
    return BleuParts(matches, ngrams, precisions, penalty)


def _statistics(
    metric: Any,
    candidates: Sequence[Sequence[str]],
    references: References,
    normalise: Normalise,
) -> Iterator[np.ndarray]:
    """A sacreBLEU metric's [candidates, K] for each sentence, with both sides normalised alike.

    Its public calls would hold every reference's n-grams at once, and count them again for every candidate.
    """
    _require_layout(len(candidates), references)
    counts = set()
    for texts, *versions in zip(candidates, *references, strict=True):
        # A blank reference would be the closest in length to a short hypothesis and lift its brevity penalty.
        present = [line for line in (normalise(line or "") for line in versions) if line.strip()] or [""]
        counts.add(len(present))
        (counted,) = metric._cache_references([[line.replace(UNKNOWN_MARK, _UNMATCHED)] for line in present])
        prepared = (metric._preprocess_segment(normalise(text)) for text in texts)
        rows = [metric._compute_segment_statistics(text, counted) for text in prepared]
        yield np.array(rows or np.empty((0, 2 + 2 * _ORDER)), dtype=np.int64)
    metric.num_refs = counts.pop() if len(counts) == 1 else -1  # for the signature


@lru_cache(maxsize=1 << 14)  # a table's rows share their references and many of their hypotheses
def _moses_line(line: str, lang: str, any_script: bool) -> str:
    return " ".join(moses_tokens(line, lang, any_script))


def _bleu(tokenize: str, smooth: str | None = None) -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(
        tokenize=_checked("tokeniser", tokenize, TOKENIZERS),
        smooth_method=_checked("smoothing", smooth or "exp", SMOOTHINGS),
        force=True,
    )


def _require_layout(sentences: int, references: References) -> None:
    """Refuses the layouts that sacreBLEU would silently truncate."""
    if not references or any(isinstance(lines, str) for lines in references):
        raise UsageError("References must be one list of sentences for each reference set.")
    for number, lines in enumerate(references, 1):
        if len(lines) != sentences:
            raise UsageError(
                f"There are {sentences:,} translations, but reference set {number} has {len(lines):,} lines."
            )
    if sentences == 0:
        raise UsageError("There are no sentences to score.")


def _checked(kind: str, name: str, known: Sequence[str]) -> str:
    if name not in known:
        raise UsageError(f"Unknown {kind} {name!r}: choose from {', '.join(known)}.")
    return name
