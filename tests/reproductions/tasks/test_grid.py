"""The grid's subsets, intervals and choice, on made-up counts."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reproductions.design.request import Grid
from reproductions.jobs.files import shares
from reproductions.scoring.evidence import Cell, Evidence
from reproductions.tasks.grid import complete_cells, paper_grid, subsets
from reproductions.verdicts.outcome import models_of
from tests.support.labs import lab_of

ITEMS = 400
DIFFICULTY = np.random.default_rng(0).normal(0, 0.3, ITEMS)  # which pairing must take out


def completed(cells):
    """`cells` maps (size, beam) to its validation score, and each subset's test score."""
    evidence, noise = Evidence(task="captioning"), np.random.default_rng(1)

    def counts(score):
        luck, name = noise.normal(0, 0.02, ITEMS), f"array{len(evidence.arrays)}"
        evidence.arrays[name] = shares(score / 100 + DIFFICULTY - DIFFICULTY.mean() + luck - luck.mean())
        return name

    for (size, beam), (validation, *tests) in cells.items():
        arrays = {"cider": [*map(counts, tests)]} | (
            {"validation": [counts(validation)]} if validation else {}
        )
        evidence.cells[f"{size}x{beam}"] = Cell(size=size, beam=beam, counts=arrays)
    numbers = {name: {"scores": {}} for name in evidence.cells}
    return complete_cells(numbers, evidence), numbers


def test_the_choice_is_the_cheapest_cell_that_validation_cannot_tell_from_the_best():
    cells = {(1, 1): (30, 50), (1, 2): (30.5, 9), (2, 1): (31.9, 8), (2, 12): (32, 7), (2, 2): (31.95, 6)}
    choice, numbers = completed(cells)
    assert (choice.row, choice.ties) == ("2x1", ["2x2", "2x12"])
    assert numbers["2x1"]["against_choice"] == (0, 0)
    low, high = numbers["1x2"]["against_choice"]
    assert 0.5 < low < 1 < high < 1.5  # paired, and so far narrower than a cell's own
    low, high = numbers["1x2"]["intervals"]["cider"]
    assert high - low == pytest.approx(2 * 1.96 * 30 / math.sqrt(ITEMS), rel=0.15)


def test_at_equal_cost_fewer_models_are_chosen():
    assert completed({(2, 1): (30.05, 1), (1, 2): (30, 1)})[0].row == "1x2"


def test_a_cell_is_the_mean_of_its_subsets_and_without_validation_nothing_is_chosen():
    choice, numbers = completed({(2, 12): (None, 70.3, 63.8, 64.3)})
    cell = numbers["2x12"]
    assert (choice, cell["against_choice"], cell["subsets"]) == (None, None, 3)
    assert cell["subset_range"] == pytest.approx((63.8, 70.3))
    assert np.mean(cell["intervals"]["cider"]) == pytest.approx(66.13, abs=0.3)


@given(st.integers(1, 100).flatmap(lambda members: st.tuples(st.just(members), st.integers(1, members))))
def test_subsets_are_distinct_repeatable_and_start_with_the_first_members(asked):
    members, size = asked
    drawn = subsets(members, size)
    assert len(set(drawn)) == len(drawn) == min(5, math.comb(members, size))
    assert drawn == subsets(members, size) and drawn[0] == tuple(range(size))
    assert all(len(set(subset)) == size for subset in drawn)


def test_five_pairs_use_each_of_five_members_twice():
    assert set(Counter(member for pair in subsets(5, 2) for member in pair).values()) == {2}


def test_compare_asks_for_the_jobs_of_the_papers_own_grid():
    lab = lab_of("sutskever2014", "demo", "experiment.seeds=5")
    whole, alone = lab.paper.design(lab), paper_grid(lab.paper, Grid(), lab)
    assert set(alone.jobs()) <= set(whole.jobs())
    pairs = next(row for row in whole.rows if row.id == "ensemble2-beam12")
    assert [len(models_of(job)) for job in pairs.jobs] == [2] * 5 and pairs.published


def test_a_greedy_cell_is_decoded_once_and_its_errors_are_judged_under_each_alpha():
    lab = lab_of("cho2014")
    jobs = paper_grid(lab.paper, Grid(ensembles=[1], beams=[1], alphas=[0, 1]), lab).jobs()
    assert [job.kind for job in jobs] == ["decode", "decode", "analyse"]  # test, validation, errors
    assert [search["alpha"] for _, search in jobs[-1].settings["searches"]] == [0, 1]


def test_a_grid_that_is_scored_on_validation_data_decodes_nothing_else():
    lab = lab_of("cho2014", "demo", "decoding.split=valid")
    design = paper_grid(lab.paper, Grid(), lab)
    assert "validation" not in [column.key for column in design.tables[0].columns]
    assert {job.settings["split"] for job in design.jobs() if job.kind == "decode"} == {"valid"}
