"""Jobs that translate the evaluation set joined 2, 3, ... sentences at a time: the same text, only longer."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datamodules.corpora import PreparedCorpus
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.scoring.bleu import bleu_from_statistics, candidate_statistics, tokenized_bleu_statistics
from reproductions.scoring.evidence import score_of
from reproductions.tasks.phrase_based.nbest import read_nbest
from reproductions.tasks.translation.scoring import Items, read_items, split_items

_CONSTANT_CANDIDATES, _CONSTANT_JUDGES = 50, 200


def join_lines(lines: Sequence[str], count: int) -> list[str]:
    return [" ".join(lines[begin : begin + count]) for begin in range(0, len(lines), count)]


def _joined_references(items: Items, count: int) -> list[list[str]]:
    """Where a sentence has fewer references than others, its first fills the gaps."""
    return [
        join_lines([line or first for line, first in zip(lines, items.references[0], strict=True)], count)
        for lines in items.references
    ]


def outputs_file(count: int) -> str:
    return f"hypotheses-joined-{count}.txt"


def joined_statistics(outputs: Mapping[int, Sequence[str]], items: Items) -> dict[str, np.ndarray]:
    """`outputs` has a system's translations for each number of sentences at a time, 1 included.

    Joining alone raises BLEU, since words then match across sentences. So the share that is kept is of the
    one-by-one translations, joined afterwards in the same way.
    """
    statistics = {}
    for count, lines in outputs.items():
        references = _joined_references(items, count)
        together, apart = (
            tokenized_bleu_statistics(hypotheses, references, items.lang, items.tokenize)
            for hypotheses in (lines, join_lines(outputs[1], count))
        )
        statistics[f"bleu_joined_{count}"] = together
        statistics[f"kept_{count}"] = np.hstack([together, apart])
        statistics[f"kept_apart_{count}"] = np.hstack([apart, apart])
        statistics[f"length_ratio_{count}"] = together[:, :2]  # the output's tokens, and the reference's
    return statistics


def translate(context: JobContext) -> dict[str, Any]:
    from lightning_modules.decoding.search import SearchOptions
    from lightning_modules.stored.pipelines import Translator

    pipeline = Translator(*files.model_folders(context.inputs), device=context.device)
    options, items = SearchOptions(**context.settings["search"]), read_items(context.inputs)
    outputs = {1: files.stored_lines(context.inputs["output"] / files.HYPOTHESES)}
    counts = context.settings["joined"]
    for done, count in enumerate(counts):
        context.progress(done, len(counts))
        found = pipeline.search(pipeline.encode(join_lines(items.sources, count)), options)
        outputs[count] = [pipeline.text(hypotheses) for hypotheses in found]
    return _store(context, outputs, items)


def phrase_based(context: JobContext) -> dict[str, Any]:
    """Thot's model is not kept, so this job trains one of its own."""
    from reproductions.tasks.phrase_based.thot import train_and_decode

    corpus, items = PreparedCorpus(context.inputs["data"]), read_items(context.inputs)
    sources = {count: join_lines(items.sources, count) for count in [1, *context.settings["joined"]]}
    every_source = [line for lines in sources.values() for line in lines]
    scratch = context.folder / "lists"
    shutil.rmtree(scratch, ignore_errors=True)  # of an attempt that was killed
    valid = split_items(corpus, "valid")
    train_and_decode(
        corpus.iter_text("train"),
        valid.sources,
        valid.references,
        every_source,
        corpus.langs,
        scratch,
        tuning_seconds=context.settings["tuning_seconds"],
        tokenized=corpus.tokenized,
        only_best=True,
    )
    best = (listed[0].text for listed in read_nbest(scratch / "test.nbest", len(every_source)))
    outputs = {count: [next(best) for _ in lines] for count, lines in sources.items()}
    shutil.rmtree(scratch)
    return _store(context, outputs, items)


def constant(context: JobContext) -> dict[str, Any]:
    """The floor: at each length, the validation reference that scores best as the output for the others."""
    valid, items = split_items(PreparedCorpus(context.inputs["data"]), "valid"), read_items(context.inputs)
    outputs = {}
    for count in [1, *context.settings["constant"]]:
        lines = join_lines(valid.references[0], count)
        candidates, others = lines[::2][:_CONSTANT_CANDIDATES], lines[1::2][:_CONSTANT_JUDGES] or lines
        counts = candidate_statistics([candidates] * len(others), [others], items.lang, items.tokenize)
        best = int(bleu_from_statistics(np.sum(counts, axis=0)).argmax())
        outputs[count] = [candidates[best]] * len(join_lines(items.sources, count))
    return _store(context, outputs, items)


def _store(context: JobContext, outputs: Mapping[int, list[str]], items: Items) -> dict[str, Any]:
    for count, lines in outputs.items():
        files.write_lines(context.folder / outputs_file(count), lines)
    statistics = joined_statistics(outputs, items)
    files.write_statistics(context.folder, statistics)
    return {"scores": {name: float(score_of(rows.sum(0), name)) for name, rows in statistics.items()}}
