import numpy as np
import pytest

from reproductions.experiment.claims import judge
from reproductions.experiment.design import Claim, Term, better
from reproductions.experiment.outcome import Outcome
from reproductions.job import Job
from reproductions.metrics.translation import score_translations, tokenized_bleu_statistics

REFERENCES = [
    " ".join(f"w{word}" for word in row) for row in np.random.default_rng(0).integers(0, 99, (80, 12))
]


def output(share, seed=0, model=None, pairs=29_000, valid_bleu=30):
    """The references with this share of their words spoilt, as a trained model's output."""
    random = np.random.default_rng(seed)
    text = [
        " ".join("x" if random.random() < share else word for word in line.split()) for line in REFERENCES
    ]
    trained = Job("train", "", "", {"name": model or [share, seed], "pairs": pairs, "valid_bleu": valid_bleu})
    return Job("decode", "", "", {"text": text}, {"model-0": trained})


class Outputs(Outcome):
    """Each job's settings are its result."""

    def __init__(self):
        super().__init__(None, "translation", None)

    def result(self, job):
        return job.settings

    def statistics(self, job, metric, subset=None):
        assert metric == "bleu_tokenized"
        rows = tokenized_bleu_statistics(job.settings["text"], [REFERENCES], "en")
        return rows * subset(self)[:, None] if subset else rows


def judged(terms, **options):
    return judge(Claim("id", "A statement.", terms, **options), Outputs())


def bleu(job, part=slice(None)):
    return score_translations(job.settings["text"][part], [REFERENCES[part]], "en").bleu_tokenized


def first(count):
    return lambda outcome: np.arange(80) < count


GOOD, BAD = output(0.1), output(0.3)


def test_a_better_system_holds_a_swapped_one_is_contradicted_and_an_identical_one_unresolved():
    holds, swapped, same = (judged(better(a, b)) for a, b in ((GOOD, BAD), (BAD, GOOD), (GOOD, GOOD)))
    assert [claim.verdict for claim in (holds, swapped, same)] == ["holds", "contradicted", "unresolved"]
    assert [claim.reason for claim in (holds, swapped, same)] == [None, None, "within-noise"]
    assert holds.effect == pytest.approx(bleu(GOOD) - bleu(BAD)) == -swapped.effect
    assert holds.compared == pytest.approx((bleu(GOOD), bleu(BAD)))
    assert holds.interval[0] < holds.effect < holds.interval[1] and holds.seeds == 1


def test_systems_that_differ_by_chance_are_unresolved():
    assert judged(better(output(0.2, 1), output(0.2, 2))).reason == "within-noise"


def test_terms_that_cancel_are_unresolved():
    assert judged(better([GOOD] * 3, GOOD)).verdict == "unresolved"


def test_seeds_are_averaged_and_their_spread_is_kept():
    other = output(0.15, 3)
    claim = judged(better([GOOD, other], BAD))
    assert claim.seed_effects == pytest.approx([bleu(GOOD) - bleu(BAD), bleu(other) - bleu(BAD)])
    assert (claim.effect, claim.seeds) == (pytest.approx(np.mean(claim.seed_effects)), 1)


def test_seeds_that_disagree_leave_it_unresolved():
    claim = judged(better([output(0), output(0.35)], [BAD, BAD]))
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
        ((output(0.2, 1), output(0.2, 2)), {"margin": 1, "either_way": True}, "unresolved"),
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
    ],
)
def test_what_cannot_be_decided_says_why(terms, reason, measured):
    claim = judged(terms)
    assert (claim.verdict, claim.reason, claim.effect is not None) == ("unresolved", reason, measured)
    assert claim.remedy


def test_that_one_side_has_not_learnt_is_a_finding():
    assert judged(better(GOOD, output(0.9, valid_bleu=1))).verdict == "holds"
