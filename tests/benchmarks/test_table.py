import pytest

from benchmarks.toolkits.table import markdown


def rows(cell, **results):
    shared = {"measured": "then", "matmul_gflops": 12, "request": {"target_bleu": 45}}
    stored = {
        "machine": "A CPU",
        "cells": {cell: {name: shared | result for name, result in results.items()}},
    }
    lines = [line.split("|")[1:-1] for line in markdown(stored).splitlines() if line.startswith("|")]
    return {label.strip(): [value.strip() for value in values] for label, *values in lines}


def training(speeds, megabytes, **more):
    return {
        "rounds": [{"tokens_per_second": speed} for speed in speeds],
        "peak_megabytes": megabytes,
        "parameters": 2e6,
        "source_weights": 1e6,
        "target_weights": 5e5,
        "source_tokens_per_target_token": 0.5,
        **more,
    }


def learning(reached, seconds):
    return {"rounds": [{"reached": reached, "seconds": seconds, "step": 9, "bleu": 40}]}


def test_ratios_are_of_medians_and_favour_us_above_one():
    table = rows("throughput-lstm-128", ours=training([900, 1000, 9000], 800), opennmt=training([500], 400))
    assert table["target tokens/s"] == ["1,000 (900–9,000)", "500 (500–500)", "2.00x"]
    assert table["peak memory, MB"] == ["800", "400", "0.50x"]
    assert table["share of the matrix-product peak"] == ["50%", "25%", ""]
    assert "**Training, lstm, width 128**" in table


@pytest.mark.parametrize(("rounded", "ratio"), [(100, "3.00x"), (300, "2.00x")])
def test_the_peer_gets_its_better_precision_and_we_our_default(rounded, ratio):
    speeds = {"ours": 900, "ours-bf16": 600, "opennmt": 200, "opennmt-bf16": rounded}
    table = rows("throughput-lstm-128", **{name: training([speed], 1) for name, speed in speeds.items()})
    assert table["target tokens/s"][-1] == ratio


def test_toolkits_measured_at_different_times_are_marked():
    table = rows("throughput-lstm-128", ours=training([1], 1), opennmt=training([1], 1, measured="later"))
    assert "**Training, lstm, width 128** (not in alternation)" in table


@pytest.mark.parametrize(("reached", "shown"), [(True, ["90", "1.50x"]), (False, ["not in 90", ""])])
def test_only_a_bleu_that_was_reached_has_a_ratio(reached, shown):
    table = rows("quality-attention-128", ours=learning(True, 60), opennmt=learning(reached, 90))
    assert table["seconds to 45 validation BLEU (one run)"] == ["60", *shown]
