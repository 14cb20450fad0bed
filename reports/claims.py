"""Claims as lines of text and numbers: those of one run, and each distinct claim of many runs once."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import groupby

from reports import words
from reports.schema import Claim, Results, Side
from reports.words import asked, joined, number, span

INTERVALS = "Brackets hold 95% intervals. Our effects are on our data, and the published ones on the papers'."
BARS = (
    "A bar is our 95% interval, and ◇ the published effect. A claim holds when its whole bar lies in the "
    "green. Each line has a scale of its own."
)
_WEIGHED = ("holds", "contradicted", "within-noise", "seeds-disagree")  # what an interval can say
_TAGS = {"within-noise": "within the noise"}
_WHOSE = {"lecture": "the lecture's claim", "note": "a reader's claim", "ours": "our own claim"}
# A claim may set one of these measures against its sibling, so it names what they share.
_FAMILIES = {"whole": "% of sequences right", "gradient": "% of the gradient"}
_PAPERS = ["sutskever2014", "cho2014", "bahdanau2015", "vinyals2015"]
_SCALES = ["paper", "workstation", "laptop", "demo"]
_ANCHOR, _EDGE = 30, 5  # in per cent of a bar. Zero lies left of the middle, since most effects are positive.


@dataclass
class Line:
    """One claim as one run judged it. Our numbers are empty where it was not measured."""

    results: Results
    claim: Claim
    tag: str  # the verdict or, for an unresolved claim, the reason
    caveats: str
    ours: str = ""  # such as "+4.3 BLEU", "a drop of 0.8 perplexity" or "90.5% kept"
    interval: str = ""
    published: str = ""
    scores: str = ""  # the two numbers compared, and what the claim allows
    named_scores: str = ""  # the same, with each side's name and seeds
    marks: dict[str, float] = field(default_factory=dict)  # places along a bar, in per cent
    others: list["Line"] = field(default_factory=list)  # the same claim in other runs

    @property
    def measured(self) -> str:
        return f"{self.ours} ({self.interval})" if self.interval else self.ours

    @property
    def summary(self) -> str:
        return joined("; ", self.measured, self.published and f"published {self.published}", self.caveats)

    @property
    def remedy(self) -> str:
        return self.claim.remedy and f"To settle it, {self.claim.remedy}."

    @property
    def remarks(self) -> str:
        return joined(" ", self.named_scores and f"{self.named_scores}.", self.claim.note, self.remedy)


def status(claim: Claim) -> str:
    return claim.reason or claim.verdict


def lines(results: Results) -> list[Line]:
    """Under --claim, only those that were asked for."""
    wanted = asked(results, "claims")
    return [_line(results, claim) for claim in results.claims if not wanted or claim.id in wanted]


def _line(results: Results, claim: Claim) -> Line:
    tag = _TAGS.get(status(claim), status(claim).replace("-", " "))
    whose = _WHOSE.get("ours" if claim.ours else claim.source)
    line = Line(results, claim, tag, joined("; ", whose, _single_model(claim)))
    (measure, unit), digits = _measure(results, claim), _digits(claim)

    def effect(value: float, ends: tuple[float, float] | None = None, unit: str = "") -> tuple[str, str]:
        if claim.level:
            size = number(value, digits) + "%" * measure.startswith("% ")
            return joined(" ", size, unit), span(ends, digits)
        if not words.direction(claim.metric):
            return joined(" ", number(value, digits, "+"), unit), span(ends, digits, "+")
        if value < 0:  # here an effect is a drop, and a sign would be misread
            return f"a rise of {number(-value, digits)}", span(ends and (-ends[1], -ends[0]), digits)
        return f"a drop of {number(value, digits)}", span(ends, digits)

    if claim.published_effect is not None:
        theirs = "in tokenised BLEU" if claim.metric == "bleu" else ""
        line.published, _ = effect(claim.published_effect, None, theirs)
    if claim.effect is None or not math.isfinite(claim.effect):
        return line
    line.ours, line.interval = effect(claim.effect, claim.interval, unit)
    line.marks = _marks(claim, claim.effect)
    scores = [number(value, digits) for value in claim.compared or ()]
    sides = [_seeds(side, digits) for side in claim.sides] or ["", ""]
    abouts = [joined("; ", *pair) for pair in zip(claim.compared_names or ("", ""), sides, strict=True)]
    named = [f"{score} ({about})" if about else score for score, about in zip(scores, abouts, strict=False)]
    line.scores, line.named_scores = (
        joined("; ", joined(": ", words.capitalised(measure), " against ".join(pair)), _allowed(claim))
        for pair in (scores, named)
    )
    return line


def _measure(results: Results, claim: Claim) -> tuple[str, str]:
    """Its name, and a word that can follow an effect."""
    labels = {column.key: column.label for table in results.tables for column in table.columns}
    name = words.metric_name(claim.metric, labels.get(claim.metric, ""))
    name = _FAMILIES.get(claim.metric.partition("_")[0], name)
    if name.startswith("% "):
        return name, "points" if not claim.level else "kept" if "kept" in claim.metric else ""
    return name, "BLEU" if claim.metric.startswith("bleu_") else name


def _digits(claim: Claim) -> int:
    """One decimal, unless that would hide the whole effect, or on which side of a bound an end lies."""
    ends, bounds = claim.interval or (), [bound for bound in claim.bounds if bound is not None]
    is_close = any(abs(end - bound) < 0.05 for end in ends for bound in bounds)
    return 2 if is_close or max(map(abs, ends), default=1) < 0.5 else 1


def _allowed(claim: Claim) -> str:
    match claim.bounds:
        case (0 | None, None):
            return ""
        case (least, None):
            return f"the claim needs at least {least:.3g}"
        case (None, most):
            return f"the claim allows at most {most:.3g}"
    return "the claim allows {:.3g} to {:.3g}".format(*claim.bounds)


def _single_model(claim: Claim) -> str:
    """What stands beside a verdict that another seed might change."""
    if claim.seeds != 1 or claim.effect is None or claim.seed_spread in ("given", "unknown"):
        return ""
    kind = "ensemble" if any(side.ensemble > 1 for side in claim.sides) else "model"
    return f"one side is a single {kind}" if claim.seed_spread == "borrowed" else f"rests on one {kind}"


def _seeds(side: Side, digits: int) -> str:
    return joined(", ", f"{side.seeds} seeds", span(side.range, digits)) if side.seeds > 1 else ""


def _marks(claim: Claim, effect: float) -> dict[str, float]:
    """The claim holds between `from` and `to`. A level is drawn about its bound, and any other about zero."""
    (low, high), (least, most) = claim.interval or (effect, effect), claim.bounds
    anchor = (least or most or 0) if claim.level else 0
    named = {"from": least, "to": most, "low": low, "high": high, "published": claim.published_effect}
    offsets = {"ours": effect - anchor} | {
        name: value - anchor for name, value in named.items() if value is not None and math.isfinite(value)
    }
    right, left = max(offsets.values()) / (100 - _EDGE - _ANCHOR), -min(offsets.values()) / (_ANCHOR - _EDGE)
    places = {name: round(_ANCHOR + offset / (max(right, left) or 1), 1) for name, offset in offsets.items()}
    return {"from": 0, "to": 100, "low": 0, "high": 100} | places


def scoreboard(runs: list[Results]) -> list[list[Line]]:
    """For each paper a line for each claim, from the foremost run that measured it. Measured ones lead."""
    papers = []
    for _, of_paper in groupby(in_order(runs), lambda results: results.paper):
        by_id: dict[str, list[Line]] = {}
        for line in (line for results in of_paper for line in lines(results)):
            by_id.setdefault(line.claim.id, []).append(line)
        distinct = []
        for judged in by_id.values():
            first, *others = [line for line in judged if line.ours] or judged[:1]
            distinct.append(replace(first, others=others))
        if distinct:
            papers.append(sorted(distinct, key=lambda line: not line.ours))
    return papers


def in_order(runs: list[Results]) -> list[Results]:
    """By paper: its main run, the others on the same data, and the rest. No verdict has a say in it."""

    def precedence(results: Results) -> tuple[int, ...]:
        changes = [asked(results, option) for option in ("claims", "settings", "data", "recipe")]
        return (
            results.data.synthetic,
            *map(bool, [not results.claims, *changes, asked(results, "seed") not in (None, 1)]),
            [*_SCALES, results.scale].index(results.scale),
            bool(asked(results, "with_baseline") or asked(results, "add")),
        )

    runs = sorted(sorted(runs, key=lambda run: run.provenance.finished, reverse=True), key=precedence)
    main_data = {run.paper: run.data.name for run in reversed(runs)}
    order = [*_PAPERS, *sorted(main_data)]
    return sorted(runs, key=lambda run: (order.index(run.paper), run.data.name != main_data[run.paper]))


def leading(papers: list[list[Line]]) -> list[Line]:
    """Each paper's first line, which says so if another run's interval gave another answer."""
    found = []
    for line in (paper[0] for paper in papers if paper[0].ours):
        weighed = [other for other in line.others if status(other.claim) in _WEIGHED]
        differing = sorted({other.tag for other in weighed if other.claim.verdict != line.claim.verdict})
        elsewhere = f"in another run: {', '.join(differing)}" if differing else ""
        found.append(replace(line, caveats=joined("; ", line.caveats, elsewhere)))
    return found


def tally(papers: list[list[Line]], of: Line | None = None) -> str:
    """The verdicts of the measured claims, of all papers or of one line's."""
    chosen = [paper for paper in papers if of is None or paper[0].results.paper == of.results.paper]
    counts = Counter(line.claim.verdict for paper in chosen for line in paper if line.ours)
    against = counts["contradicted"] and f"{counts['contradicted']} contradicted"
    return joined(", ", f"{counts['holds']} of {counts.total()} hold", against or "")
