import numpy as np
import pytest

from reproductions.scoring.bleu import bleu_from_statistics, bleu_statistics
from reproductions.scoring.significance import Estimate, estimate_from, paired_bootstrap, resampled_sums


def bleu_gain(sums):
    return bleu_from_statistics(sums["new"]) - bleu_from_statistics(sums["old"])


def mean_gain(sums):
    return sums["new"][:, 0] / sums["new"][:, 1] - sums["old"][:, 0] / sums["old"][:, 1]


def counted(values):
    return np.column_stack([values, np.ones(len(values))])


@pytest.fixture(scope="module")
def good_and_bad():
    rng = np.random.default_rng(0)
    words = rng.integers(50, size=(200, 12))

    def text(error_rate):
        return [" ".join(f"w{w}" if rng.random() >= error_rate else "x" for w in row) for row in words]

    return [bleu_statistics(text(rate), [text(0)], "en") for rate in (0.1, 0.2)]


def test_identical_systems_are_unresolved(good_and_bad):
    estimate = paired_bootstrap({"new": good_and_bad[0], "old": good_and_bad[0].copy()}, bleu_gain)
    assert estimate == Estimate(0, 0, 0)
    assert estimate.verdict == "unresolved"


def test_swapping_the_systems_mirrors_the_estimate(good_and_bad):
    good, bad = good_and_bad
    gain = paired_bootstrap({"new": good, "old": bad}, bleu_gain)
    loss = paired_bootstrap({"new": bad, "old": good}, bleu_gain)
    assert (gain.verdict, loss.verdict) == ("holds", "contradicted")
    assert gain.effect == pytest.approx(bleu_from_statistics(good.sum(0)) - bleu_from_statistics(bad.sum(0)))
    assert (loss.low, loss.effect, loss.high) == pytest.approx((-gain.high, -gain.effect, -gain.low))


@pytest.mark.parametrize("items", [500, 6000])
def test_the_interval_is_that_of_the_paired_differences(items):
    rng = np.random.default_rng(1)
    difficulty, gains = rng.normal(0, 100, items), rng.normal(0.3, 1, items)
    statistics = {"new": counted(difficulty + gains), "old": counted(difficulty)}
    estimate = paired_bootstrap(statistics, mean_gain)
    assert estimate.high - estimate.low == pytest.approx(2 * 1.96 * gains.std() / items**0.5, rel=0.1)
    assert estimate == paired_bootstrap(statistics, mean_gain)
    assert estimate != paired_bootstrap(statistics, mean_gain, seed=2)


def test_resamples_that_miss_a_subset_are_left_out():
    subset = (np.arange(50) < 2)[:, None]
    statistics = {"new": counted(np.arange(50) + 1.0) * subset, "old": counted(np.zeros(50)) * subset}
    assert paired_bootstrap(statistics, mean_gain) == Estimate(1.5, 1.0, 2.0)


def test_unequal_items_and_undefined_effects_are_refused():
    with pytest.raises(ValueError, match="same items"):
        paired_bootstrap({"new": counted([1, 2]), "old": counted([1])}, mean_gain)
    with pytest.raises(ValueError, match="not finite"):
        paired_bootstrap({"new": np.zeros((3, 2)), "old": np.zeros((3, 2))}, mean_gain)


def test_a_lent_spread_covers_one_seed_against_a_system_without_seeds():
    rng, covered, trials = np.random.default_rng(0), 0, 400
    for _ in range(trials):
        effect = rng.normal(0, 0.5) + rng.normal(0, 1)  # the luck of the items, and of the seed
        effects = np.append(effect, rng.normal(effect, 0.5, 200))
        estimate = estimate_from(effects, [[effect]], lent_scores=rng.normal(0, 1, 5).tolist())
        covered += estimate.low < 0 < estimate.high
    assert 0.925 < covered / trials < 0.975


@pytest.mark.parametrize(
    ("seeds", "seed_noise"),
    [((3, 3), 1.0), ((5, 3), 0.3), ((3, 3), 0.1), ((3, 1), 1.0), ((1, 5), 0.5), ((2, 1), 1.0)],
)
def test_intervals_cover_a_known_truth_95_times_in_100_when_seeds_differ(seeds, seed_noise, record_property):
    """Items differ in difficulty and in their gain, models in their seed's luck, and each pair by chance."""
    rng, items, truth, trials = np.random.default_rng(0), 200, 1.0, 400
    covered = {"both": 0, "items alone": 0}
    for _ in range(trials):
        difficulty, gains = rng.normal(0, 10, items), rng.normal(truth, 3, items)
        new, old = (
            difficulty + shift + rng.normal(0, seed_noise, (count, 1)) + rng.normal(0, 1, (count, items))
            for count, shift in zip(seeds, (gains, 0), strict=True)
        )
        statistics = {"new": counted(new.mean(0)), "old": counted(old.mean(0))}
        effects = mean_gain(resampled_sums(statistics))
        for name, scores in (("both", [new.mean(1).tolist(), (-old.mean(1)).tolist()]), ("items alone", [])):
            estimate = estimate_from(effects, scores)
            covered[name] += (estimate.low < truth < estimate.high) / trials
    record_property("covered", covered)
    assert 0.925 < covered["both"] < (0.975 if sum(seeds) > 4 else 0.99)  # so few seeds err on the wide side
    assert seed_noise < 0.3 or covered["items alone"] < 0.9
