"""From a claim to a verdict, by a paired bootstrap over test items and seeds."""

from collections.abc import Mapping, Sequence

import numpy as np

from reports import schema
from reproductions.experiment.design import Claim, Term, each
from reproductions.experiment.outcome import KEPT, Outcome, models_of, score_of
from reproductions.job import Job
from reproductions.metrics.significance import Estimate, Verdict, paired_bootstrap

PUBLISHED_METRIC = {"translation": "bleu_tokenized", "captioning": "cider", "reverse-copy": "per_word"}
FEWEST_ITEMS, FEWEST_PAIRS = 30, 500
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
    "not-run": "raise experiment.seeds",
    "not-testable": "use a test set with such items",
    "too-little-data": f"use at least {FEWEST_PAIRS} training pairs and {FEWEST_ITEMS} test items a side",
    "not-learnt": "train for longer",
    "seeds-disagree": "train more seeds",
    "within-noise": "train more seeds, or use a larger test set",
}


def judge(claim: Claim, outcome: Outcome, rows: Sequence[str] = ()) -> schema.Claim:
    metric = claim.metric or PUBLISHED_METRIC[outcome.task]
    judged = schema.Claim(
        id=claim.id,
        statement=claim.statement,
        verdict="unresolved",
        ours=claim.ours,
        source=claim.source,
        margin=claim.margin,
        either_way=claim.either_way,
        metric=metric,
        compared_names=claim.compared_names,
        rows=list(rows),
        published_effect=claim.published,
        note=outcome.text(claim.note),
    )
    if any(term.subset and not term.subset(outcome).any() for term in claim.terms):
        judged.reason = "not-testable"
    elif not all(each(term.jobs) for term in claim.terms):
        judged.reason = "not-run"
    else:
        _weigh(judged, claim, outcome)
    if judged.reason:
        remedies = {"not-run": claim.remedy, "not-testable": claim.tested_by}
        judged.remedy = remedies.get(judged.reason) or _REMEDIES[judged.reason]
    return judged


def estimate(terms: Sequence[Term], outcome: Outcome, metric: str) -> Estimate:
    statistics = {
        f"{place} {seed}": outcome.statistics(job, term.metric or metric, term.subset)
        for place, term in enumerate(terms)
        for seed, job in enumerate(each(term.jobs))
    }

    def effect(sums: Mapping[str, np.ndarray]) -> np.ndarray:
        means = [
            term.weight
            * np.mean(
                [
                    score_of(sums[f"{place} {seed}"], term.metric or metric)
                    for seed in range(len(each(term.jobs)))
                ],
                0,
            )
            for place, term in enumerate(terms)
        ]
        return np.sum(means, axis=0).round(9)  # rounded, so that terms which cancel leave no sign

    by_models = _by_models(terms, outcome, metric)
    return paired_bootstrap(statistics, effect, seed_scores=[own.tolist() for own in by_models.values()])


def mean_of(jobs: Sequence[Job], outcome: Outcome, metric: str) -> Estimate:
    """With its interval cut to what the metric can be."""
    found = estimate([Term(1, jobs)], outcome, metric)
    least, most = (0, np.inf) if metric.startswith(KEPT) else _RANGES.get(metric, (0, 100))
    return Estimate(found.effect, max(found.low, least), min(found.high, most))


def _weigh(judged: schema.Claim, claim: Claim, outcome: Outcome) -> None:
    terms, metric = claim.terms, judged.metric
    found, groups = estimate(terms, outcome, metric), _by_models(terms, outcome, metric)
    judged.effect, judged.interval = found.effect, (found.low, found.high)
    if half := len(terms) // 2:
        first = float(sum(_by_seed(term, outcome, metric).mean() for term in terms[:half]))
        judged.compared = first, first - found.effect
    judged.seeds = min((len(models) for models in groups if any(models)), default=0)
    if (most := max(map(len, groups))) > 1:
        judged.seed_effects = [float(sum(own[s % len(own)] for own in groups.values())) for s in range(most)]
    judged.reason = _disqualified(terms, outcome, metric)
    if judged.reason is None:
        judged.verdict = _verdict(claim, found.low, found.high)
        if judged.verdict == "unresolved":
            alone = {_verdict(claim, effect, effect) for effect in judged.seed_effects}
            judged.reason = "seeds-disagree" if {"holds", "contradicted"} <= alone else "within-noise"


def _verdict(claim: Claim, low: float, high: float) -> Verdict:
    least, most = -claim.margin, claim.margin if claim.either_way else np.inf
    if least < low and high < most:
        return "holds"
    return "contradicted" if high < least or low > most else "unresolved"


def _disqualified(terms: Sequence[Term], outcome: Outcome, metric: str) -> schema.Reason | None:
    """One model that has learnt is enough: that the other has not may be the very finding."""
    outputs = [(term, job) for term in terms for job in each(term.jobs)]
    trained = [outcome.result(m) for _, job in outputs for m in models_of(job) if m.kind == "train"]
    items = min(
        int(term.subset(outcome).sum())
        if term.subset
        else len(outcome.statistics(job, term.metric or metric))
        for term, job in outputs
    )
    if items < FEWEST_ITEMS or (trained and max(one["pairs"] for one in trained) < FEWEST_PAIRS):
        return "too-little-data"
    if trained and max(one["valid_bleu"] for one in trained) < LEARNT_BLEU[outcome.task]:
        return "not-learnt"
    return None


def _by_seed(term: Term, outcome: Outcome, metric: str) -> np.ndarray:
    scores = (outcome.score(job, term.metric or metric, term.subset) for job in each(term.jobs))
    return term.weight * np.array([score or 0.0 for score in scores])


def _by_models(
    terms: Sequence[Term], outcome: Outcome, metric: str
) -> dict[tuple[frozenset[Job], ...], np.ndarray]:
    """Each seed's contribution. Terms over the same models are paired, as two beam widths must be."""
    groups: dict[tuple[frozenset[Job], ...], np.ndarray] = {}
    for term in terms:
        models = tuple(frozenset(models_of(job)) for job in each(term.jobs))
        groups[models] = groups.get(models, 0) + _by_seed(term, outcome, metric)
    return {models: scores.round(9) for models, scores in groups.items()}
