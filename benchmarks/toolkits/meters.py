"""The clocks. They run inside a toolkit's process, a round at a time, so that toolkits can take turns."""

import time
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, Protocol

from benchmarks.toolkits.protocol import Driver, Meter, ModelSize, Request, Translate

BEAMS = (1, 12)

_MIN_ROUND_STEPS = 5
_MIN_DECODING_SECONDS = 0.5
_WARM_UP_SENTENCES = 16
_VALIDATION_STEPS_NEAR, _VALIDATION_STEPS_FAR = 50, 200
_NEAR_BLEU = 10.0


class Turns(Protocol):
    def next_round(self, finished: dict[str, Any]) -> bool:
        """Reports the round just ended and waits for this toolkit's turn. False when no round is left."""


class _TrainingMeter(Meter):
    def __init__(self, request: Request, turns: Turns) -> None:
        self._request, self._turns = request, turns
        self._steps = 0
        self.summary: dict[str, Any] = {}

    def start(self, size: ModelSize, translate: Translate, save: Callable[[], None]) -> None:
        self._translate, self._save = translate, save
        self.summary = asdict(size)

    def close(self) -> None:
        """Called once the toolkit has left its loop."""


class ThroughputMeter(_TrainingMeter):
    """Target tokens a second in consecutive stretches of one training run, after its warm-up."""

    _round_steps = _round_tokens = 0
    _round_began: float | None = None

    def step(self, target_tokens: int) -> bool:
        self._steps += 1
        if self._round_began is None:
            return self._steps >= self._request.warm_up_steps and self._end_round({})
        self._round_steps += 1
        self._round_tokens += int(target_tokens)
        seconds = time.perf_counter() - self._round_began
        if seconds < self._request.round_seconds or self._round_steps < _MIN_ROUND_STEPS:
            return False
        return self._end_round(
            {"tokens_per_second": self._round_tokens / seconds, "steps": self._round_steps}
        )

    def _end_round(self, finished: dict[str, Any]) -> bool:
        if not self._turns.next_round(finished):
            self._save()
            return True
        self._round_steps = self._round_tokens = 0
        self._round_began = time.perf_counter()
        return False


class QualityMeter(_TrainingMeter):
    """Training time, from the first step and without validation, until greedy BLEU reaches the target."""

    def start(self, size: ModelSize, translate: Translate, save: Callable[[], None]) -> None:
        super().start(size, translate, save)
        self._curve: list[dict[str, float]] = []
        self._seconds, self._next_validation = 0.0, _VALIDATION_STEPS_FAR
        self._reported = False
        if not self._turns.next_round({}):
            raise SystemExit("The benchmark ended before this toolkit's turn.")
        self._resumed = time.perf_counter()

    def step(self, target_tokens: int) -> bool:
        self._steps += 1
        seconds = self._seconds + time.perf_counter() - self._resumed
        out_of_time = seconds >= self._request.time_limit
        if self._steps < self._next_validation and not out_of_time:
            return False
        sources, references = _validation_sentences(self._request)
        bleu = _bleu(self._translate(sources), references)
        self._curve.append({"step": self._steps, "seconds": seconds, "bleu": bleu})
        print(f"validation: {self._curve[-1]}", flush=True)
        if bleu >= self._request.target_bleu or out_of_time:
            self.close()
            return True
        near = bleu >= self._request.target_bleu - _NEAR_BLEU
        self._next_validation += _VALIDATION_STEPS_NEAR if near else _VALIDATION_STEPS_FAR
        self._seconds, self._resumed = seconds, time.perf_counter()
        return False

    def close(self) -> None:
        """A schedule that ends below the target is a result too."""
        if self._curve and not self._reported:
            self._reported, last = True, self._curve[-1]
            self._save()
            reached = last["bleu"] >= self._request.target_bleu
            self._turns.next_round({"reached": reached, **last, "curve": self._curve})


def time_decoding(driver: Driver, request: Request, turns: Turns) -> None:
    """Pieces in to pieces out, with the model already loaded and warm."""
    sources, references = _validation_sentences(request)
    translators = {beam: driver.load(request, beam) for beam in BEAMS}
    for translate in translators.values():
        translate(sources[:_WARM_UP_SENTENCES])
    finished: dict[str, Any] = {}
    while turns.next_round(finished):
        finished = {}
        for beam, translate in translators.items():
            passes, seconds, began = 0, 0.0, time.perf_counter()
            while seconds < _MIN_DECODING_SECONDS:
                outputs = translate(sources)
                passes, seconds = passes + 1, time.perf_counter() - began
            lengths = [len(line.split()) for line in outputs]
            if len(outputs) != len(sources):
                raise RuntimeError(f"{len(sources)} sentences gave {len(outputs)} translations.")
            if request.output_length is not None and set(lengths) != {request.output_length}:
                raise RuntimeError(
                    f"Outputs have {sorted(set(lengths))} pieces, not {request.output_length}."
                )
            finished[f"beam{beam}_sentences_per_second"] = passes * len(sources) / seconds
            finished[f"beam{beam}_pieces"] = sum(lengths) / len(lengths)
            if request.output_length is None:
                finished[f"beam{beam}_bleu"] = _bleu(outputs, references)


def _validation_sentences(request: Request) -> tuple[list[str], list[str]]:
    """Sorted by length, which spares padding in a toolkit that would not sort them itself."""
    pairs = list(zip(request.lines("valid.source"), request.lines("valid.reference"), strict=True))
    pairs = sorted(pairs[: request.sentences or None], key=lambda pair: len(pair[0].split()))
    return [source for source, _ in pairs], [reference for _, reference in pairs]


def _bleu(outputs: list[str], references: list[str]) -> float:
    from sacrebleu.metrics import BLEU

    texts = ["".join(line.split()).replace("▁", " ").strip() for line in outputs]
    return BLEU().corpus_score(texts, [references]).score
