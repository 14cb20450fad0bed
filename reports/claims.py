"""A claim in words: its verdict, the numbers behind it and what it rests on."""

import math
from collections import Counter
from dataclasses import dataclass

from reports.measures import better, metric_name
from reports.schema import Claim, Results, Row
from reports.sheets import row_label
from reports.wording import number, signed


@dataclass(frozen=True)
class Status:
    """A verdict, or for an unresolved claim the reason."""

    tag: str
    one: str  # completes "1 claim ..."
    many: str
    meaning: str


STATUSES = {
    "holds": Status("holds", "holds", "hold", "the whole 95% interval agrees with the claim"),
    "contradicted": Status(
        "contradicted", "is contradicted", "are contradicted", "the whole 95% interval is against the claim"
    ),
    "within-noise": Status(
        "within the noise",
        "is within the noise",
        "are within the noise",
        "the interval allows either answer, which does not show that the claim is false",
    ),
    "seeds-disagree": Status(
        "seeds disagree",
        "has seeds that disagree",
        "have seeds that disagree",
        "some trained models agree with the claim and others do not",
    ),
    "too-little-data": Status(
        "too little data", "has too little data", "have too little data", "the data is too small to decide"
    ),
    "not-learnt": Status(
        "not learnt",
        "rests on models that have not learnt",
        "rest on models that have not learnt",
        "the models are too poor for their difference to decide anything",
    ),
    "not-testable": Status(
        "not testable",
        "cannot be tested on this data",
        "cannot be tested on this data",
        "this data has no items of the kind that the claim is about",
    ),
    "not-run": Status("not run", "was not run", "were not run", "a system that the claim needs was not run"),
}


def status(claim: Claim) -> str:
    """Results stored without reasons still show enough to tell which applied."""
    if claim.verdict != "unresolved":
        return claim.verdict
    if claim.reason:
        return claim.reason
    if claim.effect is None:
        return "not-testable" if claim.note.startswith("The evaluation set has no items") else "not-run"
    return "seeds-disagree" if claim.note.startswith("The seeds disagree") else "within-noise"


def tag(claim: Claim) -> str:
    return ": ".join(filter(None, [STATUSES[status(claim)].tag, claim.remedy]))


def status_counts(claims: list[Claim]) -> dict[str, int]:
    counts = Counter(map(status, claims))
    return {name: counts[name] for name in STATUSES if counts[name]}


def caveat(results: Results, claim: Claim) -> str:
    """What stands beside a verdict that another seed might change."""
    if claim.seeds != 1 or claim.effect is None or status(claim) in ("not-run", "not-testable"):
        return ""
    ensemble = any((row.ensemble or 1) > 1 for row in _rows(results, claim))
    return f"one trained {'ensemble' if ensemble else 'model'}"


def verdict(results: Results, claim: Claim) -> str:
    rests_on = caveat(results, claim)
    return tag(claim) + f" (rests on {rests_on})" * bool(rests_on)


@dataclass(frozen=True)
class Side:
    """One of the two numbers that a claim compares, and the row that holds it, if one does."""

    value: str
    name: str
    row: Row | None = None

    def __str__(self) -> str:
        return f"{self.value} ({self.name})" if self.name else self.value


def sides(results: Results, claim: Claim) -> list[Side]:
    rows = _rows(results, claim)
    compared = claim.compared or _rows_compared(claim, rows)
    digits = {column.key: column.digits for table in results.tables for column in table.columns}
    if compared and claim.compared_names:
        return [
            Side(number(value, digits.get(claim.metric, 2)), name)
            for value, name in zip(compared, claim.compared_names, strict=True)
        ]
    found = []
    for value in compared or ():
        holders = [
            (row, key)
            for row in rows
            for key, score in (row.scores or {}).items()
            if _same(score, value) and (key == claim.metric or claim.metric not in (row.scores or {}))
        ]
        row, key = holders[0] if holders else (None, claim.metric)
        found.append(Side(number(value, digits.get(key, 2)), row_label(row) if row else "", row))
        rows = [other for other in rows if other is not row]
    return found


def interval(claim: Claim) -> str:
    return f" (95% interval {' to '.join(map(signed, claim.interval))})" if claim.interval else ""


def difference(claim: Claim) -> str:
    return signed(claim.effect) + interval(claim)


def measure(results: Results, claim: Claim) -> str:
    return metric_name(claim.metric, results) + ", where lower is better" * (better(claim.metric) < 0)


def published_difference(claim: Claim) -> str:
    if claim.published_effect is None:
        return ""
    return signed(claim.published_effect) + f" in {metric_name('bleu_tokenized')}" * (claim.metric == "bleu")


def measured(results: Results, claim: Claim) -> str:
    """Our numbers, as a sentence."""
    if claim.effect is None:
        return ""
    pair = " against ".join(map(str, sides(results, claim)))
    opening = f"we measure {pair}, a difference of" if pair else "our difference is"
    return f"In {measure(results, claim)}, {opening} {difference(claim)}."


def remarks(results: Results, claim: Claim) -> str:
    """What a reader needs in order to weigh the numbers."""
    parts = ["This claim is ours, and was not published." * claim.ours]
    if claim.either_way:
        parts.append(f"It holds if the difference lies within ±{number(claim.margin)}.")
    elif claim.margin:
        parts.append(f"It holds if the difference lies above {signed(-claim.margin)}.")
    if claim.effect is not None:
        parts.append(_seeds(claim))
        if len(claim.seed_effects) > 1 and not sides(results, claim):
            parts.append("The difference is their mean, so it need not match two rows of a table.")
    return " ".join(filter(None, [*parts, claim.note]))


def evidence(results: Results, claim: Claim) -> str:
    published = published_difference(claim)
    parts = [measured(results, claim), published and f"Published: {published}.", remarks(results, claim)]
    return " ".join(filter(None, parts))


def explained(results: Results) -> list[str]:
    """What the verdicts of these results mean."""
    over = "seeds and test items" if results.recipe else "test items only, and not over seeds"
    alone = any(caveat(results, claim) for claim in results.claims)
    meanings = [
        f"{STATUSES[name].tag.capitalize()}: {STATUSES[name].meaning}."
        for name in status_counts(results.claims)
    ]
    return [
        " ".join(meanings),
        f"Each claim is judged by a difference between scores, with a 95% bootstrap interval over {over}. "
        + "Where a verdict rests on one trained model, another seed might change it. " * alone
        + "A verdict is about our data and scale only, and a published difference about the paper's.",
    ]


def _rows(results: Results, claim: Claim) -> list[Row]:
    by_id = {row.id: row for row in results.rows}
    return [by_id[name] for name in claim.rows if name in by_id]


def _rows_compared(claim: Claim, rows: list[Row]) -> tuple[float, float] | None:
    """For results stored without `compared`: the two rows' scores, if the effect is their difference."""
    scores = [row.scores[claim.metric] for row in rows if row.scores and claim.metric in row.scores]
    if claim.effect is not None and len(scores) == 2 and _same(scores[0] - scores[1], claim.effect):
        return scores[0], scores[1]
    return None


def _same(first: float, second: float) -> bool:
    return math.isclose(first, second, abs_tol=1e-4)


def _seeds(claim: Claim) -> str:
    effects = claim.seed_effects
    spread = f"{signed(min(effects))} to {signed(max(effects))}" if len(effects) > 1 else ""
    if claim.seeds == 0:
        return "No trained model is involved."
    if claim.seeds > 1:
        return (
            f"It rests on {claim.seeds} seeds" + f", whose differences run from {spread}" * bool(spread) + "."
        )
    return (
        spread and f"One side has one seed. Over the other's {len(effects)}, differences run from {spread}."
    )
