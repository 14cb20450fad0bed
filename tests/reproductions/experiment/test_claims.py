import numpy as np
import pytest

from reproductions.experiment.claims import judge
from reproductions.experiment.design import Finding, Term, better
from reproductions.experiment.outcome import Outcome
from reproductions.metrics.translation import bleu_statistics, score_translations

REFERENCES = [
    " ".join(f"w{word}" for word in row) for row in np.random.default_rng(0).integers(0, 99, (80, 12))
]


def damaged(share, seed=0):
    random = np.random.default_rng(seed)
    return [
        " ".join("x" if random.random() < share else word for word in line.split()) for line in REFERENCES
    ]


class Outputs(Outcome):
    """Its "jobs" are the hypotheses themselves."""

    def __init__(self):
        super().__init__(None, "translation", None)

    def statistics(self, job):
        return bleu_statistics(job, [REFERENCES], "en")


def judged(terms):
    return judge(Finding("id", "A statement.", terms), Outputs(), "bleu")


def bleu(hypotheses, part=slice(None)):
    return score_translations(hypotheses[part], [REFERENCES[part]], "en").bleu


GOOD, BAD = damaged(0.1), damaged(0.3)


def test_a_better_system_holds_a_swapped_one_is_contradicted_and_an_identical_one_unresolved():
    holds, swapped, same = (judged(better([a], [b])) for a, b in ((GOOD, BAD), (BAD, GOOD), (GOOD, GOOD)))
    assert [claim.verdict for claim in (holds, swapped, same)] == ["holds", "contradicted", "unresolved"]
    assert holds.effect == pytest.approx(bleu(GOOD) - bleu(BAD)) == -swapped.effect
    assert holds.interval[0] < holds.effect < holds.interval[1] and holds.seeds == 1


def test_systems_that_differ_by_chance_are_unresolved():
    assert judged(better([damaged(0.2, 1)], [damaged(0.2, 2)])).verdict == "unresolved"


def test_terms_that_cancel_are_unresolved():
    assert judged([Term(1, [GOOD] * 3), Term(-1, [GOOD])]).verdict == "unresolved"


def test_seeds_are_averaged_and_their_spread_is_kept():
    other = damaged(0.15, 3)
    claim = judged(better([GOOD, other], [BAD]))
    assert claim.seed_effects == pytest.approx([bleu(GOOD) - bleu(BAD), bleu(other) - bleu(BAD)])
    assert (claim.effect, claim.seeds) == (pytest.approx(np.mean(claim.seed_effects)), 1)


def test_seeds_that_disagree_leave_it_unresolved():
    claim = judged(better([REFERENCES, damaged(0.35)], [BAD, BAD]))
    assert claim.interval[0] > 0 and claim.verdict == "unresolved" and "disagree" in claim.note


def test_a_subset_is_scored_alone_and_an_empty_one_gives_no_effect():
    first = judged([Term(1, [GOOD], lambda outcome: np.arange(80) < 20), Term(-1, [BAD])])
    assert first.effect == pytest.approx(bleu(GOOD, slice(20)) - bleu(BAD))
    assert judged([Term(1, [GOOD], lambda outcome: np.arange(80) < 0)]).effect is None


def test_a_row_that_was_not_run_gives_no_effect():
    claim = judged(better([GOOD], [None]))
    assert (claim.verdict, claim.effect) == ("unresolved", None)
