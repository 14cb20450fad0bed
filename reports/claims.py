"""A claim in words: its verdict, the numbers behind it and what it rests on."""

import math
from collections import Counter
from dataclasses import dataclass, replace

from reports import schema
from reports.measures import better, capitalised, find_measure, metric_name
from reports.schema import Claim, Results, Row
from reports.sheets import row_label
from reports.wording import has_paper, listed, number, paragraph, signed

_CHANCE = 0.05  # that a 95% interval misses the truth
_WEIGHED = ("holds", "contradicted", "within-noise", "seeds-disagree")  # the statuses that an interval gave
_SPREADS = {
    "same-models": "Both numbers come from the same weights, and the verdict is about those.",
    "given": "The verdict is about these very systems, and not about others trained in the same way.",
}
_WHOSE = {
    "lecture": "This claim is the lecture's.",
    "note": "This claim is from a reader's note.",
    "ours": "This claim is ours, and was not published.",
}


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
    "one-seed": Status(
        "one seed",
        "has too few seeds",
        "have too few seeds",
        "a side is one trained model or ensemble, and nothing shows how far another seed would move it",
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
    name = STATUSES[status(claim)].tag
    return f"{name}: {claim.remedy}" if claim.remedy and not needs(claim) else name


def status_counts(claims: list[Claim]) -> dict[str, int]:
    counts = Counter(status(claim) for claim in claims)
    return {name: counts[name] for name in STATUSES if counts[name]}


def tally(claims: list[Claim]) -> str:
    """Such as "2 hold and 1 was not run"."""
    return listed(
        [
            f"{count} {STATUSES[name].many if count > 1 else STATUSES[name].one}"
            for name, count in status_counts(claims).items()
        ]
    )


def source(results: Results, claim: Claim) -> str:
    """Whose claim it is: "paper", "lecture", "note" or "ours"."""
    if claim.ours:
        return "ours"
    return claim.source if has_paper(results) else "lecture"


def caveat(results: Results, claim: Claim) -> str:
    """What stands beside a verdict that another seed might change."""
    if claim.seeds != 1 or claim.effect is None or status(claim) in ("not-run", "not-testable"):
        return ""
    if claim.seed_spread not in (None, "same-models"):
        return ""
    ensemble = any((row.ensemble or 1) > 1 for row in _rows(results, claim))
    return f"one trained {'ensemble' if ensemble else 'model'}"


def verdict(results: Results, claim: Claim) -> str:
    rests_on = caveat(results, claim)
    return f"{tag(claim)} (rests on {rests_on})" if rests_on else tag(claim)


@dataclass(frozen=True)
class Side:
    """One of the two numbers that a claim compares, and the row that holds it, if one does."""

    value: str
    name: str
    row: Row | None = None
    key: str = ""  # of the score in that row

    def __str__(self) -> str:
        return f"{self.value} ({self.name})" if self.name else self.value


def sides(results: Results, claim: Claim) -> list[Side]:
    rows = _rows(results, claim)
    compared = claim.compared or _rows_compared(claim, rows)
    if compared is None:
        return []
    digits = {column.key: column.digits for table in results.tables for column in table.columns}

    def shown(value: float, key: str) -> str:
        if _is_percentage(results, claim):
            return f"{number(value, digits.get(key, 1))}%"
        return number(value, digits.get(key, 2))

    if claim.compared_names:
        named = zip(compared, claim.compared_names, strict=True)
        return [Side(shown(value, claim.metric), name) for value, name in named]
    found = []
    for value in compared:
        holders = [
            (row, key)
            for row in rows
            for key, score in (row.scores or {}).items()
            if _same(score, value) and (key == claim.metric or claim.metric not in (row.scores or {}))
        ]
        row, key = holders[0] if holders else (None, claim.metric)
        found.append(Side(shown(value, key), row_label(row) if row else "", row, key))
        rows = [other for other in rows if other is not row]
    return found


def noun(claim: Claim) -> str:
    """An effect is the first score less the second. Where lower is better, a "+" would read as a rise."""
    return "drop" if better(claim.metric) < 0 else "difference"


def amount(claim: Claim, value: float | None) -> str:
    return number(value) if noun(claim) == "drop" else signed(value)


def effect(claim: Claim, value: float | None) -> str:
    """An amount that can stand alone, as in a table's cell."""
    if value is not None and noun(claim) == "drop":
        return f"a drop of {amount(claim, value)}"
    return amount(claim, value)


def interval(claim: Claim, label: str = "95% interval ") -> str:
    if claim.interval is None:
        return ""
    low, high = claim.interval
    return f" ({label}{amount(claim, low)} to {amount(claim, high)})"


def difference(claim: Claim) -> str:
    return effect(claim, claim.effect) + interval(claim)


def measure(results: Results, claim: Claim) -> str:
    known = find_measure(claim.metric)
    name = metric_name(claim.metric, results)
    if claim.compared_names and known and known.family:
        name = known.family
    return f"{name}, where lower is better" if better(claim.metric) < 0 else name


def published_measure(claim: Claim) -> str:
    """Said only where it is not the claim's own."""
    return f" in {metric_name('bleu_tokenized')}" if claim.metric == "bleu" else ""


def published_difference(claim: Claim) -> str:
    if claim.published_effect is None:
        return ""
    return effect(claim, claim.published_effect) + published_measure(claim)


def measured(results: Results, claim: Claim) -> str:
    """Our numbers, as a sentence."""
    if claim.effect is None:
        return ""
    name, size, pair = measure(results, claim), amount(claim, claim.effect), sides(results, claim)
    if not pair:
        return f"In {name}, our {noun(claim)} is {size}{interval(claim)}."
    first, second = pair
    if _is_percentage(results, claim):
        first = replace(first, value=first.value + name.removeprefix("%"))
        return f"We measure {first} against {second}, a {noun(claim)} of {size} points{interval(claim)}."
    return f"In {name}, we measure {first} against {second}, a {noun(claim)} of {size}{interval(claim)}."


def remarks(results: Results, claim: Claim) -> str:
    """What a reader needs in order to weigh the numbers."""
    parts = [_WHOSE.get(source(results, claim), "")]
    if claim.either_way:
        parts.append(f"It holds if the {noun(claim)} lies within ±{number(claim.margin)}.")
    elif claim.margin:
        parts.append(f"It holds if the {noun(claim)} lies above {signed(-claim.margin)}.")
    if claim.effect is not None:
        parts.append(_seeds(claim))
        if len(claim.seed_effects) > 1 and not sides(results, claim):
            parts.append("The difference is their mean, so it need not match two rows of a table.")
    return paragraph(*parts, claim.note, needs(claim))


def needs(claim: Claim) -> str:
    """What would settle a claim that was measured. Such a remedy is too long for the claim's tag."""
    if claim.needs is None or not claim.remedy or status(claim) not in (*_WEIGHED, "one-seed"):
        return ""
    return f"To settle it, {claim.remedy}." if claim.needs.seeds else f"{capitalised(claim.remedy)}."


def settling_command(claim: Claim) -> str:
    return (claim.needs.command or "") if claim.needs else ""


def evidence(results: Results, claim: Claim) -> str:
    published = published_difference(claim)
    return paragraph(
        measured(results, claim), f"Published: {published}." if published else "", remarks(results, claim)
    )


def explained(results: Results) -> list[str]:
    """What the verdicts of these results mean."""
    with_seeds = results.recipe or any(claim.seed_spread == "measured" for claim in results.claims)
    over = "seeds and test items" if with_seeds else "test items only, and not over seeds"
    method = [
        f"Each claim is judged by a difference between scores, with a 95% bootstrap interval over {over}."
    ]
    if any(caveat(results, claim) for claim in results.claims):
        method.append("Where a verdict rests on one trained model, another seed might change it.")
    if any(needs(claim) for claim in results.claims):
        method.append(
            "What would settle a claim is a forecast, which supposes that its measured effect is true."
        )
    scope = "A verdict is about our data and scale only, and a published difference about its source's."
    return [meanings(results.claims), paragraph(*method, chance(results.claims), scope)]


def meanings(claims: list[Claim]) -> str:
    used = [STATUSES[name] for name in status_counts(claims)]
    return " ".join(f"{status.tag.capitalize()}: {status.meaning}." for status in used)


def chance(claims: list[Claim]) -> str:
    """A verdict is wrong only if its interval misses the truth, so this is a bound on the expected count."""
    count = sum(status(claim) in _WEIGHED for claim in claims)
    if count < 2:
        return ""
    return (
        f"One interval in 20 misses the truth, so of the {count} claims that were weighed, chance alone "
        f"would on average give up to {_CHANCE * count:.2g} a wrong verdict."
    )


def seed_count(claim: Claim) -> str:
    """For a claim whose trained sides all have several seeds."""
    most = max([len(claim.seed_effects), *(side.seeds for side in claim.sides)])
    if most > claim.seeds:
        return f"{claim.seeds} seeds on one side and {most} on the other"
    return f"{claim.seeds} seeds"


def _is_percentage(results: Results, claim: Claim) -> bool:
    return metric_name(claim.metric, results).startswith("% ")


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
    if claim.seeds == 0:
        return "No trained model is involved."
    if claim.seed_spread in _SPREADS:
        return _SPREADS[claim.seed_spread]
    effects, spread = claim.seed_effects, ""
    if len(effects) > 1:
        spread = f"{noun(claim)}s run from {amount(claim, min(effects))} to {amount(claim, max(effects))}"
    if claim.sides:
        sentences = [f"It sets {' against '.join(_models(side) for side in claim.sides)}."]
        if spread:
            sentences.append(f"Seed by seed, the {spread}.")
        if claim.seed_spread == "borrowed":
            sentences.append(
                "The interval supposes that the single side would vary as much as similar models do."
            )
        return " ".join(sentences)
    if not spread:
        return f"It rests on {claim.seeds} seeds." if claim.seeds > 1 else ""
    if claim.seeds == 1:
        return f"One side has one seed. Over the other's {len(effects)}, {spread}."
    if len(effects) > claim.seeds:  # results without `sides` paired some seeds twice, so no range is given
        return f"It rests on {seed_count(claim)}."
    return f"It rests on {claim.seeds} seeds, whose {spread}."


def _models(side: schema.Side) -> str:
    if side.seeds == 0:
        return "a system without seeds"
    if side.seeds == 1:
        return f"one ensemble of {side.ensemble}" if side.ensemble > 1 else "one trained model"
    count = f"{side.seeds} ensembles" if side.ensemble > 1 else f"{side.seeds} seeds"
    return f"{count} ({number(side.range[0])} to {number(side.range[1])})" if side.range else count
