"""Our own driver, which must keep up with the training loop and the search that it times."""

import sys
from pathlib import Path

from benchmarks.toolkits.protocol import Request
from benchmarks.toolkits.rounds import Entrant, measure


def test_it_trains_and_then_decodes_a_fixed_number_of_pieces(tmp_path):
    for side in ("source", "target"):
        (tmp_path / f"{side}.vocab").write_text("a\nb\nc\n")
        (tmp_path / f"train.{side}").write_text("a b c\nc b\n" * 4)
    for name in ("valid.source", "valid.reference"):
        (tmp_path / name).write_text("a b\n")

    def result(task, **options):
        request = Request(task, "attention", 8, 2, 1, str(tmp_path), str(tmp_path / "ours"), **options)
        entrant = Entrant(Path(sys.executable), "benchmarks.toolkits.ours", request)
        return measure({"ours": entrant}, rounds=1)["ours"]["rounds"][0]

    assert result("throughput", round_seconds=0)["steps"] == 5
    decoded = result("decode", output_length=20)
    assert decoded["beam1_pieces"] == decoded["beam12_pieces"] == 20
