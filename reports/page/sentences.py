"""What the sentence browser embeds, within bounds that keep the page small and quick."""

import base64
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError
from reports.alignments import readable, stored_alignments
from reports.escape import safe_text
from reports.outputs import Item, read_copies, read_items, read_outputs, thumbnails
from reports.schema import MEAN_SUFFIX, Alignment, Results, Row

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
    weights_left = MOST_ALIGNMENT_WEIGHTS
    # One system often has a row in a paper's table and another in the grid, and is embedded once.
    places: dict[tuple[Any, ...], int] = {}
    systems: list[dict[str, Any]] = []
    menu: dict[str, dict[str, Any]] = {}  # by the row's id
    for row in results.rows:
        if not row.hypotheses or not items:
            continue
        try:
            lines = read_outputs(row, folder, len(all_items))
        except DataError as error:
            problems.append(f"{row.label} is left out: {error}.")
            continue
        picks = [seen.setdefault(line, len(seen)) for seen, line in zip(distinct, lines, strict=False)]
        place = places.setdefault((tuple(row.models) or row.label, row.beam, tuple(picks)), len(places))
        if place == len(systems):
            systems.append({"picks": picks, "alignments": [], "copies": {}})
        entry = systems[place]
        label = safe_text(f"{row.label} (outputs of the first seed)" if row.seeds > 1 else row.label)
        if any(other["label"] == label for other in menu.values()):
            label += f" ({safe_text(row.id)})"
        menu[row.id] = {"id": safe_text(row.id), "label": label, "system": place}
        if row.copies:
            try:
                entry["copies"] = {
                    copy.item: [safe_text(copy.source), safe_text(copy.target)]
                    for copy in read_copies(row, folder)
                    if copy.item < len(items)
                }
            except DataError as error:
                problems.append(f"The copies of {row.label} are left out: {error}.")
        if row.alignments and not entry["alignments"]:
            try:
                alignments, weights_left = _alignments(row, folder, items, weights_left)
                entry["alignments"] = alignments
                if len(alignments) < len(items):
                    shown = f"{len(alignments):,} of {len(items):,} items"
                    problems.append(f"{row.label}: alignments are shown for {shown}.")
            except DataError as error:
                problems.append(f"The alignments of {row.label} are left out: {error}.")
    if not systems:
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
        "langs": results.data.langs[-2:] if results.task == "translation" else [],
        "sources": [safe_text(item.source) for item in items],
        "references": [[safe_text(text) for text in item.references if text] for item in items],
        "outputs": [[safe_text(text) for text in seen] for seen in distinct],
        "photographs": {index: base64.b64encode(jpeg).decode() for index, jpeg in photographs.items()},
        "systems": systems,
        "rows": list(menu.values()),
        "start": [safe_text(row) for row in _first_pair(results, list(menu))],
    }, problems


def _first_pair(results: Results, menu: list[str]) -> list[str]:
    """The page opens on the two systems of the first claim that compares two."""
    for claim in results.claims:
        named = {row if row in menu else row.removesuffix(MEAN_SUFFIX) for row in claim.rows}
        if len(pair := [row for row in menu if row in named]) == len(named) == 2:
            return pair
    return [menu[0], menu[-1]]


def _alignments(
    row: Row, folder: Path, items: list[Item], weights_left: int
) -> tuple[list[dict[str, Any]], int]:
    packed = []
    for item, alignment in zip(items, stored_alignments(row, folder), strict=False):
        if weights_left <= 0:
            break
        packed.append(pack_alignment(readable(alignment, item.source)))
        weights_left -= len(alignment.source) * len(alignment.target)
    return packed, weights_left


def pack_alignment(alignment: Alignment) -> dict[str, Any]:
    """Weights become one byte each, target-major, in base 64."""
    source, target, weights = alignment.source, alignment.target, alignment.weights
    if source and [len(row) for row in weights] != [len(source)] * len(target):
        raise DataError("an alignment needs one weight for each pair of source and target token")
    levels = np.nan_to_num(np.array(weights if source else [], dtype=float)).clip(0, 1) * 255
    return {
        "source": [safe_text(token) for token in source],
        "target": [safe_text(token) for token in target],
        "weights": base64.b64encode(levels.round().astype(np.uint8).tobytes()).decode(),
    }
