"""Jobs that translate the evaluation set joined 2, 3, ... sentences at a time: the same text, only longer."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from datamodules.corpora import PreparedCorpus
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.scoring.bleu import tokenized_bleu_statistics
from reproductions.scoring.evidence import score_of
from reproductions.tasks.phrase_based.nbest import read_nbest
from reproductions.tasks.translation.scoring import Items, read_items


def join_lines(lines: Sequence[str], count: int) -> list[str]:
    return [" ".join(lines[begin : begin + count]) for begin in range(0, len(lines), count)]


def outputs_file(count: int) -> str:
    return f"hypotheses-joined-{count}.txt"


def joined_statistics(outputs: Mapping[int, Sequence[str]], items: Items) -> dict[str, np.ndarray]:
    """`outputs` has a system's translations for each number of sentences at a time, 1 included.

    Joining alone raises BLEU, since words then match across sentences. So the share that is kept is of the
    one-by-one translations, joined afterwards in the same way.
    """
    statistics = {}
    for count, lines in outputs.items():
        references = [join_lines(reference_set, count) for reference_set in items.references]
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
    from lightning_modules.stored.translator import TranslationPipeline

    pipeline = TranslationPipeline(*files.model_folders(context.inputs), device=context.device)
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
    train_and_decode(
        corpus.iter_text("train"),
        corpus.iter_text("valid"),
        every_source,
        corpus.langs,
        scratch,
        tuning_seconds=context.settings["tuning_seconds"],
        threads=context.threads,
        tokenized=corpus.tokenized,
        only_best=True,
    )
    best = (listed[0].text for listed in read_nbest(scratch / "test.nbest", len(every_source)))
    outputs = {count: [next(best) for _ in lines] for count, lines in sources.items()}
    shutil.rmtree(scratch)
    return _store(context, outputs, items)


def _store(context: JobContext, outputs: Mapping[int, list[str]], items: Items) -> dict[str, Any]:
    for count, lines in outputs.items():
        files.write_lines(context.folder / outputs_file(count), lines)
    statistics = joined_statistics(outputs, items)
    files.write_statistics(context.folder, statistics)
    return {"scores": {name: float(score_of(rows.sum(0), name)) for name, rows in statistics.items()}}
