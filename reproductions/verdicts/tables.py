"""From a design's rows, tables, claims and figures to their stored forms, and the evidence behind them."""

import os
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from reports import schema
from reports.files import file_stem, write_files
from reports.words import metric_name
from reproductions.design.design import Claim, Design, Row, Table, each
from reproductions.jobs import files
from reproductions.jobs.job import Job
from reproductions.jobs.store import Store
from reproductions.scoring.evidence import (
    DECODER_STEPS,
    EVIDENCE_NAME,
    NO_UNK,
    Evidence,
    RowBasis,
    checksum,
    evidence_files,
)
from reproductions.verdicts.figures import figure_basis
from reproductions.verdicts.judge import judge, mean_over_seeds, wrong_by_chance
from reproductions.verdicts.outcome import OnSubsets, Outcome, models_of

TOKENIZED = schema.Column(key="bleu_tokenized", label="Tokenised BLEU")
SACREBLEU = schema.Column(key="bleu", label="sacreBLEU")
CHRF = schema.Column(key="chrf", label="chrF")
BLEU4 = schema.Column(key="bleu4", label="BLEU-4", digits=1)
CIDER = schema.Column(key="cider", label="CIDEr", digits=1)
PER_WORD = schema.Column(key="per_word", label="Per word, %", digits=1)
WHOLE_GREEDY = schema.Column(key="whole_greedy", label="Whole, greedy, %", digits=1)
COST = schema.Column(key=DECODER_STEPS, label="Decoder steps a sentence", digits=0)
USUAL_COLUMNS = {
    "translation": [TOKENIZED, SACREBLEU, CHRF],
    "captioning": [CIDER, BLEU4],
    "reverse-copy": [PER_WORD, WHOLE_GREEDY],
}
_EARLY_SCORES = ("bleu_tokenized", "bleu", "cider", "per_word")
_ROW_FACTS = {"ensemble", "beam", "alpha", "combine", "seed_numbers"}


def early_row(design: Design, job: Job, store: Store) -> list[str]:
    """The line that is printed as soon as one of the design's `first` jobs is done."""
    rows = [row for row in design.rows if job in design.first and job in each(row.jobs)[:1]]
    if not rows:
        return []
    scores = store.result(job)["scores"]
    shown = ", ".join(f"{metric_name(key)} {scores[key]:.2f}" for key in _EARLY_SCORES if key in scores)
    return [f"{rows[0].label}, first seed: {shown}"]


def tabulate(design: Design, outcome: Outcome, folder: Path) -> dict[str, Any]:
    """The fields of the results that a design decides. Outputs and evidence are written into `folder`."""
    evidence, texts = outcome.evidence, _Texts(outcome, folder)
    stored = {row.id: _stored_rows(row, design, outcome, texts) for row in design.rows}
    rows = [row for seeds in stored.values() for row in seeds]
    tables = [_stored_table(table, stored, outcome) for table in design.tables]
    claims = [_stored_claim(claim, design, stored, outcome) for claim in design.claims]
    figures = []
    for plot in design.figures:
        if ran := {key: each(jobs) for key, jobs in plot.parts.items() if each(jobs)}:
            figures.append(plot.draw(outcome, ran))
    evidence.figures = {figure.id: figure_basis(figure) for figure in figures}
    for job in outcome.measured.values():
        if not evidence.outputs[job.name].texts:  # it is in no row
            texts.keep_hypotheses(job, job.name)
    chosen = design.grid(outcome, rows) if design.grid else {}
    for name, basis in evidence.rows.items():
        basis.facts = stored[name][0].model_dump(include=_ROW_FACTS)
    write_files(folder, texts.copies | evidence_files(evidence))
    fields = {"rows": rows, "tables": tables, "claims": claims, "figures": figures, "evidence": EVIDENCE_NAME}
    return fields | chosen | {"wrong_by_chance": wrong_by_chance(claims)}


def row_numbers(row_id: str, evidence: Evidence) -> dict[str, dict[str, Any]]:
    """The numeric fields of the first seed's row and of the mean's, by their ids."""
    basis, by_seed = evidence.rows[row_id], []
    for seed in range(len(basis.outputs)):
        measures = evidence.measures_of(basis, seed).items()
        scores = {key: evidence.score(of, seed) for key, of in measures if seed < len(of.outputs)}
        scores |= {key: values[seed] for key, values in basis.recorded.items()}
        by_seed.append({key: value for key, value in scores.items() if value is not None})
    first = {"scores": by_seed[0], "seeds": 1, "intervals": {}, "seed_scores": by_seed}
    if len(by_seed) == 1 and not basis.only_mean:
        return {row_id: first}

    shared = [key for key in by_seed[0] if all(key in scores for scores in by_seed)]
    intervals = {}
    for key in basis.intervals:
        if key in shared:
            found = mean_over_seeds(evidence.measures_of(basis)[key], evidence)
            intervals[key] = found.low, found.high
    means = {key: fmean(scores[key] for scores in by_seed) for key in shared}
    mean = {"scores": means, "seeds": len(by_seed), "intervals": intervals}
    if basis.only_mean:
        return {row_id: first | mean}
    return {row_id: first, row_id + schema.MEAN_SUFFIX: mean | {"seed_scores": []}}


def _row_basis(row: Row, columns: Sequence[str], outcome: Outcome) -> RowBasis:
    jobs = each(row.jobs)
    basis = RowBasis(outputs=[outcome.output(job) for job in jobs], only_mean=row.only_mean)
    if NO_UNK in outcome.result(jobs[0])["scores"]:
        basis.measures[NO_UNK] = outcome.measure(jobs, NO_UNK)
    if COST.key in columns and (search := jobs[0].settings.get("search")):
        hypotheses = len(models_of(jobs[0])) * search["width"]
        basis.measures[COST.key] = outcome.measure(jobs, COST.key, weight=hypotheses)
    for key, lenders in row.borrowed.items():
        basis.measures[key] = outcome.measure(lenders, key)
    for key, derive in row.derived.items():
        if isinstance(derive, OnSubsets):
            basis.measures[key] = outcome.measure(jobs, derive.metric, *derive.subsets)
        else:
            basis.recorded[key] = [derive(outcome, job) for job in jobs]
    for key, measure in outcome.evidence.measures_of(basis).items():
        has_own_counts = any(f"{name}/{key}" in outcome.evidence.arrays for name in measure.outputs[:1])
        if key in columns and has_own_counts and key not in basis.recorded:
            basis.intervals.append(key)
    return basis


class _Texts:
    """Gathers the jobs' text for the run's folder, and enters each copy into the evidence."""

    def __init__(self, outcome: Outcome, folder: Path) -> None:
        self._store, self._evidence, self.folder = outcome.store, outcome.evidence, folder
        self._stems: set[str] = set()
        self.copies: dict[str, bytes] = {}

    def keep_row(self, stored: schema.Row, row: Row) -> None:
        (first, *others), stem = each(row.jobs), file_stem(row.id)
        if stem.lower() in self._stems:  # ids that are long, or differ only in their signs
            stem = f"{stem}-{len(self._stems)}"
        self._stems.add(stem.lower())
        stored.hypotheses = self.keep_hypotheses(first, stem)
        for place, job in enumerate(others, 2):
            self.keep_hypotheses(job, f"{stem}.{place}")
        stored.submission = self._keep(first, files.SUBMISSION, f"submission/{stem}.json")
        for lender in (job for lenders in row.borrowed.values() for job in each(lenders)[:1]):
            stored.copies = stored.copies or self._keep(lender, files.COPIES, f"copies/{stem}.jsonl")

    def keep_hypotheses(self, job: Job, stem: str) -> str | None:
        """Also those of joined sentences. Returns the copy of the plain ones."""
        copies = {}
        for path in sorted(self._store.folder(job).glob("hypotheses*.txt")):
            copies[path.name] = f"hypotheses/{stem}{path.name.removeprefix('hypotheses')}"
            self._keep(job, path.name, copies[path.name])
        output = self._evidence.outputs[job.name]
        output.texts = output.texts or copies
        return copies.get(files.HYPOTHESES)

    def _keep(self, job: Job, name: str, copy: str) -> str | None:
        path = self._store.folder(job) / name
        if not path.exists():
            return None
        self.copies[copy] = path.read_bytes()
        self._evidence.checksums[copy] = checksum(self.copies[copy])
        return copy


def _stored_rows(row: Row, design: Design, outcome: Outcome, texts: _Texts) -> list[schema.Row]:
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
    store, jobs = outcome.store, each(row.jobs)
    if not jobs or outcome.result(jobs[0])["scores"] is None:
        return [first]
    outcome.evidence.rows[row.id] = _row_basis(row, keys, outcome)
    texts.keep_row(first, row)
    if (alignments := store.folder(jobs[0]) / files.ALIGNMENTS).exists():
        first.alignments = relative(alignments, texts.folder)
    leaders = [model for job in jobs for model in models_of(job)[:1]]
    first.seed_numbers = [model.settings["seed"] for model in leaders if model.kind == "train"]
    if members := models_of(jobs[0]):
        first.models = [relative(store.folder(member) / files.MODEL, texts.folder) for member in members]
        first.system, first.ensemble = members[0].extras["kind"], len(members)
    search = jobs[0].settings.get("search", {})
    first.beam, first.alpha = search.get("width"), search.get("alpha") if row.alpha is None else row.alpha
    mean = schema.Row(id=row.id + schema.MEAN_SUFFIX, label=f"{row.label}, mean of {len(jobs)} seeds")
    numbers = row_numbers(row.id, outcome.evidence)
    return [stored.model_copy(update=numbers[stored.id]) for stored in (first, mean) if stored.id in numbers]


def _stored_table(table: Table, stored: dict[str, list[schema.Row]], outcome: Outcome) -> schema.Table:
    """A grid shows the first seed alone, and a list the mean too."""
    rows = table.rows if table.kind == "grid" else [row.id for name in table.rows for row in stored[name]]
    return schema.Table(
        id=table.id,
        title=table.title,
        kind=table.kind,
        columns=list(table.columns or USUAL_COLUMNS[outcome.task]),
        rows=list(rows),
        published_on=table.published_on,
        note=outcome.text(table.note),
    )


def _stored_claim(
    claim: Claim, design: Design, stored: dict[str, list[schema.Row]], outcome: Outcome
) -> schema.Claim:
    judged, used = judge(claim, outcome), [each(term.jobs) for term in claim.terms if term.weight]
    rows = [row for name in claim.rows for row in design.rows if row.id == name]
    # A row's mean, where the claim uses all of its seeds.
    judged.rows = [stored[row.id][0 if each(row.jobs)[:1] in used else -1].id for row in rows]

    def name_of(side: list[Job]) -> str:
        for row in [*rows, *design.rows]:
            if any(side[0] in each(jobs) for jobs in (row.jobs, *row.borrowed.values())):
                return row.label
        return side[0].label

    if judged.compared:
        judged.compared_names = claim.compared_names or (name_of(used[0]), name_of(used[len(used) // 2]))
    return judged


def keep(content: bytes, folder: Path, name: str) -> str:
    write_files(folder, {name: content})
    return name


def relative(path: Path, folder: Path) -> str:
    return os.path.relpath(path.resolve(), folder.resolve())
