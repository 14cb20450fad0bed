"""What the search did for one sentence, as plain values. Steps count from 1."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from datamodules.stored import write_atomically

# "unreached" continues a pruned prefix, so that the greedy and reference paths can be followed to their ends.
Fate = Literal["kept", "finished", "pruned", "unreached"]
Fault = Literal["none", "search", "model", "vocabulary"]
Direction = Literal["ltr", "rtl"]

_FAULTS = {
    "none": "The translation is the reference.",
    "search": "The search is at fault: the model scores the reference above the translation that was found.",
    "model": "The model is at fault: it scores its own translation above the reference.",
    "vocabulary": "The model is at fault: its vocabulary lacks part of the reference.",
}


@dataclass(frozen=True)
class Node:
    step: int
    token: str
    parent: int | None  # a position in `Inspection.nodes`
    log_prob: float  # of the whole prefix
    fate: Fate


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
    attention: list[float] | None  # over `Inspection.source`


@dataclass(frozen=True)
class Sentence:
    text: str
    words: list[Word]  # with the end token, if it finished
    log_prob: float
    score: float  # after length normalisation
    finished: bool
    nodes: list[int]
    left_beam_at: int | None  # the first step at which the beam did not hold it


@dataclass(frozen=True, repr=False)
class Inspection:
    """A notebook displays it as a page."""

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

    @property
    def translation(self) -> str:
        return self.best.text

    def findings(self) -> list[str]:
        """What the trace shows, in a few sentences."""
        found = [] if self.best.finished else ["No hypothesis ended before the length limit."]
        found.append(self._greedy_finding())
        if self.reference is not None and self.fault is not None:
            if self.fault != "none":
                found.append(self._reference_finding(self.reference))
            found.append(_FAULTS[self.fault])
        return found

    def _greedy_finding(self) -> str:
        best, greedy = self.best, self.greedy
        if greedy.nodes == best.nodes:
            return "Greedy search, which takes the likeliest token at each step, finds the same translation."
        step = 1 + len(set(best.nodes) & set(greedy.nodes))
        outcome = f"scores {greedy.score:.3f} against the beam's {best.score:.3f}"
        outcome = outcome if greedy.finished else "never ends"
        return f"Greedy search takes another token at step {step}, and {outcome}."

    def _reference_finding(self, reference: Sentence) -> str:
        step = reference.left_beam_at
        if step is None:
            return "The reference stayed in the beam to its end."
        held = [
            node.log_prob for node in self.nodes if node.step == step and node.fate in ("kept", "finished")
        ]
        if not held:
            return f"The reference was still in the beam when the search stopped, after step {step - 1}."
        own = self.nodes[reference.nodes[step - 1]].log_prob
        return (
            f"The reference fell out of the beam at step {step}. Its log-probability there was "
            f"{own:.2f}, and the last to be kept had {min(held):.2f}."
        )

    def save(self, file: str | Path) -> None:
        """Writes one HTML page that needs no other file."""
        from lightning_modules.inspection.page import render

        write_atomically(Path(file), render(self, whole_page=True))

    def _repr_html_(self) -> str:
        from lightning_modules.inspection.page import render

        return render(self, whole_page=False)

    def __repr__(self) -> str:
        return f"<Inspection of {self.sentence!r} at beam {self.beam}: {self.translation!r}>"
