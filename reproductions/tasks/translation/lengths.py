"""How the translation papers measure length: always as the share of BLEU that is kept, and never in points.

On joined sentences the share is of the same model's one-by-one translations. On natural text it is of the
model's BLEU on the shorter sentences.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from datamodules.corpora import PreparedCorpus
from reports.schema import Column, LineFigure
from reproductions.design.design import Claim, Design, Jobs, Plot, Row, Subset, Table, Term, each
from reproductions.jobs import files
from reproductions.jobs.job import Job, JobContext
from reproductions.scoring.bleu import bleu_from_statistics, candidate_statistics, tokenized_bleu_statistics
from reproductions.scoring.evidence import KEPT_ON_SUBSET
from reproductions.tasks.phrase_based.nbest import read_nbest
from reproductions.tasks.phrase_based.thot import require_thot, train_and_decode
from reproductions.tasks.translation.lab import TextLab, after
from reproductions.tasks.translation.scoring import Items, read_items, scored, split_items
from reproductions.verdicts.figures import measured_series
from reproductions.verdicts.judge import FEWEST_ITEMS
from reproductions.verdicts.outcome import Outcome, models_of
from reproductions.verdicts.tables import TOKENIZED

LONG_WORDS = 30  # the limit of Cho's and Bahdanau's short models, beyond which their curves part
JOIN_SENTENCES = "make long sentences by joining, with --set data.join=4"
PHRASE_BASED = "phrase-based"  # the id of that system's row
_FLOOR = "One constant output"
_CONSTANT_CANDIDATES, _CONSTANT_JUDGES = 50, 200


def longer_than(words: int) -> Subset:
    """Empty unless both these sentences and the others are enough to measure."""

    def subset(outcome: Outcome) -> np.ndarray:
        long = outcome.of_items("words") > words
        return long & (min(long.sum(), (~long).sum()) >= FEWEST_ITEMS)

    return subset


def joined_words(outcome: Outcome, count: int) -> np.ndarray:
    """The length of each source, where `count` sentences are joined at a time."""
    words = outcome.of_items("words")
    return np.add.reduceat(words, np.arange(0, len(words), count))


def joined_row(lab: TextLab, row: Row) -> Row:
    """The same system on the evaluation set joined 1, 2, ... sentences at a time."""
    jobs, counts, action = [], lab.join_counts, "decode joined sentences with"
    if row.id != PHRASE_BASED:
        for output in each(row.jobs):
            search = {**output.settings["search"], "keep_attention": False}
            settings, passes = {"joined": counts, "search": search}, search["width"] * len(counts)
            jobs.append(after(output, "join", action, "lengths:translate", settings, passes))
    elif lab.with_baseline:
        require_thot()
        settings = {"joined": counts, "tuning_seconds": lab.settings.experiment.tuning_seconds}
        label, seconds = f"{action} the phrase-based system", lab.phrase_based_seconds(counts)
        jobs.append(Job("join", label, f"{__name__}:phrase_based", settings, lab.held_out, seconds=seconds))
    return Row(f"{row.id}-joined", row.label, jobs, only_mean=True)


def kept_claim(
    lab: TextLab,
    name: str,
    statement: str,
    rows: Sequence[Row],
    *,
    over: int | None = None,
    note: str = "",
    **options: Any,
) -> Claim:
    """The first row's share less the second's. A third lends its spread over seeds.

    It is judged on the longest runs of training under `data.join`, unless it is about sentences `over` some
    number of words.
    """
    subset, words = None, over or LONG_WORDS
    if lab.join_counts and not over:
        rows, metric = [joined_row(lab, row) for row in rows], f"kept_{lab.settings.data.join}"
        caveat = partial(_beyond_training, lab, rows[:2])
    else:
        subset, metric, caveat = longer_than(words), KEPT_ON_SUBSET, partial(_natural_note, words)
        options |= {} if over else {"tested_by": JOIN_SENTENCES}
    terms = [Term(weight, row.jobs, subset) for weight, row in zip((1, -1, 0), rows, strict=False)]
    claim = Claim(name, statement, terms, [row.id for row in rows[:2]], metric=metric, **options)
    return replace(claim, note=lambda outcome: f"{note} {caveat(outcome)}".strip())


def _natural_note(words: int, outcome: Outcome) -> str:
    lengths = outcome.of_items("words")
    return (
        f"The share is tokenised BLEU on the sentences of over {words} words, as a percentage of that on the "
        f"others. We have {(lengths > words).sum():,} of them, and the longest has {lengths.max()} words."
    )


def _beyond_training(lab: TextLab, rows: Sequence[Row], outcome: Outcome) -> str:
    models = [model for row in rows for job in each(row.jobs) for model in models_of(job)]
    limit = max((model.settings["training"].get("max_words") or 0 for model in models), default=0)
    share = (joined_words(outcome, lab.settings.data.join) > limit).mean()
    if not limit or not share:
        return ""
    return (
        f"{share:.0%} of the judged sources have over {limit} words, and so are longer than any in training."
    )


def with_joined_test(design: Design, lab: TextLab, names: Sequence[str], published: str = "") -> Design:
    """Under `data.join`, adds the tables and figures of these rows on joined sentences."""
    if not lab.join_counts:
        return design
    systems = [joined_row(lab, row) for name in names for row in design.rows if row.id == name]
    settings = {"constant": lab.join_counts}
    job = Job("join", "score one constant output", f"{__name__}:constant", settings, lab.held_out, seconds=20)
    floor = Row("constant-joined", _FLOOR, job, note="It ignores the source.")
    ids, counts = [row.id for row in systems], [1, *lab.join_counts]

    def columns(key: str, label: str, first: int = 0, digits: int = 2) -> list[Column]:
        return [
            Column(key=f"{key}_{n}", label=f"{label}, {n} at a time", digits=digits) for n in counts[first:]
        ]

    def kept_note(outcome: Outcome) -> str:
        words = ", ".join(f"{joined_words(outcome, count).mean():.0f}" for count in counts[1:])
        return (
            f"{_made_how(lab)} The columns average {words} words. The share is BLEU on them, as a percentage "
            "of the BLEU of the same system's one-by-one translations, joined afterwards."
        )

    tables = [
        Table(
            "joined-kept",
            "BLEU kept on joined sentences",
            ids,
            columns("kept", "% kept", 1, 1),
            note=kept_note,
        ),
        Table(
            "joined-ratio",
            "The outputs' length on joined sentences",
            ids,
            columns("length_ratio", "Length ratio"),
            note="Below 1, the outputs are shorter than the references.",
        ),
        Table(
            "joined-bleu",
            "Tokenised BLEU on joined sentences",
            [*ids, floor.id],
            columns("bleu_joined", "BLEU"),
            note="Joining alone raises BLEU, since words then match across sentences.",
        ),
    ]
    curves = {row.label: row.jobs for row in systems}
    with_floor = curves | {_FLOOR: floor.jobs}
    kept = "100 means that joining costs nothing against translating one by one."
    plots = [
        _joined_plot(lab, "bleu", "bleu_joined", TOKENIZED.label, with_floor, published),
        _joined_plot(lab, "kept", "kept", "BLEU kept, %", curves, kept),
    ]
    return replace(
        design,
        rows=[*design.rows, *systems, floor],
        tables=[*design.tables, *tables],
        figures=[*plots, *design.figures],
    )


def _joined_plot(
    lab: TextLab, name: str, metric: str, y_label: str, curves: dict[str, Jobs], caption: str
) -> Plot:
    counts = [1, *lab.join_counts]

    def draw(outcome: Outcome, ran: dict[str, list[Job]]) -> LineFigure:
        x = [float(joined_words(outcome, count).mean()) for count in counts]
        return LineFigure(
            id=f"{name}-by-joined-length",
            title=f"{y_label.removesuffix(', %')} against length, on joined sentences",
            caption=f"{caption} {_made_how(lab)} A band is a 95% interval over seeds and items.".strip(),
            x_label="Source length in words, by joining sentences",
            y_label=y_label,
            series=[
                measured_series(outcome, label, x, [outcome.measure(jobs, f"{metric}_{n}") for n in counts])
                for label, jobs in ran.items()
            ],
        )

    return Plot(f"{name}-by-joined-length", curves, draw)


def _made_how(lab: TextLab) -> str:
    return (
        "The long sentences are not natural: they are unrelated sentences joined end to end. "
        f"Training joined up to {lab.settings.data.join}."
    )


# The jobs translate the evaluation set joined 2, 3, ... sentences at a time: the same text, only longer.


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
        statistics[f"length_ratio_{count}"] = together[:, :2]  # the output's tokens, and the reference's
    return statistics


def translate(context: JobContext) -> dict[str, Any]:
    from lightning_modules.decoding.search import SearchOptions  # a plan imports no torch
    from reproductions.tasks.translation.jobs import translator_of

    translator, items = translator_of(context), read_items(context.inputs)
    options, counts = SearchOptions(**context.settings["search"]), context.settings["joined"]
    outputs = {1: files.stored_lines(context.inputs["output"] / files.HYPOTHESES)}
    for done, count in enumerate(counts):
        context.progress(done, len(counts))
        found = translator.search(translator.encode(join_lines(items.sources, count)), options)
        outputs[count] = [translator.text(hypotheses) for hypotheses in found]
    return _store(context, outputs, items)


def phrase_based(context: JobContext) -> dict[str, Any]:
    """Thot's model is not kept, so this job trains one of its own."""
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
    return scored(context, **joined_statistics(outputs, items))
