"""Claims at a glance: our effect and its interval beside the published effect, grouped by source."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from reports import claims
from reports.peers import chief_differences
from reports.schema import Claim, Results
from reports.wording import origin, paragraph

_SOURCES = {
    "paper": "The papers' claims",
    "lecture": "The lecture's claims",
    "note": "The claims of a reader's note",
    "ours": "Our own claims",
}
_KEY = (
    "Each line has its own measure and its own scale, so compare lengths only within a line. Our effect is "
    "● where the claim holds, ✕ where it is contradicted and ○ where it is undecided, on a bar that is its "
    "95% interval. ◇ is the published effect, which was measured on other data. The upright line is zero, "
    "and a dashed one is a claim's margin."
)
_ZERO, _EDGE = 35, 5  # in per cent of a bar. Zero lies left of the middle, since most effects are positive.


@dataclass(frozen=True)
class Line:
    id: str
    statement: str
    verdict: str
    status: str
    tag: str
    verdict_text: str  # the tag, with its remedy and its caveat
    measure: str
    ours: str
    published: str
    marks: dict[str, float]


@dataclass(frozen=True)
class Run:
    name: str
    title: str
    lines: list[Line]


@dataclass(frozen=True)
class Section:
    title: str
    tally: str
    runs: list[Run]


@dataclass(frozen=True)
class Scoreboard:
    sections: list[Section]
    verdicts_explained: str
    id: str = "scoreboard"
    title: str = "Scoreboard"
    caption: str = _KEY

    def words(self) -> list[str]:
        words = []
        for section in self.sections:
            for run in section.runs:
                words += [section.title, run.title]
                words += [f"{line.statement} {line.measure}" for line in run.lines]
        return words


def scoreboard(runs: dict[str, Results]) -> Scoreboard:
    """`runs` is keyed by the names of their folders."""
    titles = _run_titles(runs)
    sections = []
    for source, title in _SOURCES.items():
        counted: list[Claim] = []
        groups = []
        for name, results in runs.items():
            if made := [claim for claim in results.claims if claims.source(results, claim) == source]:
                counted += made
                groups.append(Run(name, titles[name], [_line(results, claim) for claim in made]))
        if counted:
            sections.append(Section(title, _tally(counted), groups))
    every_claim = [claim for results in runs.values() for claim in results.claims]
    explained = paragraph(
        claims.meanings(every_claim),
        claims.chance(every_claim),
        "A claim that several runs judge is counted once for each.",
    )
    return Scoreboard(sections, explained)


def run_scoreboard(results: Results) -> Scoreboard:
    """One run's measured claims, as the figure that opens its report."""
    board = scoreboard({"": results})
    sections = []
    for section in board.sections:
        if measured := [line for line in section.runs[0].lines if line.marks]:
            sections.append(replace(section, runs=[Run("", "", measured)]))
    return replace(board, sections=sections, id="claims", title="The claims at a glance")


def headlines(runs: dict[str, Results]) -> Scoreboard:
    """The first measured claim of each run, which makes a picture short enough for a README."""
    titles, groups = _run_titles(runs), []
    for name, results in runs.items():
        if measured := [claim for claim in results.claims if marks(claim)]:
            groups.append(Run(name, titles[name], [_line(results, measured[0])]))
    return Scoreboard([Section("", "", groups)], "", id="headlines", title="The leading claim of each run")


def marks(claim: Claim) -> dict[str, float]:
    """Where zero, the margins, the interval and both effects lie along a bar, in per cent."""
    if claim.effect is None or not math.isfinite(claim.effect):
        return {}
    low, high = claim.interval or (None, None)
    named = {"zero": 0.0, "ours": claim.effect, "low": low, "high": high, "published": claim.published_effect}
    if claim.margin:
        named |= {"margin": -claim.margin, "margin upper": claim.margin if claim.either_way else None}
    values = {name: value for name, value in named.items() if value is not None and math.isfinite(value)}
    unit = max(max(values.values()) / (100 - _EDGE - _ZERO), -min(values.values()) / (_ZERO - _EDGE)) or 1
    return {name: round(_ZERO + value / unit, 1) for name, value in values.items()}


def _tally(counted: list[Claim]) -> str:
    if len(counted) == 1:
        return f"The one claim {claims.STATUSES[claims.status(counted[0])].one}."
    return f"Of {len(counted)} claims, {claims.tally(counted)}."


def _run_titles(runs: dict[str, Results]) -> dict[str, str]:
    """Settings are named only where two runs would otherwise have one title."""
    titles = {name: f"{results.paper}: {origin(results)}" for name, results in runs.items()}
    uses = Counter(titles.values())
    for name, results in runs.items():
        if uses[titles[name]] > 1 and (differing := chief_differences(results)):
            titles[name] += f", {differing}"
    return titles


def _line(results: Results, claim: Claim) -> Line:
    status = claims.status(claim)
    return Line(
        id=claim.id,
        statement=claim.statement,
        verdict=claim.verdict,
        status=status,
        tag=claims.STATUSES[status].tag,
        verdict_text=claims.verdict(results, claim),
        measure=claims.measure(results, claim),
        ours=claims.effect(claim, claim.effect) + claims.interval(claim, label=""),
        published=claims.published_difference(claim),
        marks=marks(claim),
    )
