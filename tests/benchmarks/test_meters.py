"""The benchmark's clocks, on a clock that moves only when the test moves it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchmarks.toolkits import meters
from benchmarks.toolkits.protocol import ModelSize, Request

SOURCES = ["▁a ▁b ▁c ▁d ▁e ▁f", "▁g ▁h ▁i ▁j"]
REFERENCES = ["a b c d e f", "g h i j"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(meters, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    return clock


@pytest.fixture
def asked(tmp_path):
    for name, lines in {"valid.source": SOURCES, "valid.reference": REFERENCES}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding="utf-8")
    return Request("quality", "attention", 8, 2, 1, str(tmp_path), str(tmp_path))


class Turns:
    """The other toolkits' turns take an hour."""

    def __init__(self, clock, rounds):
        self.clock, self.rounds, self.reports = clock, rounds, []

    def next_round(self, finished):
        self.reports.append(finished)
        self.clock.now += 3600
        return len(self.reports) <= self.rounds


def train(meter, clock, step_seconds, translate=list):
    """The steps after which the model was saved."""
    steps, saves = [], []
    meter.start(ModelSize(1, 1, 1), translate, lambda: saves.append(len(steps)))
    for seconds in step_seconds:
        steps.append(seconds)
        clock.now += seconds
        if meter.step(100):
            break
    meter.close()
    return saves


def test_throughput_leaves_out_the_warm_up_and_the_other_toolkits_turns(clock, asked):
    turns = Turns(clock, rounds=2)
    saves = train(meters.ThroughputMeter(asked, turns), clock, [60] * 5 + [0.25] * 12 + [2] * 99)
    assert turns.reports[1:] == [
        {"tokens_per_second": 400, "steps": 12},
        {"tokens_per_second": 50, "steps": 5},
    ]
    assert saves == [22]


def test_time_to_a_bleu_leaves_out_validation(clock, asked):
    answers = iter([lambda lines: ["▁z"] * len(lines), list])

    def translate(lines):
        clock.now += 500
        return next(answers)(lines)

    turns = Turns(clock, rounds=1)
    saves = train(meters.QualityMeter(asked, turns), clock, [0.25] * 999, translate)
    (report,) = turns.reports[1:]
    assert (report["reached"], report["step"], report["seconds"]) == (True, 400, 100)
    assert [point["bleu"] for point in report["curve"]] == pytest.approx([0, 100])
    assert saves == [400]


@pytest.mark.parametrize(("step_seconds", "seconds"), [([1] * 999, 240), ([0.25] * 200, 50)])
def test_running_out_of_time_or_of_schedule_is_reported_as_not_reached(clock, asked, step_seconds, seconds):
    turns = Turns(clock, rounds=1)
    train(meters.QualityMeter(asked, turns), clock, step_seconds, lambda lines: ["▁z"] * len(lines))
    assert [(report["reached"], report["seconds"]) for report in turns.reports[1:]] == [(False, seconds)]


def decoded(clock, asked, answer):
    def load(request, beam):
        clock.now += 900

        def translate(lines):
            clock.now += beam / 8
            return answer(lines)

        return translate

    turns = Turns(clock, rounds=1)
    meters.time_decoding(SimpleNamespace(load=load), asked, turns)
    return turns.reports[1]


def test_decoding_leaves_out_loading_and_scores_each_sentence_against_its_own_reference(clock, asked):
    report = decoded(clock, asked, list)
    assert report["beam1_sentences_per_second"] == 16
    assert report["beam12_sentences_per_second"] == pytest.approx(16 / 12)
    assert (report["beam12_pieces"], report["beam12_bleu"]) == pytest.approx((5, 100))


def test_a_toolkit_cannot_gain_by_writing_less(clock, asked):
    with pytest.raises(RuntimeError, match="2 sentences gave 1 translations"):
        decoded(clock, asked, lambda lines: lines[:1])
    with pytest.raises(RuntimeError, match=r"\[4, 6\] pieces, not 6"):
        decoded(clock, replace(asked, output_length=6), list)
