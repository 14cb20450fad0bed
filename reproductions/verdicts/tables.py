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
    Measure,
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
    texts = _Texts(outcome, folder)
    stored = {row.id: _stored_rows(row, design, outcome, texts) for row in design.rows}
    tables = [_stored_table(table, stored, outcome) for table in design.tables]
    claims = [_stored_claim(claim, design, stored, outcome) for claim in design.claims]
    figures = []
    for plot in design.figures:
        if ran := {key: each(jobs) for key, jobs in plot.parts.items() if each(jobs)}:
            figures.append(plot.draw(outcome, ran))
    outcome.evidence.figures = {figure.id: figure_basis(figure) for figure in figures}
    for job in outcome.measured.values():
        if not outcome.evidence.outputs[job.name].texts:  # it is in no row
            texts.keep_hypotheses(job, job.name)
    rows = [row for seeds in stored.values() for row in seeds]
    chosen = design.grid(outcome, rows) if design.grid else {}
    for row in rows:
        if row.id in outcome.evidence.rows:
            outcome.evidence.rows[row.id].facts = row.model_dump(include=_ROW_FACTS)
    write_files(folder, texts.copies | evidence_files(outcome.evidence))
    return {
        **chosen,
        "rows": rows,
        "tables": tables,
        "claims": claims,
        "wrong_by_chance": wrong_by_chance(claims),
        "figures": figures,
        "evidence": EVIDENCE_NAME,
    }


def row_numbers(row_id: str, evidence: Evidence) -> dict[str, dict[str, Any]]:
    """The numeric fields of the first seed's row and of the mean's, by their ids."""
    basis = evidence.rows[row_id]
    by_seed = [_seed_scores(basis, seed, evidence) for seed in range(len(basis.outputs))]
    first = {"scores": by_seed[0], "seeds": 1, "intervals": {}, "seed_scores": by_seed}
    if len(by_seed) == 1 and not basis.only_mean:
        return {row_id: first}

    shared = [key for key in by_seed[0] if all(key in scores for scores in by_seed)]
    intervals = {}
    for key in basis.intervals:
        if key in shared:
            found = mean_over_seeds(row_measure(basis, key), evidence)
            intervals[key] = found.low, found.high
    means = {key: fmean(scores[key] for scores in by_seed) for key in shared}
    mean = {"scores": means, "seeds": len(by_seed), "intervals": intervals}
    if basis.only_mean:
        return {row_id: first | mean}
    return {row_id: first, row_id + schema.MEAN_SUFFIX: mean | {"seed_scores": []}}


def row_measure(basis: RowBasis, key: str) -> Measure:
    return basis.measures.get(key) or Measure(outputs=basis.outputs, metric=key)


def _seed_scores(basis: RowBasis, seed: int, evidence: Evidence) -> dict[str, float]:
    scores = {}
    for key in [*evidence.outputs[basis.outputs[seed]].scores, *basis.measures]:
        measure = row_measure(basis, key)
        scores[key] = evidence.score(measure, seed) if seed < len(measure.outputs) else None
    scores |= {key: values[seed] for key, values in basis.recorded.items()}
    return {key: value for key, value in scores.items() if value is not None}


def _row_basis(row: Row, columns: Sequence[str], outcome: Outcome) -> RowBasis:
    jobs = each(row.jobs)
    basis = RowBasis(outputs=[outcome.output(job) for job in jobs], only_mean=row.only_mean)
    if NO_UNK in outcome.scores(jobs[0]):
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
    for key in dict.fromkeys(columns):
        measured = row_measure(basis, key).outputs
        has_own_counts = bool(measured) and f"{measured[0]}/{key}" in outcome.evidence.arrays
        if has_own_counts and key not in basis.recorded:
            basis.intervals.append(key)
    return basis


class _Texts:
    """Gathers the jobs' text for the run's folder, and enters each copy into the evidence."""

    def __init__(self, outcome: Outcome, folder: Path) -> None:
        self._store, self._evidence, self.folder = outcome.store, outcome.evidence, folder
        self._stems: set[str] = set()
        self.copies: dict[str, bytes] = {}

    def stem(self, row_id: str) -> str:
        """Ids that are long, or differ only in their signs, must not share a file."""
        stem = file_stem(row_id)
        if stem.lower() in self._stems:
            stem = f"{stem}-{len(self._stems)}"
        self._stems.add(stem.lower())
        return stem

    def keep_file(self, job: Job, name: str, copy: str) -> str | None:
        path = self._store.folder(job) / name
        if not path.exists():
            return None
        self.copies[copy] = path.read_bytes()
        self._evidence.checksums[copy] = checksum(self.copies[copy])
        return copy

    def keep_hypotheses(self, job: Job, stem: str) -> str | None:
        """Also those of joined sentences. Returns the copy of the plain ones."""
        copies = {}
        for path in sorted(self._store.folder(job).glob("hypotheses*.txt")):
            copies[path.name] = f"hypotheses/{stem}{path.name.removeprefix('hypotheses')}"
            self.keep_file(job, path.name, copies[path.name])
        output = self._evidence.outputs[job.name]
        output.texts = output.texts or copies
        return copies.get(files.HYPOTHESES)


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
    jobs = each(row.jobs)
    if not jobs or outcome.scores(jobs[0]) is None:
        return [first]
    outcome.evidence.rows[row.id] = _row_basis(row, keys, outcome)
    _describe_outputs(first, row, outcome, texts)
    mean = schema.Row(id=row.id + schema.MEAN_SUFFIX, label=f"{row.label}, mean of {len(jobs)} seeds")
    numbers = row_numbers(row.id, outcome.evidence)
    return [stored.model_copy(update=numbers[stored.id]) for stored in (first, mean) if stored.id in numbers]


def _describe_outputs(stored: schema.Row, row: Row, outcome: Outcome, texts: _Texts) -> None:
    store, jobs, stem = outcome.store, each(row.jobs), texts.stem(row.id)
    first = jobs[0]
    leaders = [model for job in jobs for model in models_of(job)[:1]]
    stored.seed_numbers = [model.settings["seed"] for model in leaders if model.kind == "train"]

    stored.hypotheses = texts.keep_hypotheses(first, stem)
    for place, job in enumerate(jobs[1:], 2):
        texts.keep_hypotheses(job, f"{stem}.{place}")
    stored.submission = texts.keep_file(first, files.SUBMISSION, f"submission/{stem}.json")
    for lenders in row.borrowed.values():
        if each(lenders) and not stored.copies:
            stored.copies = texts.keep_file(each(lenders)[0], files.COPIES, f"copies/{stem}.jsonl")
    if (store.folder(first) / files.ALIGNMENTS).exists():
        stored.alignments = relative(store.folder(first) / files.ALIGNMENTS, texts.folder)

    if members := models_of(first):
        stored.models = [relative(store.folder(member) / files.MODEL, texts.folder) for member in members]
        stored.system, stored.ensemble = members[0].extras["kind"], len(members)
    if search := first.settings.get("search"):
        stored.beam, stored.alpha = search["width"], search["alpha"]
    if row.alpha is not None:
        stored.alpha = row.alpha


def _stored_table(table: Table, stored: dict[str, list[schema.Row]], outcome: Outcome) -> schema.Table:
    """A grid shows the first seed alone, and a list the mean too."""
    if table.kind == "grid":
        rows = [stored[name][0].id for name in table.rows]
    else:
        rows = [row.id for name in table.rows for row in stored[name]]
    return schema.Table(
        id=table.id,
        title=table.title,
        kind=table.kind,
        columns=list(table.columns or USUAL_COLUMNS[outcome.task]),
        rows=rows,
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
