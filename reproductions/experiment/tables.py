"""From a design's rows, tables and claims to their stored forms."""

import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from datamodules.stored import write_atomically
from reports import schema
from reports.files import file_stem
from reproductions.errors import UsageError
from reproductions.experiment.claims import judge, mean_of
from reproductions.experiment.design import Claim, Design, Row, Table, each
from reproductions.experiment.outcome import Outcome, models_of
from reproductions.job import Job
from reproductions.store import files

TOKENIZED = schema.Column(key="bleu_tokenized", label="Tokenised BLEU")
SACREBLEU = schema.Column(key="bleu", label="sacreBLEU")
CHRF = schema.Column(key="chrf", label="chrF")
BLEU4 = schema.Column(key="bleu4", label="BLEU-4", digits=1)
CIDER = schema.Column(key="cider", label="CIDEr", digits=1)
PER_WORD = schema.Column(key="per_word", label="Per word, %", digits=1)
WHOLE_GREEDY = schema.Column(key="whole_greedy", label="Whole, greedy, %", digits=1)
USUAL_COLUMNS = {
    "translation": [TOKENIZED, SACREBLEU, CHRF],
    "captioning": [CIDER, BLEU4],
    "reverse-copy": [PER_WORD, WHOLE_GREEDY],
}


def check_design(design: Design) -> None:
    """A plugin's slip must show before its models train."""
    ids = [row.id for row in design.rows]
    if len(set(ids)) < len(ids):
        raise UsageError(f"Two rows have the id {max(ids, key=ids.count)!r}.")
    parts: list[Table | Claim] = [*design.tables, *design.claims]
    for part in parts:
        if unknown := [name for name in part.rows if name not in ids]:
            raise UsageError(f"{part.id} names the row {unknown[0]!r}, and there is none.")


def tabulate(design: Design, outcome: Outcome, folder: Path, command: Sequence[str] = ()) -> dict[str, Any]:
    """The fields of the results that a design decides. Outputs are copied into `folder`.

    `command` is the command line that repeats the experiment, from which a claim's remedy is made.
    """
    stored = {row.id: _stored_rows(row, design, outcome, folder) for row in design.rows}

    def table(one: Table) -> schema.Table:
        shown = slice(1 if one.kind == "grid" else None)
        return schema.Table(
            id=one.id,
            title=one.title,
            kind=one.kind,
            columns=list(one.columns or USUAL_COLUMNS[outcome.task]),
            rows=[row.id for name in one.rows for row in stored[name][shown]],
            published_on=one.published_on,
            note=outcome.text(one.note),
        )

    def compared_rows(claim: Claim) -> list[str]:
        """A row's mean, where the claim uses all of its seeds."""
        used, rows = [each(term.jobs) for term in claim.terms], {row.id: row for row in design.rows}
        first_only = {name for name in claim.rows if each(rows[name].jobs)[:1] in used}
        return [stored[name][0 if name in first_only else -1].id for name in claim.rows]

    return {
        "rows": [row for rows in stored.values() for row in rows],
        "tables": list(map(table, design.tables)),
        "claims": [judge(claim, outcome, compared_rows(claim)) for claim in design.claims],
        "figures": design.figures(outcome),
    }


def _stored_rows(row: Row, design: Design, outcome: Outcome, folder: Path) -> list[schema.Row]:
    """The first seed's row, and then the mean's."""
    tables = [table for table in design.tables if row.id in table.rows]
    keys = [column.key for table in tables for column in table.columns or USUAL_COLUMNS[outcome.task]]
    first = schema.Row(
        id=row.id,
        label=row.label,
        published=next((row.published[key] for key in [*keys, *row.published] if key in row.published), None),
        published_scores=dict(row.published),
        note=outcome.text(row.note),
    )
    jobs = each(row.jobs)
    if not jobs or outcome.scores(jobs[0]) is None:
        return [first]
    by_seed = [_scores(row, seed, outcome) for seed in range(len(jobs))]
    first.scores, first.seed_scores = by_seed[0], by_seed
    leaders = [model for job in jobs for model in models_of(job)[:1]]
    first.seed_numbers = [model.settings["seed"] for model in leaders if model.kind == "train"]
    for lenders in row.borrowed.values():
        for lender in each(lenders)[:1]:
            if (copies := outcome.store.folder(lender) / files.COPIES).exists():
                first.copies = keep(copies.read_bytes(), folder, f"copies/{file_stem(row.id)}.jsonl")
    _describe_output(first, jobs[0], outcome, folder)
    if row.alpha is not None:
        first.alpha = row.alpha
    if len(jobs) == 1 and not row.only_mean:
        return [first]

    means = {key: fmean(one[key] for one in by_seed) for key in by_seed[0] if all(key in s for s in by_seed)}
    intervals = {}
    for key in dict.fromkeys(keys):
        measured = each(row.borrowed.get(key, jobs))
        if key in means and measured and outcome.can_resample(measured[0], key):
            found = mean_of(measured, outcome, key)
            intervals[key] = found.low, found.high
    mean: dict[str, Any] = {"scores": means, "seeds": len(jobs), "intervals": intervals}
    if row.only_mean:
        return [first.model_copy(update=mean)]
    return [
        first,
        schema.Row(id=row.id + schema.MEAN_SUFFIX, label=f"{row.label}, mean of {len(jobs)} seeds", **mean),
    ]


def _scores(row: Row, seed: int, outcome: Outcome) -> dict[str, float]:
    job = each(row.jobs)[seed]
    scores: dict[str, Any] = dict(outcome.scores(job))
    for key, lenders in row.borrowed.items():
        lender = each(lenders)[seed : seed + 1]
        scores[key] = outcome.scores(lender[0]).get(key) if lender else None
    scores |= {key: measure(outcome, job) for key, measure in row.derived.items()}
    return {key: value for key, value in scores.items() if value is not None}


def _describe_output(row: schema.Row, job: Job, outcome: Outcome, folder: Path) -> None:
    store = outcome.store
    for field, name in (("hypotheses", files.HYPOTHESES), ("submission", files.SUBMISSION)):
        if (made := store.folder(job) / name).exists():
            setattr(row, field, keep(made.read_bytes(), folder, f"{field}/{file_stem(row.id)}{made.suffix}"))
    if (store.folder(job) / files.ALIGNMENTS).exists():
        row.alignments = relative(store.folder(job) / files.ALIGNMENTS, folder)
    if members := models_of(job):
        row.models = [relative(store.folder(member) / files.MODEL, folder) for member in members]
        row.system, row.ensemble = members[0].extras["kind"], len(members)
    if search := job.settings.get("search"):
        row.beam, row.alpha = search["width"], search["alpha"]


def keep(content: bytes, folder: Path, name: str) -> str:
    if not (folder / name).is_file() or (folder / name).read_bytes() != content:
        write_atomically(folder / name, content)
    return name


def relative(path: Path, folder: Path) -> str:
    return os.path.relpath(path.resolve(), folder.resolve())
