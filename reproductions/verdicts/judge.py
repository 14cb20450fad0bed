"""From a claim to a verdict, by a paired bootstrap over test items and the spread over seeds."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reports import schema
from reproductions.design.design import Claim, each
from reproductions.scoring.evidence import KEPT, ClaimBasis, Evidence, Measure, score_of
from reproductions.scoring.significance import (
    MISS_RATE,
    MOST_SEEDS,
    Estimate,
    Forecast,
    Verdict,
    estimate_from,
    resampled_sums,
)
from reproductions.verdicts.outcome import Outcome

PUBLISHED_METRIC = {"translation": "bleu_tokenized", "captioning": "cider", "reverse-copy": "per_word"}
FEWEST_ITEMS, FEWEST_PAIRS = 30, 500
# Greedy BLEU on the validation set, which models that ignore their source stay under.
LEARNT_BLEU = {"translation": 5, "captioning": 10, "reverse-copy": 10}
_SEEDS_FOR_A_SPREAD = 3
_SPREAD_IS_KNOWN = ("measured", "borrowed")
_SEED_SETTINGS = ("experiment.seeds", "experiment.headline_seeds")
_RANGES = {
    "cider": (0, 1000),
    "perplexity": (1, np.inf),
    "log_prob": (-np.inf, 0),
    "attention_peak": (0, 1),
    "attention_offset": (-np.inf, np.inf),
}
_REMEDIES = {
    "not-run": "train more seeds, with --set experiment.seeds=N",
    "not-testable": "use a test set with such items",
    "too-little-data": f"use at least {FEWEST_PAIRS} training pairs and {FEWEST_ITEMS} test items a side",
    "not-learnt": "train for longer",
}


def judge(
    claim: Claim, outcome: Outcome, rows: Sequence[str] = (), command: Sequence[str] = ()
) -> schema.Claim:
    """Enters the claim's terms into the evidence, and weighs them. `command` repeats the experiment."""
    metric = claim.metric or PUBLISHED_METRIC[outcome.task]
    basis = ClaimBasis(
        terms=[],
        metric=metric,
        margin=claim.margin,
        either_way=claim.either_way,
        all_must_learn=claim.all_must_learn,
    )
    if any(term.subset and not term.subset(outcome).any() for term in claim.terms):
        judged = _unresolved(basis, "not-testable")
        judged.remedy = claim.tested_by or _REMEDIES["not-testable"]
    elif not all(each(term.jobs) for term in claim.terms):
        judged = _unresolved(basis, "not-run")
        judged.remedy = claim.remedy or _REMEDIES["not-run"]
    elif len({outcome.test_size(term.jobs, term.metric or metric) for term in claim.terms}) > 1:
        judged = _unresolved(basis, "not-testable")
        judged.remedy = "give both sides the same test set"
    else:
        basis.terms = [
            outcome.measure(term.jobs, term.metric or metric, term.subset, weight=term.weight)
            for term in claim.terms
        ]
        outcome.evidence.claims[claim.id] = basis
        judged = weigh(basis, outcome.evidence)
        judged.remedy = _remedy(judged)
    if judged.needs and judged.needs.seeds and command:
        judged.needs.command = _settling_command(command, claim.id, judged.needs.seeds)
    words = {
        "id": claim.id,
        "statement": claim.statement,
        "ours": claim.ours,
        "source": claim.source,
        "compared_names": claim.compared_names,
        "rows": list(rows),
        "published_effect": claim.published,
        "note": outcome.text(claim.note),
    }
    return judged.model_copy(update=words)


def weigh(basis: ClaimBasis, evidence: Evidence) -> schema.Claim:
    """A claim's numbers and its verdict, without its words."""
    terms = [term for term in basis.terms if term.weight]
    scores = _resampled_scores(terms, evidence)
    arms = _arms(terms, scores, evidence)
    effects, trained = _effects(arms), [arm for arm in arms if arm.trained]
    spread, lender = _seed_spread(arms), np.empty((len(effects), 0))
    # A term of weight 0 is no part of the effect. It lends its spread to a claim that has none.
    lending = [term for term in basis.terms if not term.weight and len(term.outputs) > 1]
    if spread == "unknown" and lending:
        (lender,) = _resampled_scores([lending[0].model_copy(update={"weight": 1})], evidence)
        spread = "borrowed"
    found = estimate_from(effects, [arm.by_seed for arm in trained], lender[0].tolist())

    judged = _unresolved(basis, None)
    judged.effect, judged.interval = found.effect, (found.low, found.high)
    judged.seeds = min((arm.seeds for arm in arms if arm.members), default=0)
    judged.seed_spread, judged.seed_effects = spread, _seed_effects(arms)
    if half := len(terms) // 2:
        first = _arms(terms[:half], scores[:half], evidence)
        second = _arms(terms[half:], [-score for score in scores[half:]], evidence)
        judged.compared = float(_effects(first)[0]), float(_effects(second)[0])
        judged.sides = [_side(first), _side(second)]

    verdict = _verdict(basis, found.low, found.high)
    if reason := _disqualified(basis, evidence):
        judged.reason = reason
    elif spread == "unknown":
        judged.reason = "one-seed"
        judged.needs = schema.Needs(seeds=_SEEDS_FOR_A_SPREAD * max(arm.members for arm in trained))
    elif verdict == "unresolved":
        least, most = _range(arms)
        disagree = least < most and _verdict(basis, least, most) == "unresolved"
        judged.reason = "seeds-disagree" if disagree else "within-noise"
        items = max(evidence.outputs[name].items for term in basis.terms for name in term.outputs)
        gap = min(abs(found.effect - boundary) for boundary in _boundaries(basis))
        forecast = Forecast(effects, [arm.scores for arm in trained], lender, gap)
        judged.needs = _needs(forecast, spread, [arm.members for arm in trained], items)
    else:
        judged.verdict, judged.needs = verdict, None
    return judged


def wrong_by_chance(claims: Sequence[schema.Claim]) -> float:
    """A wrong verdict takes an interval that missed the truth, so on average there are at most this many."""
    weighed = [claim for claim in claims if claim.reason in (None, "within-noise", "seeds-disagree")]
    return round(MISS_RATE * len(weighed), 2)


def mean_over_seeds(measure: Measure, evidence: Evidence) -> Estimate:
    """With its interval cut to what the metric can be."""
    arms = _arms([measure], _resampled_scores([measure], evidence), evidence)
    found = estimate_from(_effects(arms), [arms[0].by_seed])
    least, most = (0, np.inf) if measure.metric.startswith(KEPT) else _RANGES.get(measure.metric, (0, 100))
    return Estimate(found.effect, max(found.low, least), min(found.high, most))


@dataclass
class _Arm:
    """The terms over one list of models. They are paired seed by seed, as two beam widths must be."""

    scores: np.ndarray  # [1 + R, seeds]: the terms' sum on the whole test set, then on each resample
    members: int  # the models behind one seed's output: several for an ensemble, none for a baseline
    trained: bool  # by this run, so that another seed would have given another model

    @property
    def seeds(self) -> int:
        return self.scores.shape[1]

    @property
    def by_seed(self) -> list[float]:
        return self.scores[0].round(9).tolist()


def _resampled_scores(terms: Sequence[Measure], evidence: Evidence) -> list[np.ndarray]:
    """Each term's weighted scores [1 + R, seeds]."""
    counts = {
        f"{place} {seed}": evidence.counts(term, seed)
        for place, term in enumerate(terms)
        for seed in range(len(term.outputs))
    }
    sums, scores = resampled_sums(counts), []
    for place, term in enumerate(terms):
        by_seed = np.stack([sums[f"{place} {seed}"] for seed in range(len(term.outputs))], 1)
        scores.append(term.weight * score_of(by_seed, term.metric))
    return scores


def _arms(terms: Sequence[Measure], scores: Sequence[np.ndarray], evidence: Evidence) -> list[_Arm]:
    arms: dict[tuple[frozenset[str], ...], _Arm] = {}
    for term, score in zip(terms, scores, strict=True):
        outputs = [evidence.outputs[name] for name in term.outputs]
        models = tuple(frozenset(output.models) for output in outputs)
        if models not in arms:
            arms[models] = _Arm(np.zeros_like(score), len(models[0]), outputs[0].origin == "trained")
        arms[models].scores += score
    return list(arms.values())


def _effects(arms: Sequence[_Arm]) -> np.ndarray:
    """[1 + R]. They are rounded, so that terms which cancel leave no sign."""
    return np.sum([arm.scores.mean(1) for arm in arms], axis=0).round(9)


def _range(arms: Sequence[_Arm]) -> tuple[float, float]:
    """The least and the most that one seed from each arm adds up to."""
    return sum(min(arm.by_seed) for arm in arms), sum(max(arm.by_seed) for arm in arms)


def _side(arms: Sequence[_Arm]) -> schema.Side:
    with_models = [arm for arm in arms if arm.members]
    if not with_models:
        return schema.Side(seeds=0)
    fewest = min(with_models, key=lambda arm: arm.seeds)
    several = any(arm.seeds > 1 for arm in arms)
    return schema.Side(seeds=fewest.seeds, ensemble=fewest.members, range=_range(arms) if several else None)


def _seed_effects(arms: Sequence[_Arm]) -> list[float]:
    """Empty for five seeds against three, since the differences would count some models twice."""
    if len({arm.seeds for arm in arms if arm.seeds > 1}) != 1:
        return []
    by_seed = np.broadcast_arrays(*(np.array(arm.by_seed) for arm in arms))
    return np.sum(by_seed, axis=0).tolist()


def _seed_spread(arms: Sequence[_Arm]) -> schema.SeedSpread:
    seeds = [arm.seeds for arm in arms if arm.trained]
    if not seeds:
        return "given"
    if min(seeds) > 1:
        return "measured"
    if max(seeds) > 1:
        return "borrowed"
    return "same-models" if len(arms) == 1 else "unknown"


def _unresolved(basis: ClaimBasis, reason: schema.Reason | None) -> schema.Claim:
    return schema.Claim(
        id="",
        statement="",
        verdict="unresolved",
        reason=reason,
        needs=schema.Needs(),
        metric=basis.metric,
        margin=basis.margin,
        either_way=basis.either_way,
    )


def _boundaries(basis: ClaimBasis) -> tuple[float, float]:
    """The claim says that the effect lies between these."""
    return -basis.margin, basis.margin if basis.either_way else np.inf


def _verdict(basis: ClaimBasis, low: float, high: float) -> Verdict:
    least, most = _boundaries(basis)
    if least < low and high < most:
        return "holds"
    return "contradicted" if high < least or low > most else "unresolved"


def _disqualified(basis: ClaimBasis, evidence: Evidence) -> schema.Reason | None:
    """As a rule one model that has learnt is enough: that the other has not may be the very finding."""
    outputs = [evidence.outputs[name] for term in basis.terms for name in term.outputs]
    trained = [output for output in outputs if output.origin == "trained"]
    items = min(
        evidence.arrays[term.subsets[0]].sum() if term.subsets else len(evidence.counts(term, 0))
        for term in basis.terms
    )
    if items < FEWEST_ITEMS or (trained and max(output.pairs for output in trained) < FEWEST_PAIRS):
        return "too-little-data"
    # A given model has no validation score here, so its score on the test set stands in.
    bleus = [output.valid_bleu for output in trained]
    bleus += [output.scores["bleu"] for output in outputs if output.origin == "given"]
    if bleus and (min(bleus) if basis.all_must_learn else max(bleus)) < LEARNT_BLEU[evidence.task]:
        return "not-learnt"
    return None


def _needs(forecast: Forecast, spread: schema.SeedSpread, members: list[int], items: int) -> schema.Needs:
    if spread in _SPREAD_IS_KNOWN:
        if seeds := forecast.seeds(members):
            return schema.Needs(seeds=seeds)
        if not forecast.items_stand_in_the_way():
            return schema.Needs()
    growth = forecast.growth()
    return schema.Needs(test_items=_round_up(growth * items) if growth else None)


def _round_up(count: float) -> int:
    """To two digits, which is all that a forecast is good for."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return math.ceil(count / unit) * unit


def _remedy(judged: schema.Claim) -> str:
    if judged.reason is None or judged.needs is None:
        return ""
    if judged.reason in _REMEDIES:
        return _REMEDIES[judged.reason]
    seeds, items = judged.needs.seeds, judged.needs.test_items
    has_spread = judged.seed_spread in _SPREAD_IS_KNOWN
    if seeds:
        return f"train {seeds} seeds, with {' '.join(_seed_options(seeds))}"
    if items and has_spread:
        return f"no number of seeds would do, so use at least {items:,} test items"
    if items:
        return f"use about {items:,} test items"
    if has_spread:
        return f"the difference is too slight for {MOST_SEEDS} seeds to settle"
    return "the difference lies on the claim's boundary, so use other test items"


def _seed_options(seeds: int) -> list[str]:
    return [word for name in _SEED_SETTINGS for word in ("--set", f"{name}={seeds}")]


def _settling_command(command: Sequence[str], claim: str, seeds: int) -> str:
    """The command for this claim alone, without the claims and the seeds that it asked for before."""
    options: list[list[str]] = [[]]  # the program, and then each option with its values
    for word in command:
        if word.startswith("--"):
            options.append([])
        options[-1].append(word)
    kept = [word for option in options if not _is_replaced(option) for word in option]
    return shlex.join([*kept, "--claim", claim, *_seed_options(seeds)])


def _is_replaced(option: list[str]) -> bool:
    text = "=".join(option)
    sets_seeds = text.startswith(tuple(f"--set={name}=" for name in _SEED_SETTINGS))
    return text.startswith("--claim=") or (sets_seeds and len(option) <= 2)
