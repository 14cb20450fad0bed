"""An inspection as HTML with inline SVG. It has no script, so it shows wherever a notebook does."""

import unicodedata
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lightning_modules.inspection.result import Inspection, Node, Sentence

# In pixels.
_BOX_HEIGHT, _ROW, _TOP, _GAP, _MARGIN = 36, 42, 26, 38, 10
_NARROWEST_BOX, _LETTER = 54, 7.6
_LANES = {"best": 0, "greedy": 5, "reference": -5}  # paths that share an edge run side by side


@dataclass(frozen=True)
class _Box:
    node: Node
    x: float  # of its centre
    y: float
    width: float
    paths: list[str]  # those that pass through it


def render(inspection: Inspection, whole_page: bool) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, label=_label)
    sentences = {name: sentence for name in _LANES if (sentence := getattr(inspection, name))}
    return environment.get_template("page.html").render(
        inspection=inspection, sentences=sentences, tree=_Tree(inspection, sentences), whole_page=whole_page
    )


def _label(token: str) -> str:
    return token.replace("\u2581", "_")  # fonts draw SentencePiece's own mark as a heavy block


def _percent(probability: float) -> str:
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


class _Tree:
    """A column for each step. Children stand in their parents' order, so that no edges cross."""

    box_height = _BOX_HEIGHT

    def __init__(self, inspection: Inspection, sentences: dict[str, Sentence]) -> None:
        nodes = inspection.nodes
        by_step = sorted(range(len(nodes)), key=lambda index: nodes[index].step)
        columns = [list(column) for _, column in groupby(by_step, lambda index: nodes[index].step)]
        widths = [max(_box_width(nodes[index].token) for index in column) for column in columns]
        self.width = 2 * _MARGIN + sum(widths) + _GAP * len(columns)
        self.height = _TOP + _ROW * max(map(len, columns))
        self._sign = -1 if inspection.directions[1] == "rtl" else 1
        self.root = (_MARGIN if self._sign > 0 else self.width - _MARGIN), _TOP + _BOX_HEIGHT / 2
        self.boxes: dict[int | None, _Box] = {}
        self.headings: list[float] = []
        x = self.root[0]
        for column, width in zip(columns, widths, strict=True):
            x += self._sign * (_GAP + width)
            self.headings.append(x - self._sign * width / 2)
            column.sort(key=lambda index: (self._exit(nodes[index].parent)[1], -nodes[index].log_prob))
            for row, index in enumerate(column):
                paths = [name for name, sentence in sentences.items() if index in sentence.nodes]
                self.boxes[index] = _Box(
                    nodes[index], self.headings[-1], self.root[1] + _ROW * row, width, paths
                )

    def _exit(self, index: int | None) -> tuple[float, float]:
        box = self.boxes.get(index)
        return (box.x + self._sign * box.width / 2, box.y) if box else self.root

    def edge(self, box: _Box, path: str = "best") -> str:
        """The curve from a box's parent."""
        (x0, y0), x1, lane = self._exit(box.node.parent), box.x - self._sign * box.width / 2, _LANES[path]
        middle, y0, y1 = (x0 + x1) / 2, y0 + lane, box.y + lane
        return f"M{x0:g} {y0:g}C{middle:g} {y0:g} {middle:g} {y1:g} {x1:g} {y1:g}"


def _box_width(token: str) -> int:
    """An estimate, since only the browser knows the font."""
    letters = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in token)
    return max(_NARROWEST_BOX, round(_LETTER * letters) + 14)
