"""What the sentence browser embeds, within bounds that keep the page small and quick."""

import base64
import itertools
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from datamodules.errors import DataError
from reports.escape import safe_text
from reports.outputs import read_items, read_outputs, stored_lines, thumbnails
from reports.schema import Alignment, Results, Row

MOST_ITEMS = 5000
MOST_PHOTOGRAPHS = 200
MOST_ALIGNMENT_WEIGHTS = 6_000_000  # one byte each; about two systems on newstest2014
_THUMBNAIL_SIDE = 224


def browser_data(results: Results, folder: Path) -> tuple[dict[str, Any] | None, list[str]]:
    """The browser's data, if there is any, and a sentence for each thing that had to be left out."""
    try:
        all_items = read_items(results, folder)
    except DataError as error:
        return None, [f"The test items are left out: {error}."]
    items = all_items[:MOST_ITEMS]
    problems = []
    if len(items) < len(all_items):
        problems.append(f"The first {len(items):,} of {len(all_items):,} test items are shown.")

    # Systems often agree, so each item keeps its distinct outputs once and a row points into them.
    distinct: list[dict[str, int]] = [{} for _ in items]
    rows: list[dict[str, Any]] = []
    weights_left = MOST_ALIGNMENT_WEIGHTS
    for row in results.rows:
        if not row.hypotheses or not items:
            continue
        try:
            lines = read_outputs(row, folder, len(all_items))
        except DataError as error:
            problems.append(f"{row.label} is left out: {error}.")
            continue
        picks = [seen.setdefault(line, len(seen)) for seen, line in zip(distinct, lines, strict=False)]
        alignments: list[dict[str, Any]] = []
        if row.alignments:
            try:
                alignments, weights_left = _alignments(row, folder, len(items), weights_left)
                if len(alignments) < len(items):
                    problems.append(f"{row.label}: alignments are shown for {len(alignments):,} items.")
            except DataError as error:
                problems.append(f"The alignments of {row.label} are left out: {error}.")
        rows.append({"id": row.id, "label": safe_text(row.label), "picks": picks, "alignments": alignments})
    if not rows:
        return None, problems

    photographs = {}
    if wanted := sum(bool(item.image) for item in items):
        photographs = thumbnails(items, folder, MOST_PHOTOGRAPHS, _THUMBNAIL_SIDE)
        if len(photographs) < wanted:
            bounded = len(photographs) == MOST_PHOTOGRAPHS
            reason = "to keep the page small" if bounded else "because the others could not be read"
            problems.append(f"{len(photographs):,} of {wanted:,} photographs are shown, {reason}.")
    return {
        "captions": results.task == "captioning",
        "sources": [safe_text(item.source) for item in items],
        "references": [[safe_text(text) for text in item.references if text] for item in items],
        "outputs": [[safe_text(text) for text in seen] for seen in distinct],
        "photographs": {index: base64.b64encode(jpeg).decode() for index, jpeg in photographs.items()},
        "rows": rows,
        "start": _first_pair(results, [row["id"] for row in rows]),
    }, problems


def _first_pair(results: Results, ids: list[str]) -> list[int]:
    """The page opens on the two rows of the first claim that compares two."""
    for claim in results.claims:
        if len(claim.rows) == 2 and set(claim.rows) <= set(ids):
            return sorted(ids.index(row) for row in claim.rows)
    return [0, len(ids) - 1]


def _alignments(row: Row, folder: Path, most: int, weights_left: int) -> tuple[list[dict[str, Any]], int]:
    packed = []
    for line in itertools.islice(stored_lines(folder, row.alignments or ""), most):
        if weights_left <= 0:
            break
        try:
            alignment = Alignment.model_validate_json(line)
        except ValidationError:
            raise DataError(f"{row.alignments} is damaged") from None
        packed.append(pack_alignment(alignment.source, alignment.target, alignment.weights))
        weights_left -= len(alignment.source) * len(alignment.target)
    return packed, weights_left


def pack_alignment(source: list[str], target: list[str], weights: list[list[float]]) -> dict[str, Any]:
    """Weights become one byte each, target-major, in base 64."""
    if source and [len(row) for row in weights] != [len(source)] * len(target):
        raise DataError("an alignment needs one weight for each pair of source and target token")
    levels = np.nan_to_num(np.array(weights if source else [], dtype=float)).clip(0, 1) * 255
    return {
        "source": [safe_text(token) for token in source],
        "target": [safe_text(token) for token in target],
        "weights": base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode(),
    }
