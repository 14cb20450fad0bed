"""The checks, applied to a corpus and to the sentences on which a stored model is tested."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.own import NOT_DATA
from datamodules.corpora.prepared import OVERLAP, PreparedCorpus
from datamodules.corpora.readers import read_part
from datamodules.corpora.select import Selection
from datamodules.corpora.source import CorpusOptions, CorpusSource
from datamodules.text.checks import (
    mark_warnings,
    overlap_key,
    overlap_warnings,
    swap_warnings,
    unknown_warnings,
)
from datamodules.text.languages import UNKNOWN_LANGS
from datamodules.text.lines import clean_line
from datamodules.text.vocabulary import load_vocabulary
from datamodules.tokens import UNK

_SAMPLE_PAIRS = 500
_NAMED_FILES = 12
_FEWEST_FOR_A_SHARE = 100  # test sentences
_SPLIT_WORDS = {"train": "training", "valid": "validation", "test": "test"}


def corpus_warnings(source: CorpusSource, summary: dict[str, Any]) -> list[str]:
    """`summary` is what describe_corpus or prepare_corpus returned."""
    warnings = []
    if set(source.langs) & set(UNKNOWN_LANGS):
        warnings.append("The files do not name both languages. Give --langs, so that tokenising suits them.")
    for split, shared in _overlap(source, summary).items():
        warnings += overlap_warnings(shared, summary["sizes"][split], _SPLIT_WORDS[split])
    if source.kind == "own":
        warnings += _file_warnings(source, summary)
    if "unknown_rate" in summary:
        warnings += _vocabulary_warnings(summary)
    return warnings


def test_set_warnings(
    sources: Sequence[str],
    references: Sequence[Sequence[str]],
    langs: Sequence[str],
    *,
    model: str | Path | None = None,
    corpus: PreparedCorpus | None = None,
    name: str = "the model",
) -> list[str]:
    """For what read_test_set returned. `langs` are the model's, and may be empty.

    `model` is the folder of its vocabularies, and `corpus` what it was trained on, where those are at hand.
    """
    warnings = mark_warnings("The test source", sources)
    for lines in references:
        warnings += mark_warnings("The test reference", lines)
    warnings += swap_warnings("The test set", sources, references[0], langs)
    if corpus is not None:
        shared = _trained_on(sources, corpus)
        warnings += overlap_warnings(shared, len(sources), "test", f"the training data of {name}")
    if model is not None:
        for side, lines in (("source", sources), ("target", references[0])):
            vocabulary = load_vocabulary(model, side)
            ids = [token for line in lines[:_SAMPLE_PAIRS] for token in vocabulary.encode(line)]
            advice = f"Check that the text is of the language and kind that {name} was trained on."
            warnings += unknown_warnings(ids.count(UNK) / max(1, len(ids)), f"{side} test tokens", advice)
    return list(dict.fromkeys(warnings))


def _trained_on(sources: Sequence[str], corpus: PreparedCorpus) -> int:
    unseen = Counter(overlap_key(clean_line(line)) for line in sources)
    del unseen[b""]
    return sum(unseen.pop(overlap_key(source), 0) for source, _ in corpus.iter_text("train"))


def _overlap(source: CorpusSource, summary: dict[str, Any]) -> dict[str, int]:
    """A prepared folder may lack the counts. A user's corpus is then read again, but not all of WMT'14."""
    if OVERLAP in summary or source.kind != "own":
        return summary.get(OVERLAP, {})
    selection = Selection(source, CorpusOptions(**summary["options"]))
    for _ in selection:
        pass
    return selection.summary()[OVERLAP]


def _file_warnings(source: CorpusSource, summary: dict[str, Any]) -> Iterator[str]:
    if summary["dropped"].get("empty side") and any(len(part.paths) == 2 for part in source.parts):
        yield "Some lines are blank in one file only. Check that the lines after them still match."
    for split, word in _SPLIT_WORDS.items():
        pairs = (pair for part in source.parts if part.split == split for pair in read_part(part, source))
        sample = list(islice(pairs, _SAMPLE_PAIRS))
        sources, targets = [pair[0] for pair in sample], [pair[1] for pair in sample]
        yield from mark_warnings(f"The {word} text", sources + targets)
        yield from swap_warnings(f"The {word} text", sources, targets, source.langs)
    unread = [path.name for path in map(Path, source.unread) if not NOT_DATA.search(path.name)]
    if unread:
        names = ", ".join(unread[:_NAMED_FILES])
        if len(unread) > _NAMED_FILES:
            names += f" and {len(unread) - _NAMED_FILES:,} more"
        yield f"These files were not read: {names}."


def _vocabulary_warnings(summary: dict[str, Any]) -> Iterator[str]:
    rates = summary["unknown_rate"]
    for side in ("source", "target"):
        advice = (
            f"Raise data.{side}_size, or set data.vocabulary=pieces. "
            "Neither helps with --from, which keeps that model's vocabulary."
        )
        warnings = unknown_warnings(rates["train"][side], f"{side} tokens in training", advice)
        if not warnings and summary["sizes"]["test"] >= _FEWEST_FOR_A_SHARE:
            warnings = unknown_warnings(rates["test"][side], f"{side} test tokens", advice)
        yield from warnings
