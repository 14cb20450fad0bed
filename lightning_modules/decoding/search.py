"""The one beam search. Greedy decoding is width 1.

At each step a sentence keeps its `width` most probable continuations; those that end in EOS leave the
beam for the finished set. Limits and stopping are per sentence, so batch neighbours change nothing.

Shapes: B sentences that are still in the batch, K hypotheses of each, V words, S source positions.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from datamodules.tokens import BOS, EOS, PAD, UNK
from lightning_modules.decoding.selection import best_continuations

ROOT = -1  # the node of the empty prefix
_UNFINISHED = 1e9  # ranks a hypothesis that was cut at the length cap below every finished one
_GPU_STEPS_PER_WAIT = 4  # asking a GPU which sentences have stopped leaves it idle
_IDLE_SHARE = 0.25  # of a greedy batch; removing fewer sentences copies more than it saves


class Stepper(Protocol):
    """What the search needs of a network or an ensemble."""

    def start(self, source: Tensor, lengths: Tensor) -> Any: ...

    def step(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any, Tensor | None]: ...

    def reorder(self, state: Any, rows: Tensor, sentences: Tensor | None = None) -> Any: ...


@dataclass(frozen=True)
class SearchOptions:
    width: int = 1
    nbest: int = 1
    alpha: float = 0.0
    penalty: Literal["power", "gnmt"] = "power"
    allow_unknown: bool = True
    keep_attention: bool = False
    max_length: int | None = None  # in tokens, EOS included; it replaces the models' own length caps

    def __post_init__(self) -> None:
        if not 1 <= self.nbest <= self.width:
            raise ValueError(f"need 1 <= nbest <= beam width, not nbest {self.nbest} at width {self.width}")
        if not 0 <= self.alpha <= 10:
            raise ValueError(f"alpha must be between 0 and 10, not {self.alpha}")
        if self.max_length is not None and self.max_length < 1:
            raise ValueError(f"max_length must be at least 1, not {self.max_length}")

    def divisor(self, length: Any) -> Any:
        """What divides the log-probability of `length` tokens, EOS included."""
        return (length if self.penalty == "power" else (5 + length) / 6) ** self.alpha


class Hypothesis(NamedTuple):
    tokens: list[int]  # without EOS
    score: float  # the log-probability after length normalisation
    log_prob: float
    finished: bool
    attention: Tensor | None  # [tokens and EOS, S]


class Nodes(NamedTuple):
    """Every continuation that the beam has held, numbered in the order of its making. They form a tree."""

    tokens: Tensor
    parents: Tensor  # nodes, or ROOT
    log_probs: Tensor  # of the whole prefix


def beam_search(
    model: Stepper, source: Tensor, lengths: Tensor, caps: Tensor, options: SearchOptions
) -> list[list[Hypothesis]]:
    """Each sentence's `nbest` hypotheses, best first. caps [B], on the CPU, bounds their tokens with EOS."""
    return BeamSearch(model, source, lengths, caps, options).run()


class BeamSearch:
    """One batch's search. Afterwards `steps` holds the nodes [B, K] that each step made."""

    @torch.inference_mode()
    def __init__(
        self, model: Stepper, source: Tensor, lengths: Tensor, caps: Tensor, options: SearchOptions
    ) -> None:
        device, batch = source.device, len(source)
        self.model, self.options = model, options
        self.steps: list[Nodes] = []
        self._attention: list[Tensor] = []  # for each step, [B x K, S]
        self._node_count, self._longest_cap = 0, int(caps.max())
        banned = [PAD, BOS] if options.allow_unknown else [PAD, BOS, UNK]
        self._banned = torch.tensor(banned).to(device, non_blocking=True)
        # The beam.
        self._state = model.start(source, lengths)
        self._tokens = torch.full((batch, 1), BOS, device=device)  # [B, K], each prefix's last
        self._nodes = torch.full((batch, 1), ROOT, device=device)  # [B, K]
        self._log_probs = torch.zeros(batch, 1, device=device)  # [B, K]; -inf marks an empty place
        # Its sentences.
        self._sentences = torch.arange(batch, device=device)  # [B], positions in `source`
        self._caps = caps.to(device, non_blocking=True)
        self._finished_count = torch.zeros(batch, dtype=torch.long, device=device)
        # The best hypotheses that have ended, for all of `source`.
        self._best_ranks = torch.full((batch, options.nbest), -torch.inf, dtype=torch.float64, device=device)
        self._best_nodes = torch.full((batch, options.nbest), ROOT, device=device)

    @torch.inference_mode()
    def run(self) -> list[list[Hypothesis]]:
        while True:
            rows = self._extend()
            self._set_aside_ended()
            promising = self._stop_hopeless()
            staying = self._staying(promising)
            if staying is not None and len(staying) == 0:
                return self._trace_back()
            self._reorder(rows, staying)

    def _extend(self) -> Tensor:
        """Replaces the beam by its best continuations. Returns their parents' rows in the state [B, K]."""
        batch, beam = self._tokens.shape
        log_probs, self._state, attention = self.model.step(self._tokens.flatten(), self._state)
        log_probs = log_probs.index_fill_(1, self._banned, -torch.inf).unflatten(0, (batch, beam))
        totals, places, tokens = best_continuations(log_probs, self._log_probs, self.options.width)
        rows = places + torch.arange(0, batch * beam, beam, device=tokens.device)[:, None]
        self.steps.append(Nodes(tokens, self._nodes.gather(1, places), totals))
        if self.options.keep_attention and attention is not None:
            self._attention.append(attention[rows.flatten()])
        first, self._node_count = self._node_count, self._node_count + tokens.numel()
        self._nodes = torch.arange(first, self._node_count, device=tokens.device).view_as(tokens)
        self._tokens, self._log_probs = tokens, totals
        return rows

    def _set_aside_ended(self) -> None:
        """Hypotheses that wrote EOS or reached their cap leave the beam, and are ranked with the earlier."""
        length, own = len(self.steps), self._sentences
        finished = self._tokens == EOS
        ended = finished | (self._caps <= length)[:, None]
        ranks = (self._log_probs.double() / self.options.divisor(length)).masked_fill(~ended, -torch.inf)
        ranks = torch.where(finished, ranks, ranks - _UNFINISHED)
        self._best_ranks[own], order = torch.cat([self._best_ranks[own], ranks], 1).topk(self.options.nbest)
        self._best_nodes[own] = torch.cat([self._best_nodes[own], self._nodes], 1).gather(1, order)
        self._finished_count += (finished & (self._log_probs > -torch.inf)).sum(1)
        self._log_probs = self._log_probs.masked_fill(ended, -torch.inf)

    def _stop_hopeless(self) -> Tensor:
        """Empties each beam that can no longer enter its sentence's n-best. Returns the others' mask [B].

        Log-probabilities only fall, so the cap's divisor bounds what a beam can still reach. Once a beam's
        worth of hypotheses has finished, the best of the beam must lead as it stands.
        """
        horizon = torch.where(self._finished_count >= self.options.width, len(self.steps), self._caps)
        reach = self._log_probs.amax(1) / self.options.divisor(horizon.double())
        promising = reach > self._best_ranks[self._sentences, -1]
        self._log_probs.masked_fill_(~promising[:, None], -torch.inf)
        return promising

    def _staying(self, promising: Tensor) -> Tensor | None:
        """The sentences to keep in the batch, or None for all. An emptied beam may idle there harmlessly."""
        length = len(self.steps)
        if not promising.is_cpu and length % _GPU_STEPS_PER_WAIT and length < self._longest_cap:
            return None
        staying = promising.nonzero()[:, 0]
        idle_rows = (len(promising) - len(staying)) * self.options.width
        return staying if idle_rows >= _IDLE_SHARE * len(promising) else None

    def _reorder(self, rows: Tensor, staying: Tensor | None) -> None:
        """Gives each hypothesis its parent's state."""
        if staying is not None:
            rows, self._tokens = rows[staying], self._tokens[staying]
            self._nodes, self._log_probs = self._nodes[staying], self._log_probs[staying]
            self._sentences, self._caps = self._sentences[staying], self._caps[staying]
            self._finished_count = self._finished_count[staying]
        if staying is not None or self.options.width > 1:
            self._state = self.model.reorder(self._state, rows.flatten(), staying)

    def _trace_back(self) -> list[list[Hypothesis]]:
        tree = Nodes(
            *(torch.cat([part.flatten() for part in parts]) for parts in zip(*self.steps, strict=True))
        )
        tokens, parents = torch.stack([tree.tokens, tree.parents]).cpu().numpy()
        attention = torch.cat(self._attention).cpu() if self._attention else None

        def hypothesis(node: int, log_prob: float) -> Hypothesis:
            path = [node]
            while (node := parents[node]) != ROOT:
                path.append(node)
            path.reverse()
            words = tokens[path].tolist()
            finished, score = words[-1] == EOS, log_prob / self.options.divisor(len(path))
            weights = None if attention is None else attention[path]
            return Hypothesis(words[: len(path) - finished], score, log_prob, finished, weights)

        ends = torch.where(self._best_ranks > -torch.inf, self._best_nodes, ROOT)  # [sentences, nbest]
        return [
            [hypothesis(node, log_prob) for node, log_prob in zip(*own, strict=True) if node != ROOT]
            for own in zip(ends.tolist(), tree.log_probs[ends].tolist(), strict=True)
        ]
