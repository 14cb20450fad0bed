"""Our own driver, which must keep up with the training loop and the search that it times."""

from dataclasses import replace
from unittest.mock import Mock

import torch

from benchmarks.toolkits import ours
from benchmarks.toolkits.protocol import Request


def test_it_starts_its_clock_once_and_then_decodes_a_fixed_number_of_pieces(tmp_path, request):
    request.addfinalizer(lambda: torch.set_flush_denormal(False))
    for side in ("source", "target"):
        (tmp_path / f"{side}.vocab").write_text("a\nb\nc\n")
        (tmp_path / f"train.{side}").write_text("a b c\nc b\n" * 4)
    asked = Request("throughput", "attention", 8, 2, 1, str(tmp_path), str(tmp_path / "ours"))
    meter = Mock(**{"step.side_effect": [False] * 7 + [True]})  # two epochs
    ours.train(asked, meter)
    assert meter.start.call_count == 1
    assert sum(call.args[0] for call in meter.step.call_args_list) == 2 * 4 * (4 + 3)

    _, _, save = meter.start.call_args.args
    save()
    for beam in (1, 12):
        (output,) = ours.load(replace(asked, output_length=20), beam)(["a b"])
        assert len(output.split()) == 20
