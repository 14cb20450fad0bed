"""An inspection as HTML, or its tree as SVG. The page has no script, since a notebook may not run one."""

import unicodedata
import uuid
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from datamodules.storage.stored import write_atomically
from lightning_modules.inspection.record import NEAREST_MISSES, Node, Record

_WORD_START = "\u2581"  # SentencePiece's mark
_LIGHT_COLOURS = {
    "paper": "#ffffff",
    "ink": "#1b1f24",
    "quiet": "#59636e",
    "line": "#c9d0d7",
    "box": "#f1f3f6",
    "mark": "#ffe9a3",
    "best": "#0b5cad",
    "greedy": "#b45309",
    "reference": "#15773d",
}
# The tree's, in pixels.
_BOX_HEIGHT, _ROW_HEIGHT, _FIRST_ROW = 36, 42, 44
_GAP = 38  # between columns, for the edges
_LETTER_WIDTH, _DIGIT_WIDTH, _PADDING = 7.6, 6.4, 16
_LANES = {"best": 0, "greedy": 5, "reference": -5}  # paths that share an edge run side by side


class Inspection(Record):
    """The search for one sentence. A notebook displays it as a page."""

    def save(self, file: str | Path) -> None:
        """Writes an HTML page that needs no other file, or only the tree if the name ends in .svg."""
        if Path(file).suffix.lower() == ".svg":  # drawing and slide programs know no CSS variables
            write_atomically(Path(file), self._render("tree.svg.html", colours=_LIGHT_COLOURS))
        else:
            write_atomically(Path(file), self._render("page.html", whole_page=True, group="step"))

    def _repr_html_(self) -> str:
        # The buttons of two inspections in one notebook must not answer for each other.
        return self._render("page.html", whole_page=False, group=f"step-{uuid.uuid4().hex[:8]}")

    def __repr__(self) -> str:
        return f"<Inspection of {self.sentence!r} at beam {self.beam}: {self.translation!r}>"

    def _render(self, template: str, **values: Any) -> str:
        loader, layout = FileSystemLoader(Path(__file__).parent), {"trim_blocks": True, "lstrip_blocks": True}
        environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **layout)  # type: ignore[arg-type]
        environment.filters.update(percent=_percent, label=_label)
        return environment.get_template(template).render(
            inspection=self,
            paths=self.paths,
            names={"best": "Winner", "greedy": "Greedy", "reference": "Reference"},
            rankings=_Rankings(self),
            tree=_lay_out(self),
            box_height=_BOX_HEIGHT,
            light_colours=_LIGHT_COLOURS,
            **{"colours": {name: f"var(--{name})" for name in _LIGHT_COLOURS}, **values},
        )


def _label(token: str) -> str:
    return token.replace(_WORD_START, "_")  # fonts draw SentencePiece's own mark as a heavy block


def _percent(probability: float) -> str:
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


def _nodes_by_step(nodes: list[Node]) -> list[list[int]]:
    """Each step's positions in `nodes`: first the beam and then the rest, likeliest first."""
    steps: list[list[int]] = [[] for _ in range(max(node.step for node in nodes))]
    for index in sorted(range(len(nodes)), key=lambda i: (not nodes[i].in_beam, -nodes[i].log_prob)):
        steps[nodes[index].step - 1].append(index)
    return steps


class _Token(NamedTuple):
    gap: str  # what stands between it and the token before
    text: str
    differs: bool  # from the first row of its table


class _Row(NamedTuple):
    rank: int | None  # unknown for a followed path that fell below the nearest misses
    node: Node
    tokens: list[_Token]  # of its whole prefix
    paths: list[str]  # the followed paths that begin with it
    parent_rank: int | None


class _Rankings:
    """The tables of whole prefixes: one for each step, and one of the candidates."""

    def __init__(self, record: Record) -> None:
        self._record, nodes = record, record.nodes
        self.in_pieces = any(node.token.startswith(_WORD_START) for node in nodes)
        steps = [[i for i in step if nodes[i].fate != "unreached"] for step in _nodes_by_step(nodes)]
        self._ranks: dict[int | None, int] = {
            i: rank for step in steps for rank, i in enumerate(step[: record.beam + NEAREST_MISSES], 1)
        }
        self.steps = [self._rows(step) for step in steps[: record.stop.step]]
        self.candidates = self._rows([candidate.node for candidate in record.candidates])

    def _rows(self, indices: list[int]) -> list[_Row]:
        leader, rows = self._prefix(indices[0]), []
        for index in indices:
            node, tokens = self._record.nodes[index], self._readable(self._prefix(index), leader)
            paths = [name for name, path in self._record.paths.items() if index in path.nodes]
            rows.append(_Row(self._ranks.get(index), node, tokens, paths, self._ranks.get(node.parent)))
        return rows

    def _prefix(self, index: int | None) -> list[str]:
        tokens = []
        while index is not None:
            tokens.append(self._record.nodes[index].token)
            index = self._record.nodes[index].parent
        return tokens[::-1]

    def _readable(self, prefix: list[str], leader: list[str]) -> list[_Token]:
        """A token differs if the prefix parts from the leader there, or if the leader has no such token."""
        in_leader, parted, tokens = set(leader), False, []
        for position, token in enumerate(prefix):
            parts_here = not parted and leader[position : position + 1] != [token]
            parted = parted or parts_here
            gap = self._gap(prefix[position - 1], token) if position else ""
            text = token.removeprefix(_WORD_START) or _label(token)
            tokens.append(_Token(gap, text, parts_here or token not in in_leader))
        return tokens

    def _gap(self, before: str, token: str) -> str:
        if not self.in_pieces or token.startswith((_WORD_START, "<")):
            return " "
        within_a_word = before[-1:].isalnum() and token[:1].isalnum()
        return "\N{MIDDLE DOT}" if within_a_word else ""


class _Box(NamedTuple):
    node: Node
    y: float  # of its centre
    numbers: str  # under its token
    edges: dict[str, str]  # a path's name, or else the node's fate -> the SVG curve from the parent
    path: str | None  # the first of the followed paths that passes through it


class _Column(NamedTuple):
    """One step's boxes and the edges to them. It is a picture of its own, so that on paper a tree wraps."""

    left: float  # within the whole tree
    width: float
    entry: float  # the x at which its edges begin
    centre: float  # the x of its boxes
    box_width: float
    boxes: list[_Box]


def _lay_out(record: Record) -> dict[str, Any]:
    """Children stand in their parents' order, so that no edges cross."""
    nodes, steps, paths = record.nodes, _nodes_by_step(record.nodes), record.paths
    numbers = [f"{node.log_prob:.2f}" for node in nodes]
    for candidate in record.candidates:
        numbers[candidate.node] += f", score {candidate.score:.3f}"
    widths = [_GAP + max(_box_width(nodes[index].token, numbers[index]) for index in step) for step in steps]

    heights: dict[int | None, float] = {None: _FIRST_ROW}  # of each node, and of the root
    columns = []
    for position, (step, width) in enumerate(zip(steps, widths, strict=True)):
        left, entry, box_edge, centre = sum(widths[:position]), 0, _GAP, (width + _GAP) / 2
        if record.directions[1] == "rtl":  # the mirror image
            left, entry, box_edge, centre = sum(widths) - left - width, width, width - _GAP, width - centre
        boxes = []
        for row, index in enumerate(sorted(step, key=lambda index: heights[nodes[index].parent])):
            node = nodes[index]
            heights[index] = _FIRST_ROW + _ROW_HEIGHT * row
            through = [name for name, sentence in paths.items() if index in sentence.nodes]
            edges = {
                name: _curve(entry, heights[node.parent], box_edge, heights[index], _LANES.get(name, 0))
                for name in through or [node.fate]
            }
            boxes.append(_Box(node, heights[index], numbers[index], edges, through[0] if through else None))
        columns.append(_Column(left, width, entry, centre, width - _GAP, boxes))
    height = max(heights.values()) + _ROW_HEIGHT / 2
    return {"columns": columns, "width": sum(widths), "height": height, "root_y": _FIRST_ROW}


def _curve(x0: float, y0: float, x1: float, y1: float, lane: float) -> str:
    middle, y0, y1 = (x0 + x1) / 2, y0 + lane, y1 + lane
    return f"M{x0:g} {y0:g}C{middle:g} {y0:g} {middle:g} {y1:g} {x1:g} {y1:g}"


def _box_width(token: str, numbers: str) -> int:
    """An estimate, since only the browser knows the font."""
    letters = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in token)
    return round(max(_LETTER_WIDTH * letters, _DIGIT_WIDTH * len(numbers))) + _PADDING
