"""The models that Thot's decoder loads: a phrase table, and an interpolated (Jelinek-Mercer) n-gram model."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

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
    check(extractor.open(backward), "read the alignments")
    check(extractor.symmetrize1(forward, merged, transpose=True), "merge the alignments")
    extractor.close()

    settings = PhraseExtractParameters()
    settings.max_target_phrase_length = MAX_PHRASE_WORDS
    phrases = PhraseModel()
    check(phrases.build(merged, settings, pseudo_ml=False), "extract phrases")
    check(phrases.print_phrase_table(str(table), n=_TRANSLATIONS_PER_PHRASE), "write the phrase table")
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
    check(hmm.print(prefix), "write the alignment model")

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


def check(succeeded: bool, action: str) -> None:
    if not succeeded:
        raise OSError(f"Thot could not {action}. Is the disk full?")
