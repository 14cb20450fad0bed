"""A phrase-based system on Thot: trained, tuned on validation data, and asked for n-best lists.

Thot's decoder loads a phrase table and an interpolated (Jelinek-Mercer) n-gram model, which are written here.
"""

import importlib.metadata
import importlib.util
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from datamodules.text.tokenizers import detokenize, unescape
from reproductions.errors import UsageError
from reproductions.scoring.bleu import References, bleu_from_statistics, candidate_statistics
from reproductions.tasks.phrase_based.nbest import Candidate, maximize_bleu, write_nbest

Sentences = Sequence[Sequence[str]]
Counts = Counter[tuple[str, ...]]

ORDER = 4
_BUCKETS = 30  # an order has one weight for each count of the history below this, and one for the rest
_FITTING_ITERATIONS = 20
_START, _END, _UNKNOWN = "<s>", "</s>", "<unk>"
_EM_ITERATIONS = 4  # of IBM model 1, then of the HMM
MAX_PHRASE_WORDS = 7
_TRANSLATIONS_PER_PHRASE = 20
_ALIGNMENT_CHUNK = 1000
_FIXED_FILES = {
    "lambda": "0.7 0.7",  # the share of phrase counts against word-by-word probabilities, in each direction
    "srcsegmlentable": "Uniform",
    "trgsegmlentable": "Geometric",
    "trgcutstable": "0.999",
}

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
    valid_targets = [target_words.split(target or "") for target in valid_references[0]]
    test = [source_words.split(source) for source in test_sources]

    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="thot-", dir=folder) as scratch:
        _progress(f"aligning {len(pairs):,} pairs")
        translation_model, language_model = Path(scratch, "tm"), Path(scratch, "lm")
        sources, targets = zip(*pairs, strict=True)
        write_translation_model(translation_model, sources, targets, valid + test)
        write_language_model(language_model, targets, valid_targets)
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
        _check(model.load_translation_model(str(translation_model)), "load the phrase table")
        _check(model.load_language_model(str(language_model)), "load the language model")
        model.non_monotonicity = _MAX_SKIPPED_WORDS
        model.w = 5  # translations tried for each phrase
        model.a = MAX_PHRASE_WORDS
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


def write_language_model(path: Path, train: Sentences, valid: Sentences) -> float:
    """Counts n-grams in `train`, fits the interpolation on `valid`, and returns the perplexity there."""
    counts = _count(train)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for ngram in sorted(counts, key=len)[1:]:
            file.write(f"{' '.join(ngram)} {counts[ngram[:-1]]} {counts[ngram]}\n")
    weights, perplexity = _fit_weights(counts, valid)
    header = f"{ORDER} {_BUCKETS} 1"  # the last is a bucket's width
    Path(f"{path}.weights").write_text(f"{header} {' '.join(f'{w:.6f}' for w in weights.flat)}\n", "utf-8")
    Path(f"{path}.wp").write_text(f"{_UNKNOWN}\n", "utf-8")  # word completion is unused, but must load
    return perplexity


def _count(sentences: Sentences) -> Counts:
    """The empty n-gram counts all words. A word's first occurrence stands for the words never seen."""
    counts: Counts = Counter()
    seen: set[str] = set()
    for sentence in sentences:
        words = [_START, *(word if word in seen else _UNKNOWN for word in sentence), _END]
        seen.update(sentence)
        counts[()] += len(words)
        for n in range(1, ORDER + 1):
            counts.update(zip(*(words[offset:] for offset in range(n)), strict=False))
    return counts


def _events(counts: Counts, sentences: Sentences) -> Iterator[list[tuple[int, int]]]:
    """For each word and order, the counts of its history and its n-gram; -1 before the sentence's start."""
    for sentence in sentences:
        words = (_START, *(word if (word,) in counts else _UNKNOWN for word in sentence), _END)
        for end in range(1, len(words)):
            yield [
                (counts[words[start:end]], counts[words[start : end + 1]]) if start >= 0 else (-1, 0)
                for start in range(end, end - ORDER, -1)
            ]


def _fit_weights(counts: Counts, sentences: Sentences) -> tuple[np.ndarray, float]:
    """Fits p_n = w * frequency_n + (1 - w) * p_(n-1) by expectation-maximisation; w is [ORDER, buckets]."""
    history, together = np.array(list(_events(counts, sentences))).T  # [ORDER, words] each
    frequency = together / np.maximum(history, 1)
    bucket = history.clip(0, _BUCKETS - 1)
    uniform = 1 / sum(len(ngram) == 1 for ngram in counts)
    weights = np.full((ORDER, _BUCKETS), 0.5)
    weights[:, 0] = 0  # a history never seen says nothing
    for _ in range(_FITTING_ITERATIONS):
        weight = np.take_along_axis(weights, bucket, axis=1)
        probability = [np.full(history.shape[1], uniform)]
        for n in range(ORDER):
            probability.append(weight[n] * frequency[n] + (1 - weight[n]) * probability[-1])
        reached = np.ones(history.shape[1])  # the posterior that no higher order made the word
        for n in reversed(range(ORDER)):
            made = reached * weight[n] * frequency[n] / probability[n + 1]
            # One imagined word for and one against keep rare buckets away from 0 and 1.
            wins, chances = (np.bincount(bucket[n], shares, _BUCKETS) for shares in (made, reached))
            weights[n, 1:] = (wins[1:] + 1) / (chances[1:] + 2)
            reached = reached - made
    return weights, float(np.exp(-np.log(probability[-1]).mean()))


def write_translation_model(prefix: Path, sources: Sentences, targets: Sentences, wanted: Sentences) -> None:
    """Keeps only the phrases that occur in `wanted`, which loads sooner."""
    from thot.translation import AlignmentExtractor, PhraseExtractParameters, PhraseModel

    # Thot's models are named for the noisy channel, whose source is our target.
    forward = _align(f"{prefix}_invswm", sources, targets)
    backward = _align(f"{prefix}_swm", targets, sources)
    merged, table = f"{prefix}.alignments", Path(f"{prefix}.all-phrases")
    extractor = AlignmentExtractor()
    _check(extractor.open(backward), "read the alignments")
    _check(extractor.symmetrize1(forward, merged, transpose=True), "merge the alignments")
    extractor.close()

    settings = PhraseExtractParameters()
    settings.max_target_phrase_length = MAX_PHRASE_WORDS
    phrases = PhraseModel()
    _check(phrases.build(merged, settings, pseudo_ml=False), "extract phrases")
    _check(phrases.print_phrase_table(str(table), n=_TRANSLATIONS_PER_PHRASE), "write the phrase table")
    phrases.clear()

    for suffix, content in _FIXED_FILES.items():
        Path(f"{prefix}.{suffix}").write_text(content, encoding="utf-8")
    spans = {
        " ".join(s[i : i + n]) for s in wanted for i in range(len(s)) for n in range(1, MAX_PHRASE_WORDS + 1)
    }
    with table.open("rb") as file:
        kept = [line for line in file if line.split(b"|||")[1].strip().decode() in spans]
    Path(f"{prefix}.ttable").write_bytes(b"".join(kept))


def _align(prefix: str, sources: Sentences, targets: Sentences) -> str:
    """Trains and saves an HMM; returns the file of its best alignments."""
    from thot.alignment import HmmAlignmentModel, Ibm1AlignmentModel

    lexical = Ibm1AlignmentModel()
    hmm = HmmAlignmentModel(lexical)
    hmm.hmm_p0, hmm.lexical_smoothing_factor, hmm.hmm_alignment_smoothing_factor = 0.1, 0.1, 0.3
    for source, target in zip(sources, targets, strict=True):
        hmm.add_sentence_pair(source, target, 1)
    for model in (lexical, hmm):  # they share the corpus and the lexicon
        model.start_training()
        for _ in range(_EM_ITERATIONS):
            model.train()
        model.end_training()
    _check(hmm.print(prefix), "write the alignment model")

    path = Path(f"{prefix}.giza")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for start in range(0, len(sources), _ALIGNMENT_CHUNK):
            chunk = sources[start : start + _ALIGNMENT_CHUNK], targets[start : start + _ALIGNMENT_CHUNK]
            for source, target, (_, matrix) in zip(*chunk, hmm.get_best_alignments(*chunk), strict=True):
                file.write(_giza_entry(source, target, matrix.to_numpy().tolist()))
    return str(path)


def _giza_entry(source: Sequence[str], target: Sequence[str], links: list[list[bool]]) -> str:
    """`links` is [source][target]. GIZA++ gives NULL and each source word its target positions, from 1."""
    unlinked = [not any(column) for column in zip(*links, strict=True)]
    words = (
        f"{word} ({{ {''.join(f'{position} ' for position, linked in enumerate(row, 1) if linked)}}})"
        for word, row in zip(["NULL", *source], [unlinked, *links], strict=True)
    )
    return f"# 1\n{' '.join(target)}\n{' '.join(words)}\n"


def _check(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise OSError(f"Thot could not {action}. Is the disk full?")
