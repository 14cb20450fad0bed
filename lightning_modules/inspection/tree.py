"""Lays the beam out as a tree. Each step is a picture of its own, so that on paper the tree can wrap."""

import unicodedata
from dataclasses import dataclass

from lightning_modules.inspection.record import Node, Record, followed_paths, nodes_by_step

# In pixels.
BOX_HEIGHT = 36
_ROW_HEIGHT, _FIRST_ROW = 42, 44
_GAP = 38  # between columns, for the edges
_LETTER_WIDTH, _DIGIT_WIDTH, _PADDING = 7.6, 6.4, 16
_LANES = {"best": 0, "greedy": 5, "reference": -5}  # paths that share an edge run side by side


@dataclass(frozen=True)
class Box:
    node: Node
    y: float  # of its centre
    numbers: str  # under its token
    edges: dict[str, str]  # a path's name, or else the node's fate -> the SVG curve from the parent
    path: str | None  # the first of the followed paths that passes through it


@dataclass(frozen=True)
class Column:
    """One step's boxes, and the edges that lead to them."""

    left: float  # within the whole tree
    width: float
    entry: float  # the x at which its edges begin
    centre: float  # the x of its boxes
    box_width: float
    boxes: list[Box]


@dataclass(frozen=True)
class Tree:
    columns: list[Column]
    width: float
    height: float
    root_y: float


def lay_out(record: Record) -> Tree:
    """Children stand in their parents' order, so that no edges cross."""
    nodes, steps, paths = record.nodes, nodes_by_step(record), followed_paths(record)
    leftwards = record.directions[1] == "rtl"
    numbers = [f"{node.log_prob:.2f}" for node in nodes]
    for candidate in record.candidates:
        numbers[candidate.node] += f", score {candidate.score:.3f}"
    widths = [_GAP + max(_box_width(nodes[index].token, numbers[index]) for index in step) for step in steps]

    heights: dict[int | None, float] = {None: _FIRST_ROW}  # of each node, and of the root
    columns = []
    for position, (step, width) in enumerate(zip(steps, widths, strict=True)):
        if leftwards:
            left, entry, box_edge, centre = (
                sum(widths[position + 1 :]),
                width,
                width - _GAP,
                (width - _GAP) / 2,
            )
        else:
            left, entry, box_edge, centre = sum(widths[:position]), 0, _GAP, (width + _GAP) / 2
        boxes = []
        for row, index in enumerate(sorted(step, key=lambda index: heights[nodes[index].parent])):
            node = nodes[index]
            heights[index] = _FIRST_ROW + _ROW_HEIGHT * row
            through = [name for name, sentence in paths.items() if index in sentence.nodes]
            edges = {
                name: _curve(entry, heights[node.parent], box_edge, heights[index], _LANES.get(name, 0))
                for name in through or [node.fate]
            }
            boxes.append(Box(node, heights[index], numbers[index], edges, through[0] if through else None))
        columns.append(Column(left, width, entry, centre, width - _GAP, boxes))
    return Tree(columns, sum(widths), max(heights.values()) + _ROW_HEIGHT / 2, _FIRST_ROW)


def _curve(x0: float, y0: float, x1: float, y1: float, lane: float) -> str:
    middle, y0, y1 = (x0 + x1) / 2, y0 + lane, y1 + lane
    return f"M{x0:g} {y0:g}C{middle:g} {y0:g} {middle:g} {y1:g} {x1:g} {y1:g}"


def _box_width(token: str, numbers: str) -> int:
    """An estimate, since only the browser knows the font."""
    letters = sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in token)
    return round(max(_LETTER_WIDTH * letters, _DIGIT_WIDTH * len(numbers))) + _PADDING
