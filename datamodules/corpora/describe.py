"""What a corpus holds, without preparing it, and what a user should know about it."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.overlap import overlap_key
from datamodules.corpora.own import NOT_DATA
from datamodules.corpora.readers import read_part
from datamodules.corpora.select import Selection, held_out_keys, held_out_size
from datamodules.corpora.source import GROUPED_KINDS, CorpusOptions, CorpusSource, Part
from datamodules.text.lines import clean_line, open_binary
from datamodules.text.names import SPLITS, UNKNOWN_LANGS
from datamodules.text.tokenizers import count_words
from datamodules.text.vocabulary import load_vocabulary, unknown_warnings
from datamodules.tokens import UNK

_EXAMPLES, _NAMED_FILES = 3, 12
_SAMPLE_BYTES, _SAMPLE_LINES = 16 << 20, 500
_MEASURED_PAIRS, _MEASURED_STEP = 250_000, 23
_FEWEST_FOR_A_SHARE = 100  # test sentences
_FORMS = {"marked": "aligned, without markup", "segments": "XML", "aligned": "aligned lines", "jsonl": "JSON"}


def describe_corpus(
    source: CorpusSource, options: CorpusOptions | None = None, workers: int = 1
) -> dict[str, Any]:
    """Read everything as prepare_corpus would, and write nothing. Held-out sizes count items."""
    selection = Selection(source, options or CorpusOptions(), workers)
    examples: dict[str, list[list[str]]] = {split: [] for split in SPLITS}
    held_out: dict[str, list[str]] = {split: [] for split in SPLITS[1:]}
    barred, trained = held_out_keys(source), set[int]()
    for split, lines, _ in selection:
        examples[split] += [line.split("\t") for line in lines[: _EXAMPLES - len(examples[split])]]
        sources = [line.partition("\t")[0] for line in lines]
        if split != "train":
            held_out[split] += sources
        elif barred and source.kind != "own":  # a benchmark keeps them
            trained |= barred.intersection(map(overlap_key, sources))
    facts = selection.summary()
    facts["also_in_training"] = {k: sum(overlap_key(s) in trained for s in v) for k, v in held_out.items()}
    if source.kind in GROUPED_KINDS:
        facts["sizes"] |= {split: len(set(sources)) for split, sources in held_out.items()}
    read = [
        {
            "split": part.split,
            "files": list(part.paths),
            "form": _form(part),
            "pairs": selection.pairs_read[part],
        }
        for part in source.parts
    ]
    facts |= {"read": read, "unread": list(source.unread), "examples": examples}
    return facts | {"warnings": corpus_warnings(source, facts)}


def corpus_warnings(source: CorpusSource, summary: dict[str, Any]) -> list[str]:
    """`summary` is what describe_corpus or prepare_corpus returned."""
    warnings = []
    if set(source.langs) & set(UNKNOWN_LANGS):
        warnings.append("The files do not name both languages. Give --langs, so that tokenising suits them.")
    unread = [path.name for path in map(Path, source.unread) if not NOT_DATA.search(path.name)]
    if unread and source.kind == "own":
        more = f" and {len(unread) - _NAMED_FILES:,} more" if len(unread) > _NAMED_FILES else ""
        warnings.append(f"These files were not read: {', '.join(unread[:_NAMED_FILES])}{more}.")
    for side in ("source", "target") if (rates := summary.get("unknown_rate", {})) else ():
        advice = (
            f"Raise data.{side}_size, or set data.vocabulary=pieces. "
            "Neither helps with --from, which keeps that model's vocabulary."
        )
        tested = rates["test"][side] if summary["sizes"]["test"] >= _FEWEST_FOR_A_SHARE else 0
        trained = unknown_warnings(rates["train"][side], f"{side} tokens in training", advice)
        warnings += trained or unknown_warnings(tested, f"{side} test tokens", advice)
    return warnings


def unknown_test_warnings(
    sources: Sequence[str], references: Sequence[str | None], model: str | Path, name: str
) -> list[str]:
    """Of a test set that the vocabularies in the folder `model` do not suit."""
    warnings, advice = [], f"Check that the text is of the language and kind that {name} was trained on."
    for side, lines in (("source", sources), ("target", references)):
        vocabulary = load_vocabulary(model, side)
        ids = [token for line in lines[:_SAMPLE_LINES] for token in vocabulary.encode(line or "")]
        warnings += unknown_warnings(ids.count(UNK) / max(1, len(ids)), f"{side} test tokens", advice)
    return warnings


def estimate_pairs(source: CorpusSource) -> int:
    """Roughly how many training pairs there are, from no more than the first megabytes of each file."""
    read = sum(_estimate(part, source) for part in source.parts if part.split == "train")
    return max(1, read - len(source.missing_splits) * held_out_size(read))


def estimate_words(source: CorpusSource) -> float:
    """Roughly the mean words of a training sentence, from across the first pairs: files come sorted."""
    parts = [part for part in source.parts if part.split == "train"]
    lengths: list[int] = []
    for part in parts:
        pairs = enumerate(islice(read_part(part, source), _MEASURED_PAIRS // len(parts)))
        lengths += (count_words(clean_line(s)) for n, pair in pairs if not n % _MEASURED_STEP for s in pair)
    return max(1.0, statistics.fmean(lengths or [1]))


def _estimate(part: Part, source: CorpusSource) -> int:
    if part.pairs is not None:
        return part.pairs
    with open_binary(part.paths[0]) as stream:
        sample = stream.read(_SAMPLE_BYTES)
        share = os.lseek(stream.fileno(), 0, os.SEEK_CUR) / max(1, Path(part.paths[0]).stat().st_size)
    marks = sample.replace(b"\0", b"").count(b"</tu>" if part.form == "tmx" else b"\n")
    array = part.form == "jsonl" and sample.lstrip().startswith(b"[")
    if marks < 2 or array or part.form == "segments" or part.fields[2:]:  # lines are not this part's records
        return sum(1 for _ in read_part(part, source))
    return round(marks / share)


def _form(part: Part) -> str:
    if part.fields[2:]:
        return f"{_form(replace(part, fields=part.fields[:2]))}, by its split column"
    if part.form == "table":
        source, target = (int(column) + 1 for column in part.fields)
        skipped = f", below {part.header_rows} header row(s)" if part.header_rows else ", no header"
        return f"table, columns {source} and {target} of {part.width}{skipped}"
    return _FORMS.get(part.form, part.form) + (f", {' and '.join(part.fields)}" if part.fields else "")
