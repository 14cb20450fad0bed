"""What the search did for one sentence, as plain values and in words. Steps count from 1."""

from dataclasses import dataclass
from typing import Literal

WIDEST_BEAM = 100
NEAREST_MISSES = 3  # how many pruned prefixes are recorded at each step

# "unreached" continues a pruned prefix, so that the greedy and reference paths can be followed to their ends.
Fate = Literal["kept", "finished", "pruned", "unreached"]
Fault = Literal["none", "search", "model", "vocabulary"]
StopReason = Literal["all-finished", "length-limit", "enough-finished", "out-of-reach"]
Direction = Literal["ltr", "rtl"]

_STOPS = {
    "all-finished": "because everything in the beam had finished",
    "length-limit": "which is the length limit. A prefix that was cut there cannot beat a finished one",
    "enough-finished": "because at least {beam} candidates had finished, which is the beam's width, and the "
    "best unfinished prefix was behind the winner, with a score of {reach:.3f} so far",
    "out-of-reach": "because no unfinished prefix could still win. Even if the best one lost no more "
    "probability up to the limit of {length_limit} tokens, it would score {reach:.3f}",
}
_FAULTS = {
    "none": "The translation is the reference.",
    "search": "The search is at fault: the model scores the reference above the translation that was found.",
    "model": "The model is at fault: it scores its own translation above the reference.",
    "vocabulary": "The model is at fault: it cannot write {unknown}, which its vocabulary lacks.",
}


@dataclass(frozen=True)
class Node:
    step: int
    token: str
    parent: int | None  # a position in `Record.nodes`
    log_prob: float  # of the whole prefix
    fate: Fate

    @property
    def in_beam(self) -> bool:
        return self.fate in ("kept", "finished")


@dataclass(frozen=True)
class Choice:
    token: str
    probability: float


@dataclass(frozen=True)
class Vote:
    probability: float  # that one member gave to the word
    favourite: Choice


@dataclass(frozen=True)
class Word:
    token: str
    probability: float  # given the words before it
    alternatives: list[Choice]
    votes: list[Vote]  # one for each member
    attention: list[float] | None  # over `Record.source`


@dataclass(frozen=True)
class Sentence:
    text: str
    words: list[Word]  # with the end token, if it finished
    log_prob: float
    score: float  # after length normalisation
    finished: bool
    nodes: list[int]
    left_beam_at: int | None  # the first step at which the beam did not hold it


@dataclass(frozen=True)
class Candidate:
    text: str
    node: int  # its last
    log_prob: float
    length: int  # in tokens, with the end token
    score: float


@dataclass(frozen=True)
class Stop:
    step: int
    reason: StopReason
    length_limit: int
    reach: float | None  # the score with which the search credited its best unfinished prefix


@dataclass(frozen=True, repr=False)
class Record:
    sentence: str
    source: list[str]  # its tokens
    models: list[str]
    directions: tuple[Direction, Direction]  # of the source's and the target's scripts
    beam: int
    alpha: float
    penalty: str
    nodes: list[Node]
    best: Sentence
    greedy: Sentence
    reference: Sentence | None
    fault: Fault | None  # why `best` is not the reference
    candidates: list[Candidate]  # those that finished, best first; if none did, the last beam
    stop: Stop
    unknown_in_source: dict[int, str]  # a token's position -> the text behind its <unk>
    unknown_in_reference: dict[int, str]

    @property
    def translation(self) -> str:
        return self.best.text

    @property
    def paths(self) -> dict[str, Sentence]:
        named = {"best": self.best, "greedy": self.greedy, "reference": self.reference}
        return {name: sentence for name, sentence in named.items() if sentence is not None}

    def findings(self) -> list[str]:
        """What the search shows, in a few sentences."""
        findings = [self._why_it_won(), self.why_it_stopped(), self._what_greedy_found()]
        if unknown := _quoted(self.unknown_in_source):
            findings.insert(0, f"The model does not know {unknown}, and reads <unk> instead.")
        if self.reference is not None and self.fault is not None:
            if self.fault != "none":
                findings.append(self._where_it_left(self.reference, "The reference"))
            findings.append(_FAULTS[self.fault].format(unknown=_quoted(self.unknown_in_reference)))
        return findings

    def why_it_stopped(self) -> str:
        reason = _STOPS[self.stop.reason].format(beam=self.beam, **vars(self.stop))
        return f"The search stopped after step {self.stop.step}, {reason}."

    def _why_it_won(self) -> str:
        if not self.best.finished:
            return "No candidate finished, so the translation is the likeliest prefix of the last step."
        if len(self.candidates) == 1:
            return "The translation is the only candidate that finished."
        winner, likeliest = self.candidates[0], max(self.candidates, key=lambda one: one.log_prob)
        won = f"The translation has the highest score of {len(self.candidates)} finished candidates"
        if likeliest is winner:
            return f"{won}, {winner.score:.3f}, and is also the likeliest."
        return (
            f"{won}, {winner.score:.3f}. A shorter one is likelier, with a log-probability of "
            f"{likeliest.log_prob:.2f} against {winner.log_prob:.2f}, but its length is {likeliest.length} "
            f"against {winner.length}, so it scores {likeliest.score:.3f}."
        )

    def _what_greedy_found(self) -> str:
        best, greedy = self.best, self.greedy
        opening = "Greedy search, which takes the likeliest token at each step,"
        if greedy.nodes == best.nodes:
            return f"{opening} finds the same translation."
        step = 1 + len(set(best.nodes) & set(greedy.nodes))
        departs = f"{opening} parts from the translation at step {step}"
        if not greedy.finished:
            return f"{departs}, and never ends."
        finding = f"{departs}, and scores {greedy.score:.3f} against the beam's {best.score:.3f}."
        if greedy.score > best.score or not best.finished:
            finding += " " + self._where_it_left(greedy, "This better path")
        return finding

    def _where_it_left(self, sentence: Sentence, name: str) -> str:
        step = sentence.left_beam_at
        if step is None:
            return f"{name} stayed in the beam to its end."
        if step > self.stop.step:
            return f"{name} was still in the beam when the search stopped, after step {self.stop.step}."
        log_prob = self.nodes[sentence.nodes[step - 1]].log_prob
        cut_off = min(node.log_prob for node in self.nodes if node.step == step and node.in_beam)
        return (
            f"{name} fell out of the beam at step {step}. Its log-probability there was "
            f"{log_prob:.2f}, and the last to be kept had {cut_off:.2f}."
        )


def _quoted(unknown: dict[int, str]) -> str:
    return " or ".join(f'"{text}"' for text in dict.fromkeys(unknown.values()))
