"""From a paper's finding to a verdict, by a paired bootstrap over the test items."""

from collections.abc import Mapping

import numpy as np

from reports.schema import Claim
from reproductions.experiment.design import Finding
from reproductions.experiment.outcome import Outcome
from reproductions.metrics.significance import paired_bootstrap


def judge(finding: Finding, outcome: Outcome, metric: str) -> Claim:
    claim = Claim(
        id=finding.id,
        statement=finding.statement,
        verdict="unresolved",
        metric=finding.metric or metric,
        rows=list(finding.rows),
        published_effect=finding.published,
        note=finding.note,
    )
    statistics = {}
    for place, term in enumerate(finding.terms):
        for seed, job in enumerate(term.jobs):
            if job is None:
                return claim
            rows = outcome.statistics(job)
            statistics[f"{place} {seed}"] = rows * term.subset(outcome)[:, None] if term.subset else rows
    if not all(rows.any() for rows in statistics.values()):
        return claim.model_copy(update={"note": "The evaluation set has no items of the kind that it needs."})

    def term_scores(sums: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """For each term, [seeds, resamples]."""
        return [
            term.weight
            * np.stack([outcome.score_of(sums[f"{place} {s}"], term.column) for s in range(len(term.jobs))])
            for place, term in enumerate(finding.terms)
        ]

    def effect(sums: Mapping[str, np.ndarray]) -> np.ndarray:
        # Rounded, so that terms which cancel leave no sign.
        return np.sum([scores.mean(0) for scores in term_scores(sums)], axis=0).round(9)

    estimate = paired_bootstrap(statistics, effect)
    whole = term_scores({name: rows.sum(0, keepdims=True) for name, rows in statistics.items()})
    counts = [len(scores) for scores in whole]
    by_seed = [sum(float(own[seed % len(own), 0]) for own in whole) for seed in range(max(counts))]
    claim.effect, claim.interval = estimate.effect, (estimate.low, estimate.high)
    claim.verdict, claim.seeds = estimate.verdict, min(counts)
    claim.seed_effects = by_seed if len(by_seed) > 1 else []
    # The interval knows only the test items' variance. Seeds that disagree in sign overrule it.
    if claim.verdict != "unresolved" and min(by_seed) < 0 < max(by_seed):
        claim.verdict = "unresolved"
        claim.note = f"The seeds disagree in sign. {claim.note}".strip()
    return claim
