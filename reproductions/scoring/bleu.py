"""BLEU and chrF through sacreBLEU, the papers' tokenised BLEU, and the statistics that resampling needs.

`references` always holds one list per reference set, each as long as the hypotheses, with None where a
sentence has fewer. Both are normalised alike: by default as training text is cleaned, since a model can write
nothing else.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from typing import Any

import numpy as np

from datamodules.text.lines import clean_line
from datamodules.text.names import language_of
from datamodules.text.tokenizers import UNKNOWN_MARK, moses_tokens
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


def reference_sets(of_each_sentence: Iterable[Sequence[str | None]]) -> list[list[str | None]]:
    """Each sentence's own references, however many, in the layout that every score here takes."""
    return [list(lines) for lines in zip_longest(*of_each_sentence)]


def score_with_statistics(
    hypotheses: Sequence[str],
    references: References,
    lang: str | None,
    tokenize: str | None = None,
    smooth: str | None = None,
    normalise: Normalise = clean_line,
) -> tuple[TranslationScores, dict[str, np.ndarray]]:
    """The scores, and the [N, 10] counts behind both BLEUs. `tokenize="none"` is for tokenised text."""
    from sacrebleu.metrics import CHRF

    tokenize = tokenize or tokenizer_for(lang, references)
    metric, chrf = _bleu(tokenize, smooth), CHRF()
    counts = _counts(metric, hypotheses, references, normalise)
    papers = _papers_counts(hypotheses, references, lang, tokenize, normalise)
    characters = _counts(chrf, hypotheses, references, normalise)
    bleu = metric._compute_score_from_stats(counts.sum(axis=0).tolist())
    scores = TranslationScores(
        bleu=bleu.score,
        bleu_tokenized=unsmoothed_bleu(papers).score,
        chrf=chrf._compute_score_from_stats(characters.sum(axis=0).tolist()).score,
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
    hypotheses: Sequence[str], references: References, lang: str | None, tokenize: str | None = None
) -> np.ndarray:
    """[N, 10]: hypothesis length, reference length, then matched and total 1- to 4-grams."""
    return _counts(_bleu(tokenize or tokenizer_for(lang, references)), hypotheses, references, clean_line)


def candidate_statistics(
    candidates: Sequence[Sequence[str]], references: References, lang: str | None, tokenize: str | None = None
) -> list[np.ndarray]:
    """`bleu_statistics` for several translations of each sentence: one [candidates, 10] array a sentence."""
    return _statistics(_bleu(tokenize or tokenizer_for(lang, references)), candidates, references, clean_line)


def tokenized_bleu_statistics(
    hypotheses: Sequence[str], references: References, lang: str | None, tokenize: str | None = None
) -> np.ndarray:
    """`bleu_statistics` of the papers' BLEU, multi-bleu.perl on Moses tokens. Its smoothing is "none"."""
    tokenize = tokenize or tokenizer_for(lang, references)
    return _papers_counts(hypotheses, references, lang, tokenize, clean_line)


def bleu_from_statistics(sums: np.ndarray, smooth: str | None = None) -> np.ndarray:
    """sacreBLEU's corpus score, 0-100, for every row of summed statistics: [..., 10] -> [...]."""
    sums = np.asarray(sums, dtype=np.float64)
    length, reference_length = sums[..., 0], sums[..., 1]
    matched, total = sums[..., 2 : 2 + _ORDER], sums[..., 2 + _ORDER :]
    any_match = matched.any(axis=-1)
    missing = matched == 0
    match smooth or "exp":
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


def unsmoothed_bleu(statistics: np.ndarray, order: int = _ORDER) -> Any:
    """sacreBLEU's record for [N, 10] counts, with `score`, `counts`, `totals`, `precisions` and `bp`."""
    from sacrebleu.metrics import BLEU

    length, closest, *counts = statistics.sum(axis=0).tolist()
    return BLEU.compute_bleu(counts[:order], counts[_ORDER:][:order], length, closest, max_ngram_order=order)


def _papers_counts(
    texts: Sequence[str], references: References, lang: str | None, tokenize: str, normalise: Normalise
) -> np.ndarray:
    if tokenize not in ("13a", "intl"):  # tokenised already, or a script in which Moses finds no words
        return _counts(_bleu(tokenize), texts, references, normalise)
    rules = language_of(lang or "en"), tokenize == "intl"
    return _counts(_bleu("none"), texts, references, lambda line: _moses_line(normalise(line), *rules))


def _counts(metric: Any, texts: Sequence[str], references: References, normalise: Normalise) -> np.ndarray:
    return np.concatenate(_statistics(metric, [[text] for text in texts], references, normalise))


def _statistics(
    metric: Any, candidates: Sequence[Sequence[str]], references: References, normalise: Normalise
) -> list[np.ndarray]:
    """A sacreBLEU metric's [candidates, K] for each sentence, with both sides normalised alike.

    Its public calls would hold every reference's n-grams at once, and count them again for every candidate.
    """
    _require_layout(len(candidates), references)
    statistics, counts = [], set()
    for texts, *versions in zip(candidates, *references, strict=True):
        # A blank reference would be the closest in length to a short hypothesis and lift its brevity penalty.
        present = [line for line in (normalise(line or "") for line in versions) if line.strip()] or [""]
        counts.add(len(present))
        (counted,) = metric._cache_references([[line.replace(UNKNOWN_MARK, _UNMATCHED)] for line in present])
        prepared = (metric._preprocess_segment(normalise(text)) for text in texts)
        rows = [metric._compute_segment_statistics(text, counted) for text in prepared]
        statistics.append(np.array(rows or np.empty((0, 2 + 2 * _ORDER)), dtype=np.int64))
    metric.num_refs = counts.pop() if len(counts) == 1 else -1  # for the signature
    return statistics


@lru_cache(maxsize=1 << 14)  # a table's rows share their references and many of their hypotheses
def _moses_line(line: str, lang: str, any_script: bool) -> str:
    return " ".join(moses_tokens(line, lang, any_script))


def _bleu(tokenize: str, smooth: str | None = None) -> Any:
    from sacrebleu.metrics import BLEU

    return BLEU(tokenize=tokenize, smooth_method=smooth or "exp", force=True)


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
