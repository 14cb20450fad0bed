"""BLEU and chrF through sacreBLEU, the papers' tokenised BLEU, and the statistics that resampling needs.

`references` always holds one list per reference set, each as long as the hypotheses.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from reproductions.errors import UsageError

References = Sequence[Sequence[str]]

# sacreBLEU's other tokenisers need MeCab or a download.
TOKENIZERS = ("13a", "intl", "zh", "char", "none")
SMOOTHINGS = ("exp", "none", "floor", "add-k")

_ORDER = 4
_TOKENIZER_OF_LANGUAGE = {
    **dict.fromkeys(("zh", "zho", "cmn", "yue"), "zh"),
    **dict.fromkeys(("ja", "jpn", "ko", "kor", "th", "tha", "lo", "km", "my", "bo"), "char"),
    **dict.fromkeys(("ar", "ara", "fa", "ur", "ps", "he", "hi", "bn", "mr", "ne", "am", "hy"), "intl"),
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


def score_translations(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    smooth: str | None = None,
) -> TranslationScores:
    """Scores detokenised text. `tokenize="none"` says that both sides are tokenised already."""
    from sacrebleu.metrics import CHRF

    present = _present_references(len(hypotheses), references)
    tokenize = tokenize or tokenizer_for(lang, references)
    metric = _bleu(tokenize, smooth)
    bleu = metric.corpus_score(hypotheses, present)
    return TranslationScores(
        bleu=bleu.score,
        bleu_tokenized=_papers_bleu(hypotheses, present, lang, tokenize),
        chrf=CHRF().corpus_score(hypotheses, present).score,  # type: ignore[arg-type]
        length_ratio=float(bleu.ratio),
        signature=metric.get_signature().format(),
    )


def tokenizer_for(lang: str | None, references: References) -> str:
    """The tokeniser for `lang`; the references' script decides where the language does not."""
    if known := _TOKENIZER_OF_LANGUAGE.get(_base_language(lang)):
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
    hypotheses: Sequence[str], references: References, lang: str | None, tokenize: str | None = None
) -> np.ndarray:
    """[N, 10]: hypothesis length, reference length, then matched and total 1- to 4-grams."""
    return np.concatenate(candidate_statistics([[text] for text in hypotheses], references, lang, tokenize))


def candidate_statistics(
    candidates: Sequence[Sequence[str]], references: References, lang: str | None, tokenize: str | None = None
) -> list[np.ndarray]:
    """`bleu_statistics` for several translations of each sentence: one [candidates, 10] array a sentence."""
    present = _present_references(len(candidates), references)
    metric = _bleu(tokenize or tokenizer_for(lang, references))
    statistics = []
    # sacreBLEU's public calls would count a reference's n-grams again for every candidate.
    for texts, counted in zip(candidates, metric._cache_references(present), strict=True):
        rows = [metric._compute_segment_statistics(metric._preprocess_segment(t), counted) for t in texts]
        statistics.append(np.array(rows, dtype=np.int64).reshape(-1, 2 + 2 * _ORDER))
    return statistics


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


def _papers_bleu(
    hypotheses: Sequence[str], references: Sequence[Sequence[str | None]], lang: str | None, tokenize: str
) -> float:
    """multi-bleu.perl on Moses tokens: cased and unsmoothed."""
    if tokenize not in ("13a", "intl"):  # tokenised already, or a script in which Moses finds no words
        return _bleu(tokenize, "none").corpus_score(hypotheses, references).score
    split = _moses_splitter(_base_language(lang) or "en")
    tokenized = [[None if line is None else split(line) for line in lines] for lines in references]
    return _bleu("none", "none").corpus_score([split(line) for line in hypotheses], tokenized).score


@cache
def _moses_splitter(lang: str) -> Callable[[str], str]:
    from sacremoses import MosesTokenizer

    tokenizer = MosesTokenizer(lang=lang)

    # A table's rows share their references and many of their hypotheses.
    @lru_cache(maxsize=1 << 16)
    def split(line: str) -> str:
        return tokenizer.tokenize(line, escape=False, return_str=True)

    return split


def _bleu(tokenize: str, smooth: str | None = None) -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(
        tokenize=_checked("tokeniser", tokenize, TOKENIZERS),
        smooth_method=_checked("smoothing", smooth or "exp", SMOOTHINGS),
        force=True,
    )


def _present_references(sentences: int, references: References) -> list[list[str | None]]:
    """Refuses the layouts that sacreBLEU would silently truncate, and marks blank references as absent."""
    if not references or any(isinstance(lines, str) for lines in references):
        raise UsageError("References must be one list of sentences for each reference set.")
    for number, lines in enumerate(references, 1):
        if len(lines) != sentences:
            raise UsageError(
                f"There are {sentences:,} translations, but reference set {number} has {len(lines):,} lines."
            )
    if sentences == 0:
        raise UsageError("There are no sentences to score.")
    # A blank reference would be the closest in length to a short hypothesis and lift its brevity penalty.
    present = [[line if line and line.strip() else None for line in lines] for lines in references]
    for index in range(sentences):
        if all(lines[index] is None for lines in present):
            present[0][index] = ""
    return present


def _checked(kind: str, name: str, known: Sequence[str]) -> str:
    if name not in known:
        raise UsageError(f"Unknown {kind} {name!r}: choose from {', '.join(known)}.")
    return name


def _base_language(lang: str | None) -> str:
    return (lang or "").lower().replace("_", "-").partition("-")[0]
