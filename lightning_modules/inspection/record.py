"""What the search did for one sentence, as plain values. Steps count from 1."""

from dataclasses import dataclass
from typing import Literal

WIDEST_BEAM = 100
NEAREST_MISSES = 3  # how many pruned prefixes are recorded at each step

# "unreached" continues a pruned prefix, so that the greedy and reference paths can be followed to their ends.
Fate = Literal["kept", "finished", "pruned", "unreached"]
Fault = Literal["none", "search", "model", "vocabulary"]
StopReason = Literal["all-finished", "length-limit", "enough-finished", "out-of-reach"]
Direction = Literal["ltr", "rtl"]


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


def followed_paths(record: Record) -> dict[str, Sentence]:
    paths = {"best": record.best, "greedy": record.greedy}
    if record.reference is not None:
        paths["reference"] = record.reference
    return paths


def nodes_by_step(record: Record) -> list[list[int]]:
    """Each step's positions in `record.nodes`: first the beam and then the rest, likeliest first."""
    nodes = record.nodes
    steps: list[list[int]] = [[] for _ in range(max(node.step for node in nodes))]
    for index in sorted(range(len(nodes)), key=lambda i: (not nodes[i].in_beam, -nodes[i].log_prob)):
        steps[nodes[index].step - 1].append(index)
    return steps
