"""From a claim to a verdict, by a paired bootstrap over test items and the spread over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reports import schema
from reproductions.design.design import PUBLISHED_METRIC, Claim
from reproductions.scoring.evidence import KEPT, ClaimBasis, Evidence, Measure, score_of
from reproductions.scoring.significance import MISS_RATE, Estimate, Verdict, estimate_from, resampled_sums
from reproductions.verdicts.outcome import Outcome

FEWEST_ITEMS, FEWEST_PAIRS = 30, 500
# Every claim of ours that two quantities are the same allows this share of the one that it starts from.
TENTH = 0.1
# Greedy BLEU on the validation set, which models that ignore their source stay under.
LEARNT_BLEU = {"translation": 5, "captioning": 10, "reverse-copy": 10}
_RANGES = {
    "cider": (0, 1000),
    "perplexity": (1, np.inf),
    "log_prob": (-np.inf, 0),
    "attention_peak": (0, 1),
    "attention_offset": (-np.inf, np.inf),
}
_REMEDIES = {
    "too-little-data": f"use at least {FEWEST_PAIRS} training pairs and {FEWEST_ITEMS} test items a side",
    "not-learnt": "train for longer",
    "one-seed": "train three models or ensembles a side, with --set experiment.seeds=N",
}


def judge(claim: Claim, outcome: Outcome) -> schema.Claim:
    """Enters the claim's terms into the evidence, and weighs them."""
    metric = claim.metric or PUBLISHED_METRIC[outcome.task]
    words: dict[str, Any] = {
        "id": claim.id,
        "statement": claim.statement,
        "ours": claim.ours,
        "source": claim.source,
        "published_effect": claim.published,
        "note": outcome.text(claim.note),
    }

    def unweighed(reason: schema.Reason, remedy: str) -> schema.Claim:
        return schema.Claim(**words, metric=metric, verdict="unresolved", reason=reason, remedy=remedy)

    if any(term.subset and not term.subset(outcome).any() for term in claim.terms):
        return unweighed("not-testable", claim.tested_by)
    if not claim.jobs():
        return unweighed("not-run", claim.remedy)
    if len({outcome.test_size(term.jobs, term.metric or metric) for term in claim.terms}) > 1:
        return unweighed("not-testable", "give both sides the same test set")
    basis = outcome.evidence.claims[claim.id] = _basis(claim, outcome)
    judged = weigh(basis, outcome.evidence)
    return judged.model_copy(update=words | {"remedy": _REMEDIES.get(judged.reason or "", "")})


def _basis(claim: Claim, outcome: Outcome) -> ClaimBasis:
    metric = claim.metric or PUBLISHED_METRIC[outcome.task]
    return ClaimBasis(
        terms=[
            outcome.measure(term.jobs, term.metric or metric, term.subset, weight=term.weight)
            for term in claim.terms
        ],
        metric=metric,
        margin=claim.margin,
        either_way=claim.either_way,
        relative=claim.relative,
        bounds=claim.bounds,
        premise=_basis(claim.premise, outcome) if claim.premise else None,
        all_must_learn=claim.all_must_learn,
    )


def weigh(basis: ClaimBasis, evidence: Evidence) -> schema.Claim:
    """A claim's numbers and its verdict, without its words."""
    terms = [term for term in basis.terms if term.weight]
    scores = _resampled_scores(terms, evidence)
    arms = _arms(terms, scores, evidence)
    effects, trained = _effects(arms), [arm for arm in arms if arm.trained]
    spread, lent = _seed_spread(arms), []
    # A term of weight 0 is no part of the effect. It lends its spread to a claim that has none.
    lending = [term for term in basis.terms if not term.weight and len(term.outputs) > 1]
    if spread == "unknown" and lending:
        (lender,) = _resampled_scores([lending[0].model_copy(update={"weight": 1})], evidence)
        spread, lent = "borrowed", lender[0].tolist()
    found = estimate_from(effects, [arm.by_seed for arm in trained], lent)

    judged = schema.Claim(
        id="", statement="", verdict="unresolved", metric=basis.metric, level=len(terms) == 1
    )
    judged.effect, judged.interval = found.effect, (found.low, found.high)
    judged.seeds = min((arm.seeds for arm in arms if arm.members), default=0)
    judged.seed_spread, judged.seed_effects = spread, _seed_effects(arms)
    if half := len(terms) // 2:
        first = _arms(terms[:half], scores[:half], evidence)
        second = _arms(terms[half:], [-score for score in scores[half:]], evidence)
        judged.compared = float(_effects(first)[0]), float(_effects(second)[0])
        judged.sides = [_side(first), _side(second)]
    judged.margin, judged.either_way = basis.margin, basis.either_way
    if basis.relative and judged.compared:
        judged.margin *= abs(judged.compared[1])
    judged.bounds = basis.bounds or (0 - judged.margin, judged.margin if basis.either_way else None)

    verdict = _verdict(judged.bounds, found.low, found.high)
    if reason := _disqualified(basis, evidence):
        judged.reason = reason
    elif basis.premise and weigh(basis.premise, evidence).verdict != "holds":
        judged.reason = "premise-unmet"
    elif spread == "unknown":
        judged.reason = "one-seed"
    elif verdict == "unresolved":
        least, most = _range(arms)
        disagree = least < most and _verdict(judged.bounds, least, most) == "unresolved"
        judged.reason = "seeds-disagree" if disagree else "within-noise"
    else:
        judged.verdict = verdict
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


def _verdict(bounds: tuple[float | None, float | None], low: float, high: float) -> Verdict:
    least = -np.inf if bounds[0] is None else bounds[0]
    most = np.inf if bounds[1] is None else bounds[1]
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
