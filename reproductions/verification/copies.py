"""Copies of a run that stand without its store: a bundle with the text, and an export without."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.stored import read_record, write_atomically
from reports.build import export_summary, without_private_parts
from reports.files import file_stem, load_results, save_results, stored_path
from reports.outputs import read_items, thumbnails
from reports.page.sentences import MOST_PHOTOGRAPHS
from reports.schema import Claim, Results, Row
from reproductions.scoring.evidence import (
    COUNTS_NAME,
    EVIDENCE_NAME,
    Evidence,
    load_evidence,
    save_evidence,
)

_PHOTOGRAPH_SIDE = 448  # twice what a page shows
_CURVE_DIGITS = 5


def bundle_run(folder: Path, target: Path) -> Path:
    """Copies all that `verify` and `report` read. The results come last, so a part never counts as a run."""
    results = load_results(folder)
    names = [name for row in results.rows for name in (row.hypotheses, row.submission, row.copies) if name]
    if results.evidence:
        names += [EVIDENCE_NAME, COUNTS_NAME, *read_record(folder / EVIDENCE_NAME, Evidence).checksums]
    for name in dict.fromkeys(names):
        _copy(folder, name, target, name)
    if results.test:
        _copy(folder, results.test.items, target, results.test.items)
        _bundle_photographs(results, folder, target)
    for row in results.rows:
        # Alignments lie with their job, which may have been pruned. No score depends on them.
        alignments, row.alignments = row.alignments, None
        if alignments and stored_path(folder, alignments).is_file():
            row.alignments = f"alignments/{file_stem(row.id)}.jsonl"
            _copy(folder, alignments, target, row.alignments)
    results.dir = str(target.absolute())
    save_results(results, target)
    return target


def _copy(folder: Path, name: str, target: Path, copy: str) -> None:
    source = stored_path(folder, name)
    if not source.is_file():
        raise DataError(f"{source} is missing.")
    write_atomically(stored_path(target, copy), source.read_bytes())


def _bundle_photographs(results: Results, folder: Path, target: Path) -> None:
    """Small copies of those that a page shows."""
    items = read_items(results, folder)
    if results.test is None or not any(item.image for item in items):
        return
    for index, jpeg in thumbnails(items, folder, MOST_PHOTOGRAPHS, _PHOTOGRAPH_SIDE).items():
        items[index].image = f"images/{index}.jpg"
        write_atomically(target / f"images/{index}.jpg", jpeg)
    lines = [json.dumps(item.model_dump()) + "\n" for item in items]
    write_atomically(stored_path(target, results.test.items), "".join(lines))


def export_run(folder: Path, target: Path) -> Path:
    """For a repository: the results, the counts and a README.md, with no corpus text and no local path."""
    stored = load_results(folder)
    results = without_private_parts(stored)
    results.dir, results.test = target.name, None
    for row in results.rows:
        row.hypotheses = row.alignments = row.copies = row.submission = None
    for model in results.training:
        model.curves = {key: _rounded(points) for key, points in model.curves.items()}
    if results.evidence:
        evidence = load_evidence(folder)
        evidence.checksums = {}
        for output in evidence.outputs.values():
            output.texts = {}
        # A study's ids hold the values that it varied, and these may have been paths.
        evidence.rows = _renamed(evidence.rows, stored.rows, results.rows)
        evidence.claims = _renamed(evidence.claims, stored.claims, results.claims)
        kept = [figure.id for figure in results.figures]
        evidence.figures = {name: basis for name, basis in evidence.figures.items() if name in kept}
        save_evidence(evidence, target)
    save_results(results, target, indent=None)
    return export_summary(folder, target)


def _renamed(
    bases: dict[str, Any], before: Sequence[Row | Claim], after: Sequence[Row | Claim]
) -> dict[str, Any]:
    new_ids = {old.id: new.id for old, new in zip(before, after, strict=True)}
    return {new_ids[name]: basis for name, basis in bases.items()}


def _rounded(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    return [(step, float(f"{value:.{_CURVE_DIGITS}g}")) for step, value in points]
