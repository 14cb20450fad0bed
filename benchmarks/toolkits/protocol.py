"""What every toolkit is asked to do, and the clocks that time it. Also imported in the peers' environments.

A driver is a module with the two functions of `Driver`. worker.py runs it in a process of its own, with
torch's threads and seed set; whatever it prints goes to a log. It never reads a clock or computes BLEU.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

# Lines of space-separated pieces in, the same out: in order, one line each, without BOS or EOS.
Translate = Callable[[list[str]], list[str]]

LSTM_LAYERS = 4
MAX_OUTPUT_PIECES = 80


@dataclass(frozen=True)
class Request:
    """One cell of the benchmark for one toolkit. Models run on the CPU, without dropout.

    "attention" is a one-layer bidirectional gated reader and a gated writer with additive attention;
    "lstm" is a reader and a writer of LSTM_LAYERS layers each, without attention.

    `data` holds, as UTF-8 lines:
        {train,valid}.{source,target}   space-separated pieces
        {source,target}.vocab           one piece a line, without the four special tokens
        valid.reference                 the untouched references
    """

    task: Literal["throughput", "quality", "decode"]
    model: Literal["attention", "lstm"]
    width: int  # of embeddings and states
    batch: int  # pairs a step, or sentences decoded together
    threads: int
    data: str
    folder: str  # exists; where `train` saves its model and `load` finds it
    seed: int = 1
    precision: Literal["32", "bf16-mixed"] = "32"
    # throughput
    warm_up_steps: int = 5
    round_seconds: float = 3.0
    # quality
    target_bleu: float = 45.0
    time_limit: float = 240.0
    # decode
    sentences: int = 0
    output_length: int | None = None  # every output must have this many pieces; None lets the model end it

    def path(self, name: str) -> Path:
        return Path(self.data, name)

    def lines(self, name: str) -> list[str]:
        return self.path(name).read_text(encoding="utf-8").removesuffix("\n").split("\n")


@dataclass(frozen=True)
class ModelSize:
    """`source_weights` and `target_weights` count the matrix entries that multiply each token of that side.

    Embedding look-ups are not among them. A weight costs six operations a token, forward and backward.
    """

    parameters: int
    source_weights: int
    target_weights: int

    @classmethod
    def of(cls, named_parameters: Iterable[tuple[str, Any]], reader: str = "encoder") -> "ModelSize":
        """For a model whose embeddings have "embed" in their names, and its source side `reader`."""
        named = list(named_parameters)
        matrices = [(name, p.numel()) for name, p in named if p.dim() > 1 and "embed" not in name]
        return cls(
            parameters=sum(p.numel() for _, p in named),
            source_weights=sum(count for name, count in matrices if reader in name),
            target_weights=sum(count for name, count in matrices if reader not in name),
        )


class Meter(ABC):
    """Times a training loop from inside it."""

    @abstractmethod
    def start(self, size: ModelSize, translate: Translate, save: Callable[[], None]) -> None:
        """Call once, when the first batch is ready and before any work on it.

        The meter calls the last two with its clock stopped. `translate` decodes greedily with the current
        weights and leaves the model ready to train on. `save` writes what `load` reads to `request.folder`.
        """

    @abstractmethod
    def step(self, target_tokens: int) -> bool:
        """Call after every optimiser step, and stop training when it returns True; it may block meanwhile.

        `target_tokens` counts the batch's target pieces and one EOS a sentence: no BOS, no padding.
        """


class Driver(Protocol):
    def train(self, request: Request, meter: Meter) -> None:
        """Trains a new model through the toolkit's own loop, without its validation or checkpoints."""

    def load(self, request: Request, beam: int) -> Translate:
        """Loads the saved model. Beams above 1 normalise for length, in the toolkit's own way."""
