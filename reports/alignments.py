"""Stored alignments as a reader should see them, with the source's own words where the model saw <unk>."""

import contextlib
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from pydantic import ValidationError

from datamodules.errors import DataError
from datamodules.tokens import EOS, SPECIAL_TOKENS, UNK
from reports.outputs import read_items, stored_lines
from reports.schema import Alignment, AlignmentFigure, Figure, Results, Row

_UNKNOWN, _END = SPECIAL_TOKENS[UNK], SPECIAL_TOKENS[EOS]
_PART = re.compile(r"\w+|\S")


def stored_alignments(row: Row, folder: Path) -> Iterator[Alignment]:
    for line in stored_lines(folder, row.alignments or ""):
        try:
            yield Alignment.model_validate_json(line)
        except ValidationError:
            raise DataError(f"{row.alignments} is damaged") from None


def readable(alignment: Alignment, sentence: str = "") -> Alignment:
    """An unknown token becomes UNK, after its word where the source `sentence` shows which that was."""
    words = _unknown_words(alignment.source, sentence) if _UNKNOWN in alignment.source else {}
    source = [
        f"{words[at]} ({_UNKNOWN})" if at in words else token for at, token in enumerate(alignment.source)
    ]
    sides = {"source": source, "target": alignment.target}
    return alignment.model_copy(
        update={side: [token.replace(_UNKNOWN, "UNK") for token in tokens] for side, tokens in sides.items()}
    )


def readable_figures(results: Results, folder: Path) -> list[Figure]:
    """The stored figures, less those with nothing to draw. A panel's sentence is found through the rows."""
    panels = [
        panel for figure in results.figures if isinstance(figure, AlignmentFigure) for panel in figure.panels
    ]
    sentences: dict[int, str] = {}
    if wanted := [panel for panel in panels if _UNKNOWN in panel.source]:
        for row in (row for row in results.rows if row.alignments):
            with contextlib.suppress(DataError):  # the page says which file is missing
                for item, stored in zip(
                    read_items(results, folder), stored_alignments(row, folder), strict=False
                ):
                    sentences |= {id(panel): item.source for panel in wanted if panel == stored}
    figures: list[Figure] = []
    for figure in results.figures:
        if not isinstance(figure, AlignmentFigure):
            figures.append(figure)
            continue
        filled = [panel for panel in figure.panels if panel.source and panel.target]
        if filled:
            shown = [readable(panel, sentences.get(id(panel), "")) for panel in filled]
            figures.append(figure.model_copy(update={"panels": shown}))
    return figures


def _unknown_words(tokens: list[str], sentence: str) -> dict[int, str]:
    """By position in `tokens`: the text that lies between an unknown token's known neighbours."""
    parts = [
        (at, part)
        for at, token in enumerate(tokens)
        if token != _END
        for part in (
            [token] if token == _UNKNOWN else _PART.findall(token.replace("▁", "").replace("’", "'").lower())
        )
    ]
    written = list(_PART.finditer(sentence.replace("’", "'")))
    matcher = SequenceMatcher(
        None, [part for _, part in parts], [match[0].lower() for match in written], autojunk=False
    )
    words: dict[int, str] = {}
    for change, start, end, first, last in matcher.get_opcodes():
        if change == "replace" and all(part == _UNKNOWN for _, part in parts[start:end]):
            gap = sentence[written[first].start() : written[last - 1].end()]
            for candidates in (gap.split(), _PART.findall(gap)):
                if len(candidates) == end - start:
                    words.update(zip((at for at, _ in parts[start:end]), candidates, strict=True))
    return words
