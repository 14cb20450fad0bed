"""Copies of a run that stand without its store: a bundle with the test set's text, and an export without.

Neither holds a local path, or any of the training text.
"""

import json
from pathlib import Path

from datamodules.errors import DataError
from reports.build import build_summary
from reports.files import (
    MOST_PHOTOGRAPHS,
    file_stem,
    load_results,
    read_items,
    save_results,
    stored_path,
    thumbnails,
    write_files,
)
from reports.private import without_paths, without_private_parts
from reports.schema import Results
from reproductions.scoring.evidence import Evidence, evidence_files, load_evidence

_PHOTOGRAPH_SIDE = 448  # twice what a page shows


def bundle_run(folder: Path, target: Path) -> Path:
    """Copies all that `verify` and `report` read. The results come last, so a part never counts as a run."""
    stored = load_results(folder)
    if stored.data.sizes.keys() == {"train"}:  # `evaluate --split train`, all of whose text is training text
        return export_run(folder, target).parent
    results, copied, copy_names = without_paths(stored), dict[str, bytes](), dict[str, str]()
    # A study's ids hold the values that it varied, which may have been paths, and files are named by ids.
    stems = {file_stem(old.id): file_stem(new.id) for old, new in zip(stored.rows, results.rows, strict=True)}
    # A captioner's controls have no model, and answer with training captions.
    hides_controls = results.data.own and results.task == "captioning"

    def copy(name: str, copy_name: str = "") -> str:
        kind, _, file = name.partition("/")
        stem = max((stem for stem in stems if file.startswith(stem)), key=len, default="")
        copy_name = copy_name or f"{kind}/{stems.get(stem, '')}{file.removeprefix(stem)}"
        if not stored_path(folder, name).is_file():
            raise DataError(f"{stored_path(folder, name)} is missing.")
        if not stored_path(target, copy_name).is_relative_to(target.resolve()):
            raise DataError(f"{name} lies outside its run's folder.")
        copied[copy_name], copy_names[name] = stored_path(folder, name).read_bytes(), copy_name
        return copy_name

    for row in results.rows:
        if hides_controls and not row.models:
            row.hypotheses = row.submission = None
        row.hypotheses, row.submission = (name and copy(name) for name in (row.hypotheses, row.submission))
        # Alignments lie with their job, which may have been pruned. No score depends on them.
        alignments, row.alignments, row.copies = row.alignments, None, None
        if alignments and stored_path(folder, alignments).is_file():
            row.alignments = copy(alignments, f"alignments/{file_stem(row.id)}.jsonl")
    if results.evidence:
        evidence = _evidence_of(results, stored, folder)
        for output in evidence.outputs.values():
            texts = {} if hides_controls and not output.models else output.texts
            output.texts = {file: copy(name) for file, name in texts.items()}
        evidence.checksums = {
            copy_names[name]: digest for name, digest in evidence.checksums.items() if name in copy_names
        }
        copied |= evidence_files(evidence)
    if results.test:
        copy(results.test.items, results.test.items)
        copied |= _photographs(stored, folder, results.test.items)
    results.dir = target.name
    write_files(target, copied)
    save_results(results, target)
    return target


def _photographs(results: Results, folder: Path, items_name: str) -> dict[str, bytes]:
    """Small copies of those that a page shows, and items that name no others."""
    items = read_items(results, folder)
    if not any(item.image for item in items):
        return {}
    small = thumbnails(items, folder, MOST_PHOTOGRAPHS, _PHOTOGRAPH_SIDE)
    for index, item in enumerate(items):
        item.image = f"images/{index}.jpg" if index in small else None
    lines = "".join(json.dumps(item.model_dump()) + "\n" for item in items)
    return {f"images/{index}.jpg": jpeg for index, jpeg in small.items()} | {items_name: lines.encode()}


def export_run(folder: Path, target: Path) -> Path:
    """For a repository: the results, the counts and a README.md."""
    stored = load_results(folder)
    results = without_private_parts(stored)
    results.dir, results.test = target.name, None
    for row in results.rows:
        row.hypotheses = row.alignments = row.copies = row.submission = None
    for model in results.training:
        for key, points in model.curves.items():
            model.curves[key] = [(step, float(f"{value:.5g}")) for step, value in points]
    if results.evidence:
        evidence = _evidence_of(results, stored, folder)
        evidence.checksums = {}
        for output in evidence.outputs.values():
            output.texts = {}
        write_files(target, evidence_files(evidence))
    save_results(results, target, indent=None)
    return build_summary(target)


def _evidence_of(public: Results, stored: Results, folder: Path) -> Evidence:
    """Under the ids that the rows and claims have without their paths."""
    evidence = load_evidence(folder)
    ids = {old.id: new.id for old, new in zip(stored.rows, public.rows, strict=True)}
    ids |= {old.id: new.id for old, new in zip(stored.claims, public.claims, strict=True)}
    evidence.rows = {ids.get(name, name): basis for name, basis in evidence.rows.items()}
    evidence.claims = {ids.get(name, name): basis for name, basis in evidence.claims.items()}
    for left_out in {figure.id for figure in stored.figures} - {figure.id for figure in public.figures}:
        evidence.figures.pop(left_out, None)
    return evidence
