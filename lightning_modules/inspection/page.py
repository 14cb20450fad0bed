"""An inspection as HTML, or its tree as SVG. The page has no script, since a notebook may not run one."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lightning_modules.inspection.findings import list_findings, why_it_stopped
from lightning_modules.inspection.record import NEAREST_MISSES, Node, Record, followed_paths, nodes_by_step
from lightning_modules.inspection.tree import BOX_HEIGHT, lay_out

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


@dataclass(frozen=True)
class _Token:
    gap: str  # what stands between it and the token before
    text: str
    differs: bool  # from the first row of its table


@dataclass(frozen=True)
class _Row:
    """One prefix in a ranking."""

    rank: int | None  # unknown for a followed path that fell below the nearest misses
    node: Node
    tokens: list[_Token]
    paths: list[str]  # the followed paths that begin with it
    parent_rank: int | None


def render_page(record: Record, whole_page: bool) -> str:
    rankings = _Rankings(record)
    return _render(
        "page.html",
        record,
        whole_page=whole_page,
        # The buttons of two inspections in one notebook must not answer for each other.
        group="step" if whole_page else f"step-{uuid.uuid4().hex[:8]}",
        findings=list_findings(record),
        why_it_stopped=why_it_stopped(record),
        candidates=list(zip(record.candidates, rankings.of_candidates(), strict=True)),
        steps=rankings.of_steps(),
        in_pieces=rankings.in_pieces,
        light_colours=_LIGHT_COLOURS,
        colours={name: f"var(--{name})" for name in _LIGHT_COLOURS},
    )


def render_svg(record: Record) -> str:
    """Its colours are written out, because drawing and slide programs know no CSS variables."""
    return _render("tree.svg.html", record, colours=_LIGHT_COLOURS)


def _render(template: str, record: Record, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(percent=_percent, label=_label)
    return environment.get_template(template).render(
        inspection=record,
        paths=followed_paths(record),
        names={"best": "Winner", "greedy": "Greedy", "reference": "Reference"},
        tree=lay_out(record),
        box_height=BOX_HEIGHT,
        **values,
    )


def _label(token: str) -> str:
    return token.replace(_WORD_START, "_")  # fonts draw SentencePiece's own mark as a heavy block


def _percent(probability: float) -> str:
    return "<0.1%" if probability < 0.001 else f"{probability:.1%}"


class _Rankings:
    """The tables of whole prefixes: one for each step, and one of the candidates."""

    def __init__(self, record: Record) -> None:
        self._record = record
        self.in_pieces = any(node.token.startswith(_WORD_START) for node in record.nodes)
        self._steps = [
            [index for index in step if record.nodes[index].fate != "unreached"]
            for step in nodes_by_step(record)[: record.stop.step]
        ]
        self._ranks: dict[int | None, int] = {}
        for step in self._steps:
            for rank, index in enumerate(step[: record.beam + NEAREST_MISSES], 1):
                self._ranks[index] = rank

    def of_steps(self) -> list[list[_Row]]:
        return [self._rows(step) for step in self._steps]

    def of_candidates(self) -> list[_Row]:
        return self._rows([candidate.node for candidate in self._record.candidates])

    def _rows(self, indices: list[int]) -> list[_Row]:
        leader, rows = self._prefix(indices[0]), []
        for index in indices:
            node = self._record.nodes[index]
            tokens = self._readable(self._prefix(index), leader)
            paths = [name for name, path in followed_paths(self._record).items() if index in path.nodes]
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
