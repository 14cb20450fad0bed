import sys
from itertools import groupby
from pathlib import Path

import pytest

from benchmarks.toolkits.protocol import Request
from benchmarks.toolkits.rounds import Entrant, measure
from reproductions.errors import RunError


def entrants(folder, *names):
    return {
        name: Entrant(
            Path(sys.executable),
            "tests.support.toy_toolkit",
            Request("throughput", "lstm", 8, 2, 1, str(folder), str(folder / name), round_seconds=0),
        )
        for name in names
    }


def test_toolkits_work_one_at_a_time_and_take_turns_at_going_first(tmp_path):
    measured = measure(entrants(tmp_path, "a", "b"), rounds=3)
    stretches = [(name, len(list(steps))) for name, steps in groupby((tmp_path / "work").read_text().split())]
    assert stretches == [("a", 5), ("b", 10), ("a", 10), ("b", 5)]
    for name, result in measured.items():
        assert [finished["steps"] for finished in result["rounds"]] == [5, 5, 5]
        assert result["parameters"] == 7
        assert (tmp_path / name / "saved").exists()


@pytest.mark.parametrize(
    ("name", "message"),
    [("crashing", "the toy's own complaint"), ("quitting", "ended its training before the meter")],
)
def test_a_toolkit_that_stops_early_is_an_error_and_never_a_figure(tmp_path, name, message):
    with pytest.raises(RunError, match=message):
        measure(entrants(tmp_path, name), rounds=1)
