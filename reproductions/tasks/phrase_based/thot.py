"""A phrase-based system on Thot: trained, tuned on validation data, and asked for n-best lists."""

import importlib.metadata
import importlib.util
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import detokenize, unescape
from reproductions.errors import UsageError
from reproductions.scoring.bleu import References, bleu_from_statistics, candidate_statistics
from reproductions.tasks.phrase_based import tables
from reproductions.tasks.phrase_based.nbest import Candidate, maximize_bleu, write_nbest
from reproductions.tasks.phrase_based.tables import Sentences

MAX_TRAINING_WORDS = 80
MAX_SOURCE_WORDS = 200  # Thot's own limit

# In Thot's order: each feature's first weight, and the most that one tuning move changes it.
_FEATURES = {
    "Words": (-1.0, 1.0),  # the feature is a penalty, so a negative weight rewards length
    "LM": (1.0, 0.0),  # fixed, which keeps scores on the scale of a log-probability for rescoring
    "TargetPhraseLength": (0.3, 0.2),
    "Jumps": (0.05, 0.03),  # a skipped word costs 6.9: under Thot's default of 1, phrases stay in order
    "SourcePhraseLength": (0.5, 1.0),
    "Direct": (0.6, 0.3),
    "Inverse": (0.4, 0.3),
    "Length": (0.0, 0.0),  # a model of sentence lengths, which Thot leaves off too
}
_FIRST_WEIGHTS, _TUNING_REACH = np.array(list(_FEATURES.values())).T
_MAX_TUNING_ROUNDS = 6
_ROUND_SECONDS = 25  # about what a round of tuning takes on Multi30k
_TUNING_SENTENCES = 400  # several rounds on a sample gain more than one round on all
_MAX_SKIPPED_WORDS = 1  # more costs time and gains no validation BLEU
_DERIVATIONS_PER_CANDIDATE = 4  # many ways to cut a sentence into phrases give the same words
_DECODING_CHUNK = 32  # Ctrl-C is noticed between chunks


class _Translation(NamedTuple):
    features: Sequence[float]
    score: float


_List = dict[str, _Translation]  # keyed by the space-separated words, best first


class _Round(NamedTuple):
    weights: np.ndarray
    bleu: float


def require_thot() -> None:
    if importlib.util.find_spec("thot") is None:
        raise UsageError(
            "The phrase-based baseline needs Thot, from the `baseline` extra. "
            f'Install it with: {sys.executable} -m pip install "sil-machine[thot]"'
        )


def train_and_decode(
    train_pairs: Iterable[tuple[str, str]],
    valid_sources: Sequence[str],
    valid_references: References,
    test_sources: Sequence[str],
    langs: Sequence[str],
    folder: Path,
    nbest: int = 100,
    tuning_seconds: float = 100.0,
    tokenized: bool = False,
    only_best: bool = False,
) -> dict[str, Any]:
    """Writes valid.nbest and test.nbest to `folder`: at most `nbest` distinct plain sentences, best first.

    With `only_best`, each list has one sentence, which is quicker to find.
    `tuning_seconds` buys a fixed number of rounds, so that every machine ends with the same weights.
    A corpus that is `tokenized` keeps its tokens, in the lists too. The model itself is not kept.
    """
    require_thot()
    train = list(train_pairs)
    source_words, target_words = (
        Words([pair[side] for pair in train], langs[side], tokenized) for side in (0, 1)
    )
    pairs = list(zip(source_words.training_sentences, target_words.training_sentences, strict=True))
    pairs = [pair for pair in pairs if all(0 < len(side) <= MAX_TRAINING_WORDS for side in pair)]
    if not pairs or not valid_sources:
        raise DataError(
            "The phrase-based system needs validation pairs, "
            f"and training pairs of 1 to {MAX_TRAINING_WORDS} words."
        )
    valid = [source_words.split(source) for source in valid_sources]
    valid_targets = [target_words.split(target) for target in valid_references[0]]
    test = [source_words.split(source) for source in test_sources]

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="thot-", dir=folder) as scratch:
        _progress(f"aligning {len(pairs):,} pairs")
        translation_model, language_model = Path(scratch, "tm"), Path(scratch, "lm")
        sources, targets = zip(*pairs, strict=True)
        tables.write_translation_model(translation_model, sources, targets, valid + test)
        tables.write_language_model(language_model, targets, valid_targets)
        decoder = _Decoder(translation_model, language_model, nbest)
    sample = slice(None, None, math.ceil(len(valid) / _TUNING_SENTENCES))
    references = [
        [line and " ".join(target_words.split(line)) for line in lines[sample]] for lines in valid_references
    ]
    rounds = _tune(decoder, valid[sample], references, tuning_seconds)
    best = max(rounds, key=lambda tried: tried.bleu)
    if only_best:
        decoder.nbest = 1

    _progress(f"translating {len(valid):,} validation and {len(test):,} test sentences")
    for split, sentences in {"valid": valid, "test": test}.items():
        lists = decoder.decode(sentences, best.weights)
        write_nbest(folder / f"{split}.nbest", (_candidates(found, target_words) for found in lists))
    return {
        "thot": importlib.metadata.version("sil-thot"),
        "pairs": len(pairs),
        "weights": dict(zip(_FEATURES, best.weights.tolist(), strict=True)),
        "tuning_bleu": [tried.bleu for tried in rounds],
        "untranslated": sum(len(words) > MAX_SOURCE_WORDS for words in valid + test),
    }


class Words:
    """Moses tokens, in which a sentence's first word has the case that it usually has elsewhere."""

    def __init__(self, training_text: Sequence[str], lang: str, tokenized: bool = False) -> None:
        from sacremoses import MosesTokenizer

        self._lang, self._tokenized = lang, tokenized
        self._tokenizer = MosesTokenizer(lang=lang)
        sentences = [self._tokens(text) for text in training_text]
        self._later_words = Counter(word for words in sentences for word in words[1:])
        capitals = sum(words[0][0].isupper() for words in sentences if words)
        self._starts_with_capital = 2 * capitals > len(sentences)
        self.training_sentences = [self._truecased(words) for words in sentences]

    def split(self, text: str) -> list[str]:
        return self._truecased(self._tokens(text))

    def join(self, words: Sequence[str]) -> str:
        words = list(words)
        if self._starts_with_capital:
            for place in _sentence_starts(words):
                words[place] = words[place][:1].upper() + words[place][1:]
        return unescape(" ".join(words)) if self._tokenized else detokenize(" ".join(words), self._lang)

    def _tokens(self, text: str) -> list[str]:
        # Escaping hides |, < and >, which mean something in Thot's files. NULL is its empty word.
        moses, text = self._tokenizer, clean_line(text)
        tokens = moses.escape_xml(text).split() if self._tokenized else moses.tokenize(text, escape=True)
        return ["Null" if token == "NULL" else token for token in tokens]

    def _truecased(self, words: list[str]) -> list[str]:
        words = list(words)
        for place in _sentence_starts(words):
            if self._later_words[words[place].lower()] >= self._later_words[words[place]]:
                words[place] = words[place].lower()
        return words


def _sentence_starts(words: Sequence[str]) -> list[int]:
    """A line may hold several sentences, as joined ones do."""
    return [place for place in range(len(words)) if place == 0 or words[place - 1] in (".", "!", "?")]


class _Decoder:
    def __init__(self, translation_model: Path, language_model: Path, nbest: int) -> None:
        from thot.alignment import AlignmentModelType
        from thot.translation import SmtModel

        self.nbest = nbest
        self._model = model = SmtModel(AlignmentModelType.INCR_HMM)
        tables.check(model.load_translation_model(str(translation_model)), "load the phrase table")
        tables.check(model.load_language_model(str(language_model)), "load the language model")
        model.non_monotonicity = _MAX_SKIPPED_WORDS
        model.w = 5  # translations tried for each phrase
        model.a = tables.MAX_PHRASE_WORDS
        model.e = 2  # the most by which the lengths of a phrase and its translation differ
        model.heuristic = 6  # estimates the remaining cost from translation and distortion scores

    def decode(self, sources: Sentences, weights: np.ndarray) -> list[_List]:
        """A sentence that is empty or too long for Thot comes back as it is."""
        from thot.translation import SmtDecoder

        self._model.weights = weights.tolist()
        decoder = SmtDecoder(self._model)
        decoder.s, decoder.is_breadth_first = 10, True  # hypotheses a stack
        lists: list[_List] = [{} for _ in sources]
        possible = [index for index, words in enumerate(sources) if 0 < len(words) <= MAX_SOURCE_WORDS]
        for start in range(0, len(possible), _DECODING_CHUNK):
            chunk = possible[start : start + _DECODING_CHUNK]
            texts = [" ".join(sources[index]) for index in chunk]
            results = decoder.translate_n_batch(texts, self.nbest * _DERIVATIONS_PER_CANDIDATE)
            for index, derivations in zip(chunk, results, strict=True):
                found = lists[index]
                for derivation in sorted(derivations, key=lambda d: -d.score):
                    if (text := " ".join(derivation.target)) not in found and len(found) < self.nbest:
                        found[text] = _Translation(derivation.score_components, derivation.score)
        copied = _Translation([0.0] * len(_FEATURES), 0.0)
        return [found or {" ".join(words): copied} for found, words in zip(lists, sources, strict=True)]


def _tune(decoder: _Decoder, sources: Sentences, references: References, seconds: float) -> list[_Round]:
    """Decodes, fits weights to all lists so far, and repeats for the rounds that `seconds` buys."""
    pools: list[dict[str, np.ndarray]] = [{} for _ in sources]  # a candidate's features, then its statistics
    rounds: list[_Round] = []
    weights, most_rounds = _FIRST_WEIGHTS, min(_MAX_TUNING_ROUNDS, max(1, seconds // _ROUND_SECONDS))
    while True:
        lists = decoder.decode(sources, weights)
        new = [[text for text in found if text not in pool] for found, pool in zip(lists, pools, strict=True)]
        statistics = candidate_statistics(new, references, None, tokenize="none")
        for pool, found, texts, counts in zip(pools, lists, new, statistics, strict=True):
            pool.update(
                (t, np.concatenate([found[t].features, c])) for t, c in zip(texts, counts, strict=True)
            )
        firsts = [pool[next(iter(found))][len(_FEATURES) :] for pool, found in zip(pools, lists, strict=True)]
        rounds.append(_Round(weights, float(bleu_from_statistics(np.sum(firsts, axis=0)))))
        _progress(f"tuning round {len(rounds)}, validation BLEU on tokens {rounds[-1].bleu:.2f}")
        if len(rounds) == most_rounds:
            return rounds
        pooled = (np.hsplit(np.array(list(pool.values())), [len(_FEATURES)]) for pool in pools)
        features, counted = zip(*pooled, strict=True)
        start = max(rounds, key=lambda tried: tried.bleu).weights
        weights = maximize_bleu(features, counted, start, _TUNING_REACH)
        if any(np.allclose(weights, tried.weights) for tried in rounds):
            return rounds


def _candidates(found: _List, words: Words) -> list[Candidate]:
    distinct: dict[str, Candidate] = {}
    for tokens, translation in found.items():
        text = words.join(tokens.split())
        features = " ".join(f"{n}= {v:.4f}" for n, v in zip(_FEATURES, translation.features, strict=True))
        distinct.setdefault(text, Candidate(text, features, round(translation.score, 4)))
    return list(distinct.values())


def _progress(message: str) -> None:
    print(f"phrase-based: {message}", file=sys.stderr, flush=True)
