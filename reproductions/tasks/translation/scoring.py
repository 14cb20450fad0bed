"""Stores and scores any system's translations, against the references as they were read."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from datamodules.corpora import PreparedCorpus
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.scoring.bleu import (
    bleu_from_statistics,
    bleu_statistics,
    reference_sets,
    score_with_statistics,
    tokenized_bleu_statistics,
)
from reproductions.scoring.evidence import score_of

SCORING = "scoring.json"  # beside the items of a test set that belongs to no prepared corpus


class Items(NamedTuple):
    sources: list[str]
    references: list[list[Any]]  # a list for each reference set, with None where an item has fewer
    lang: str
    tokenize: str | None  # "none" for a corpus that was published as tokens


def tokenize_of(corpus: PreparedCorpus) -> str | None:
    return "none" if corpus.tokenized else None


def training_items(corpus: PreparedCorpus, count: int, trained: np.ndarray) -> Items:
    """The sources of `count` pairs, drawn from the mask `trained`, each with all its translations there."""
    drawn = set(np.random.default_rng(0).permutation(trained.sum())[:count].tolist())
    pairs = enumerate(compress(corpus.iter_text("train"), trained))
    targets_of: dict[str, dict[str, None]] = {source: {} for row, (source, _) in pairs if row in drawn}
    for source, target in compress(corpus.iter_text("train"), trained):
        if source in targets_of:
            targets_of[source][target] = None
    references = reference_sets([*targets] for targets in targets_of.values())
    return Items(list(targets_of), references, corpus.langs[1], tokenize_of(corpus))


def split_items(corpus: PreparedCorpus, split: str) -> Items:
    items = corpus.items(split)
    references = reference_sets(item.references for item in items)
    return Items([item.source for item in items], references, corpus.langs[1], tokenize_of(corpus))


def write_items(folder: Path, items: Items) -> None:
    lines = (
        json.dumps({"source": source, "references": [text for text in references if text is not None]})
        for source, *references in zip(items.sources, *items.references, strict=True)
    )
    files.write_lines(folder / files.ITEMS, lines)


def read_items(inputs: Mapping[str, Path]) -> Items:
    items = [json.loads(line) for line in files.stored_lines(inputs["items"] / files.ITEMS)]
    references = reference_sets(item["references"] for item in items)
    if (inputs["items"] / SCORING).exists():
        lang, tokenize = json.loads((inputs["items"] / SCORING).read_bytes())
    else:
        corpus = PreparedCorpus(inputs["data"])
        lang, tokenize = corpus.langs[1], tokenize_of(corpus)
    return Items([item["source"] for item in items], references, lang, tokenize)


def item_statistics(hypotheses: Sequence[str], items: Items) -> dict[str, np.ndarray]:
    return {
        "bleu": bleu_statistics(hypotheses, items.references, items.lang, items.tokenize),
        "bleu_tokenized": tokenized_bleu_statistics(hypotheses, items.references, items.lang, items.tokenize),
    }


def scored(context: JobContext, **statistics: np.ndarray) -> dict[str, Any]:
    """Stores each measure's counts, and returns the job's result."""
    files.write_statistics(context.folder, statistics)
    return {"scores": {name: float(score_of(rows.sum(0), name)) for name, rows in statistics.items()}}


def evaluate(context: JobContext, hypotheses: Sequence[str], **measures: float) -> dict[str, Any]:
    items = read_items(context.inputs)
    files.write_lines(context.folder / files.HYPOTHESES, hypotheses)
    found, statistics = score_with_statistics(hypotheses, items.references, items.lang, items.tokenize)
    files.write_statistics(context.folder, statistics)
    scores = asdict(found)
    signature = scores.pop("signature")
    if any(known := context.input_results["items"].get("known", ())):
        scores["bleu_no_unk"] = float(
            bleu_from_statistics(statistics["bleu_tokenized"][known].sum(0), "none")
        )
    return {"scores": scores | measures, "signature": signature}
