"""What every number of a run follows from, as data: per-item counts, and how rows and claims combine them.

A run is judged from its evidence, and `verify` judges it again from the copy in the run's folder.
"""

import hashlib
import io
import json
import lzma
import math
import zipfile
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from datamodules.storage.stored import DamagedError, read_record
from reports.files import plain_json
from reproductions.scoring.bleu import bleu_from_statistics

EVIDENCE_NAME = "evidence.json"
COUNTS_NAME = "counts.npz.xz"

# A measure whose name begins so is one BLEU as a percentage of another, and has the counts of both.
KEPT = "kept"
KEPT_ON_SUBSET = "kept_on_long"  # tokenised BLEU on a subset, against that on all other items
LENGTH_DROP = "length_drop"  # the percentage by which tokenised BLEU on one subset lies under another's
SMOOTHED = "bleu_smoothed"  # tokenised BLEU that is not 0 where a few sentences lack a matching 4-gram
NO_UNK = "bleu_no_unk"
DECODER_STEPS = "decoder_steps"  # of one hypothesis in one model: a step for each word, and one to end

_COUNTED_AS = {
    **dict.fromkeys((KEPT_ON_SUBSET, LENGTH_DROP, SMOOTHED, NO_UNK), "bleu_tokenized"),
    "length_ratio": "bleu",
}


def score_of(sums: np.ndarray, metric: str) -> np.ndarray:
    """Summed statistics [..., K] -> scores [...]."""
    if metric.startswith(KEPT):
        part, whole = (bleu_from_statistics(counts, "none") for counts in np.split(sums, 2, axis=-1))
        return 100 * np.divide(part, whole, out=np.zeros(np.shape(part)), where=whole > 0)
    if metric == LENGTH_DROP:
        return 100 - score_of(sums, KEPT)
    if metric == "whole_predicted":  # p^(S+1), from the right words, all words and the strings
        right, words, strings = np.moveaxis(sums, -1, 0)
        return 100 * (right / words) ** (words / strings + 1)
    if sums.shape[-1] > 2:
        return bleu_from_statistics(sums, "exp" if metric in ("bleu", SMOOTHED) else "none")
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = sums[..., 0] / sums[..., 1]
    return np.exp(ratio) if metric == "perplexity" else ratio


def agree(first: float, second: float) -> bool:
    """Apart from rounding, which differs between machines."""
    if math.isnan(first) and math.isnan(second):
        return True
    return math.isclose(first, second, rel_tol=1e-6, abs_tol=1e-6)


class Output(BaseModel):
    """What one job measured on a test set."""

    scores: dict[str, float]  # as the job recorded them
    items: int = 0
    origin: Literal["trained", "given", "none"] = "none"  # of its models
    models: list[str] = []
    pairs: int = 0  # the most that one of its trained models saw
    valid_bleu: float = 0.0  # the best that one of them reached
    test_set: dict[str, Any] = {}
    texts: dict[str, str] = {}  # the name of each file of text in the job's folder, and its copy in the run's


class Measure(BaseModel):
    """`weight` times a score of each seed's output. With `subsets`, their counts stand side by side."""

    outputs: list[str]
    metric: str
    subsets: list[str] = []
    weight: float = 1.0


class RowBasis(BaseModel):
    outputs: list[str]  # one for each seed; the row has all of their scores
    measures: dict[str, Measure] = {}  # further scores, or those that other outputs give
    recorded: dict[str, list[float | None]] = {}  # further scores, which no counts give
    intervals: list[str] = []  # the scores whose mean has one
    only_mean: bool = False
    facts: dict[str, Any] = {}  # the row's fields that say which system it is, such as its beam


class ClaimBasis(BaseModel):
    terms: list[Measure]
    metric: str
    margin: float
    either_way: bool
    relative: bool = False
    bounds: tuple[float | None, float | None] | None = None
    premise: "ClaimBasis | None" = None
    all_must_learn: bool = False


class Curve(BaseModel):
    """A series of means over seeds, in a band that is their "interval" or spans the "seeds"."""

    points: list[Measure]
    band: Literal["interval", "seeds"]


class FigureBasis(BaseModel):
    checksum: str  # of all its numbers
    curves: dict[int, Curve] = {}  # by place among the figure's series


class Cell(BaseModel):
    """A cell of a grid. For each score it names an array of counts for each subset of the members."""

    size: int
    beam: int
    combine: str | None = None
    counts: dict[str, list[str]]  # the grid's own metric first


class Evidence(BaseModel):
    format: int = 1  # also names the method of the intervals, since `verify` must repeat it
    task: str
    sizes: dict[str, int] = {}  # of the data's splits
    outputs: dict[str, Output] = {}
    rows: dict[str, RowBasis] = {}
    cells: dict[str, Cell] = {}  # by the id of their row
    claims: dict[str, ClaimBasis] = {}
    figures: dict[str, FigureBasis] = {}
    checksums: dict[str, str] = {}  # of the files of text in the run's folder
    # OUTPUT/METRIC is [N, K], with a row of counts for each item. A subset is a mask [N].
    arrays: dict[str, Any] = Field(default={}, exclude=True)

    def array_name(self, output: str, metric: str) -> str:
        if metric == DECODER_STEPS:
            return f"{output}/{'bleu4' if self.task == 'captioning' else 'bleu_tokenized'}"
        return f"{output}/{_COUNTED_AS.get(metric, metric)}"

    def has_counts(self, output: str, metric: str) -> bool:
        return self.array_name(output, metric) in self.arrays

    def measures_of(self, row: RowBasis, seed: int = 0) -> dict[str, Measure]:
        """Every score of one of a row's seeds, but for the `recorded` ones."""
        own = self.outputs[row.outputs[seed]].scores
        return {key: Measure(outputs=row.outputs, metric=key) for key in own} | row.measures

    def add_subset(self, mask: np.ndarray) -> str:
        name = "subset-" + checksum(mask.astype(bool).tobytes())[:12]
        self.arrays[name] = mask.astype(bool)
        return name

    def counts(self, measure: Measure, seed: int) -> np.ndarray:
        """[N, K], with zeros for the items outside a subset."""
        rows = self.arrays[self.array_name(measure.outputs[seed], measure.metric)]
        if measure.metric == "length_ratio":
            rows = rows[:, :2]
        elif measure.metric == DECODER_STEPS:
            rows = np.stack([rows[:, 0] + 1, np.ones(len(rows))], 1)
        if not measure.subsets:
            return rows
        return np.hstack([rows * self.arrays[subset][:, None] for subset in measure.subsets])

    def score(self, measure: Measure, seed: int) -> float | None:
        """From the counts, or else as it was recorded. None where there is nothing to score."""
        output, metric = measure.outputs[seed], measure.metric
        recorded = self.outputs[output].scores.get(metric)
        if not self.has_counts(output, metric):
            return recorded
        sums = self.counts(measure, seed).sum(0)
        if not sums.any() or (len(sums) == 2 and not sums[1]):
            return None
        if metric == LENGTH_DROP:
            part, whole = np.split(sums, 2)
            if not part.any() or not bleu_from_statistics(whole, "none"):
                return None
        score = float(score_of(sums, metric))
        if recorded is not None and agree(score, recorded):
            score = recorded  # the scorer's own, to the last digit
        return measure.weight * score


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def evidence_files(evidence: Evidence) -> dict[str, bytes]:
    """One compressed stream holds all the counts, since outputs share whole columns of them."""
    archive = io.BytesIO()
    arrays: dict[str, Any] = {name: _compact(rows) for name, rows in sorted(evidence.arrays.items())}
    np.savez(archive, **arrays)
    record = json.dumps(plain_json(evidence.model_dump()), separators=(",", ":")) + "\n"
    return {COUNTS_NAME: lzma.compress(archive.getvalue()), EVIDENCE_NAME: record.encode()}


def load_evidence(folder: Path) -> Evidence:
    evidence, path = read_record(folder / EVIDENCE_NAME, Evidence), folder / COUNTS_NAME
    try:
        with np.load(io.BytesIO(lzma.decompress(path.read_bytes()))) as archive:
            for name, rows in archive.items():
                evidence.arrays[name] = rows if rows.dtype == bool else rows.astype(np.float64, order="C")
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing.") from None
    except (lzma.LZMAError, zipfile.BadZipFile, ValueError, EOFError):
        raise DamagedError(f"{path} is damaged: it is not a compressed archive of counts.") from None
    return evidence


def _compact(rows: np.ndarray) -> np.ndarray:
    """Column by column, and in the smallest type that loses nothing."""
    if rows.dtype != bool and np.isfinite(rows).all() and (rows >= 0).all() and (rows % 1 == 0).all():
        rows = rows.astype(np.min_scalar_type(int(rows.max(initial=0))))
    return np.asfortranarray(rows)
