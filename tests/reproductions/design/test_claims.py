import numpy as np
import pytest

from reproductions.design.design import Claim, Term, better
from reproductions.jobs.job import Job
from reproductions.scoring.bleu import tokenized_bleu_statistics
from reproductions.verdicts.judge import judge, wrong_by_chance
from reproductions.verdicts.outcome import Outcome
from tests.support.scores import score_translations

REFERENCES = [
    " ".join(f"w{word}" for word in row) for row in np.random.default_rng(0).integers(0, 99, (80, 12))
]


def output(share, seed=0, model=None, pairs=29_000, valid_bleu=30, kind="train", members=1):
    """The references with this share of their words spoilt, as the output of `members` models."""
    random = np.random.default_rng(seed)
    text = [
        " ".join("x" if random.random() < share else word for word in line.split()) for line in REFERENCES
    ]
    facts = {"name": model or [share, seed], "pairs": pairs, "valid_bleu": valid_bleu}
    models = {f"model-{n}": Job(kind, "", "", facts | {"member": n}) for n in range(members)}
    scores = {"bleu": score_translations(text, [REFERENCES], "en").bleu} if kind == "copy" else {}
    return Job("decode", "", "", {"text": text, "scores": scores}, models)


def given(share, seed=0):
    """As under `evaluate`."""
    return output(share, seed, kind="copy")


def seeds(*shares, start=0, **options):
    return [output(share, seed, **options) for seed, share in enumerate(shares, start)]


class Outputs(Outcome):
    """Each job's settings are its result."""

    def __init__(self):
        super().__init__(None, "translation", None)

    def result(self, job):
        return job.settings

    def stored_counts(self, job, metric):
        return tokenized_bleu_statistics(job.settings["text"], [REFERENCES], "en")


def judged(terms, **options):
    return judge(Claim("id", "A statement.", terms, **options), Outputs())


def bleu(job, part=slice(None)):
    return score_translations(job.settings["text"][part], [REFERENCES[part]], "en").bleu_tokenized


def first(count):
    return lambda outcome: np.arange(80) < count


GOOD, BAD = given(0.1), given(0.3)
BASELINE = output(0.3, members=0)


def test_a_better_system_holds_a_swapped_one_is_contradicted_and_an_identical_one_unresolved():
    holds, swapped, same = (judged(better(a, b)) for a, b in ((GOOD, BAD), (BAD, GOOD), (GOOD, GOOD)))
    assert [claim.verdict for claim in (holds, swapped, same)] == ["holds", "contradicted", "unresolved"]
    assert [claim.reason for claim in (holds, swapped, same)] == [None, None, "within-noise"]
    assert holds.effect == pytest.approx(bleu(GOOD) - bleu(BAD)) == -swapped.effect
    assert holds.compared == pytest.approx((bleu(GOOD), bleu(BAD)))
    assert holds.interval[0] < holds.effect < holds.interval[1] and holds.seeds == 1


def test_systems_that_differ_by_chance_are_unresolved():
    assert judged(better(given(0.2, 1), given(0.2, 2))).reason == "within-noise"


def test_terms_that_cancel_are_unresolved():
    assert judged(better([GOOD] * 3, GOOD)).verdict == "unresolved"


def test_seeds_are_averaged_and_their_spread_is_kept():
    good = seeds(0.1, 0.15)
    claim = judged(better(good, BAD))
    assert claim.seed_effects == pytest.approx([bleu(job) - bleu(BAD) for job in good])
    assert (claim.effect, claim.seeds) == (pytest.approx(np.mean(claim.seed_effects)), 1)


def test_seeds_that_disagree_leave_it_unresolved():
    claim = judged(better([output(0), output(0.35)], BASELINE))
    assert claim.effect > 10 and claim.interval[0] < 0
    assert (claim.verdict, claim.reason) == ("unresolved", "seeds-disagree")


def test_two_searches_of_the_same_models_are_paired_by_seed():
    def searches(shift, name):
        return [output(share + shift, model=f"{name} {share}") for share in (0.05, 0.15, 0.3)]

    assert judged(better(searches(0, "a"), searches(0.1, "a"))).verdict == "holds"
    assert judged(better(searches(0, "a"), searches(0.1, "b"))).verdict == "unresolved"


@pytest.mark.parametrize(
    ("pair", "options", "verdict"),
    [
        ((GOOD, GOOD), {"margin": 1}, "holds"),
        ((BAD, GOOD), {"margin": 1}, "contradicted"),
        ((BAD, GOOD), {"margin": 60}, "holds"),
        ((GOOD, BAD), {"margin": 1}, "holds"),
        ((GOOD, BAD), {"margin": 1, "either_way": True}, "contradicted"),
        ((GOOD, GOOD), {"margin": 1, "either_way": True}, "holds"),
        ((given(0.2, 1), given(0.2, 2)), {"margin": 1, "either_way": True}, "unresolved"),
    ],
)
def test_no_worse_and_unchanged_are_judged_against_their_margin(pair, options, verdict):
    assert judged(better(*pair), **options).verdict == verdict


def test_a_subset_is_scored_alone():
    claim = judged([Term(1, GOOD, first(40)), Term(-1, BAD)])
    assert claim.effect == pytest.approx(bleu(GOOD, slice(40)) - bleu(BAD))


@pytest.mark.parametrize(
    ("terms", "reason", "measured"),
    [
        (better(GOOD, None), "not-run", False),
        ([Term(1, GOOD, first(0)), Term(-1, None)], "not-testable", False),
        ([Term(1, GOOD, first(20)), Term(-1, BAD)], "too-little-data", True),
        (better(output(0.1, pairs=20), output(0.3, pairs=20)), "too-little-data", True),
        (better(output(0.1, valid_bleu=2), output(0.3, valid_bleu=1)), "not-learnt", True),
        (better(given(0.8), given(1)), "not-learnt", True),
        (better(output(0.1), output(0.3)), "one-seed", True),
        (better(output(0.1, members=5), BASELINE), "one-seed", True),
    ],
)
def test_what_cannot_be_decided_says_why(terms, reason, measured):
    claim = judged(terms)
    assert (claim.verdict, claim.reason, claim.effect is not None) == ("unresolved", reason, measured)
    assert claim.remedy


def test_that_one_side_has_not_learnt_is_a_finding_unless_that_side_is_a_control():
    learnt, failed = seeds(0.1, 0.1, 0.1), seeds(0.9, 0.9, 0.9, valid_bleu=1)
    assert judged(better(learnt, failed)).verdict == "holds"
    assert judged(better(learnt, failed), all_must_learn=True).reason == "not-learnt"
    assert judged(better(learnt, seeds(0.3, 0.3, 0.3)), all_must_learn=True).verdict == "holds"


def test_five_seeds_against_three_keep_each_sides_range_and_no_differences():
    five, three = seeds(0.1, 0.11, 0.12, 0.13, 0.14), seeds(0.3, 0.32, 0.34)
    claim = judged(better(five, three))
    assert (claim.verdict, claim.seed_spread, claim.seed_effects) == ("holds", "measured", [])
    for side, jobs in zip(claim.sides, (five, three), strict=True):
        scores = [bleu(job) for job in jobs]
        assert (side.seeds, side.range) == (len(jobs), pytest.approx((min(scores), max(scores))))


def test_one_seed_borrows_the_other_sides_spread():
    varied, single = seeds(0.2, 0.25, 0.3, 0.35, 0.4), output(0.15, members=5)
    borrowing, seedless = (judged(better(side, varied)) for side in (single, output(0.15, members=0)))
    assert borrowing.effect == seedless.effect
    assert (borrowing.seed_spread, borrowing.verdict) == ("borrowed", "unresolved")
    assert (seedless.seed_spread, seedless.verdict) == ("measured", "holds")
    assert [(side.seeds, side.ensemble) for side in borrowing.sides] == [(1, 5), (5, 1)]


def test_an_ensemble_against_a_system_without_seeds_borrows_from_a_term_of_weight_0():
    terms = better(output(0.15, members=5), BASELINE)
    steady, varied = (
        judged([*terms, Term(0, seeds(*shares))]) for shares in ([0.2] * 5, [0.1, 0.15, 0.2, 0.25, 0.3])
    )
    assert (steady.verdict, steady.seed_spread, varied.verdict) == ("holds", "borrowed", "unresolved")
    assert steady.compared == varied.compared == judged(terms).compared
    assert judged([*terms, Term(0, GOOD)]).reason == "one-seed"


def test_two_searches_of_one_model_or_two_given_models_get_a_verdict_about_those_models():
    searches = judged(better(output(0.1, model="a", members=5), output(0.3, model="a", members=5)))
    assert (searches.verdict, searches.seed_spread) == ("holds", "same-models")
    assert judged(better(GOOD, BAD)).seed_spread == "given"


def test_a_relative_margin_is_a_share_of_the_second_side():
    pair = better(given(0.2, 1), given(0.3, 2))
    assert judged(pair, margin=40, either_way=True).verdict == "holds"
    claim = judged(pair, margin=0.1, either_way=True, relative=True)
    assert claim.bounds == pytest.approx((-claim.compared[1] / 10, claim.compared[1] / 10))
    assert claim.verdict == "contradicted"


@pytest.mark.parametrize(
    ("bounds", "verdict"), [((50, None), "holds"), ((95, None), "contradicted"), ((None, 95), "holds")]
)
def test_a_claim_about_a_level_reports_that_level(bounds, verdict):
    claim = judged([Term(1, GOOD)], bounds=bounds)
    assert (claim.verdict, claim.level, claim.effect) == (verdict, True, pytest.approx(bleu(GOOD)))


def test_a_claim_whose_premise_does_not_hold_is_measured_and_gets_no_verdict():
    met, unmet, absent = (
        judged(better(GOOD, BAD), premise=Claim("", "", better(*pair)))
        for pair in ((GOOD, BAD), (GOOD, GOOD), (GOOD, None))
    )
    assert (met.verdict, unmet.reason, absent.reason) == ("holds", "premise-unmet", "not-run")
    assert unmet.effect == met.effect and wrong_by_chance([unmet]) == 0


def test_chance_can_only_mislead_the_claims_that_were_weighed():
    pairs = [(GOOD, BAD), (BAD, GOOD), (GOOD, GOOD), (GOOD, None), (output(0.1), output(0.3))]
    assert wrong_by_chance([judged(better(*pair)) for pair in pairs]) == 0.15
