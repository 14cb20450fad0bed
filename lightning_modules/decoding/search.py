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
from lightning_modules.layers.network import to_device

ROOT = -1  # the node of the empty prefix
_BLOCK = 16  # words, of which topk first sees only the best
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
    reached_cap: bool = False  # whether it was cut at the length cap, or one that was cut there scored higher

    @property
    def tokens_with_end(self) -> list[int]:
        return [*self.tokens, EOS] if self.finished else self.tokens


class Nodes(NamedTuple):
    """Every continuation that the beam has held, numbered in the order of its making. They form a tree."""

    tokens: Tensor
    parents: Tensor  # nodes, or ROOT
    log_probs: Tensor  # of the whole prefix


class _Best:
    """Each sentence's `count` best hypotheses so far, best first. A score of -inf marks an empty place."""

    def __init__(self, sentences: int, count: int, device: torch.device) -> None:
        self.scores = torch.full((sentences, count), -torch.inf, device=device)
        self.nodes = torch.full((sentences, count), ROOT, device=device)

    def offer(self, sentences: Tensor, scores: Tensor, nodes: Tensor) -> None:
        """Ranks scores [B, K] and their nodes [B, K] with the earlier ones of sentences [B]."""
        scores = torch.cat([self.scores[sentences], scores.to(self.scores.dtype)], 1)
        self.scores[sentences], order = scores.topk(self.scores.shape[1])
        self.nodes[sentences] = torch.cat([self.nodes[sentences], nodes], 1).gather(1, order)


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
        self._node_count = 0
        self._shortest_cap, self._longest_cap = int(caps.min()), int(caps.max())
        banned = [PAD, BOS] if options.allow_unknown else [PAD, BOS, UNK]
        self._banned = to_device(torch.tensor(banned), device)
        # The beam.
        self._state = model.start(source, lengths)
        self._tokens = torch.full((batch, 1), BOS, device=device)  # [B, K], each prefix's last
        self._nodes = torch.full((batch, 1), ROOT, device=device)  # [B, K]
        self._log_probs = torch.zeros(batch, 1, device=device)  # [B, K]; -inf marks an empty place
        # Its sentences.
        self._sentences = torch.arange(batch, device=device)  # [B], positions in `source`
        self._caps = to_device(caps, device)
        self._finished_count = torch.zeros(batch, dtype=torch.long, device=device)
        # The best hypotheses that have ended, for all of `source`.
        self._finished = _Best(batch, options.nbest, device)
        self._cut = _Best(batch, options.nbest, device)  # at their length cap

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
        length = len(self.steps)
        scores = self._log_probs / self.options.divisor(length)  # [B, K]
        ended = self._tokens == EOS
        self._finished.offer(self._sentences, scores.masked_fill(~ended, -torch.inf), self._nodes)
        self._finished_count += (ended & (self._log_probs > -torch.inf)).sum(1)
        if length >= self._shortest_cap:
            cut = (self._caps <= length)[:, None] & ~ended
            self._cut.offer(self._sentences, scores.masked_fill(~cut, -torch.inf), self._nodes)
            ended = ended | cut
        self._log_probs = self._log_probs.masked_fill(ended, -torch.inf)

    def _stop_hopeless(self) -> Tensor:
        """Empties each beam that can no longer enter its sentence's n-best. Returns the others' mask [B].

        Log-probabilities only fall, so the cap's divisor bounds what a beam can still reach. Once a beam's
        worth of hypotheses has finished, the best of the beam must lead as it stands.
        """
        horizon = torch.where(self._finished_count >= self.options.width, len(self.steps), self._caps)
        reach = self._log_probs.amax(1) / self.options.divisor(horizon.to(self._log_probs.dtype))
        promising = reach > self._finished.scores[self._sentences, -1]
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

        def hypothesis(node: int, log_prob: float, outscored: bool) -> Hypothesis:
            path = [node]
            while (node := parents[node]) != ROOT:
                path.append(node)
            path.reverse()
            words = tokens[path].tolist()
            score = log_prob / self.options.divisor(len(path))
            weights = None if attention is None else attention[path]
            if words[-1] == EOS:
                return Hypothesis(words[:-1], score, log_prob, True, weights, reached_cap=outscored)
            return Hypothesis(words, score, log_prob, False, weights, reached_cap=True)

        # A hypothesis that was cut ranks below every finished one.
        scores = torch.cat([self._finished.scores, self._cut.scores], 1)  # [sentences, 2 x nbest]
        ends = torch.cat([self._finished.nodes, self._cut.nodes], 1).masked_fill(scores == -torch.inf, ROOT)
        outscored = scores < self._cut.scores[:, :1]
        lists = []
        for row in zip(ends.tolist(), tree.log_probs[ends].tolist(), outscored.tolist(), strict=True):
            places = [place for place in zip(*row, strict=True) if place[0] != ROOT]
            lists.append([hypothesis(*place) for place in places[: self.options.nbest]])
        return lists


def best_continuations(log_probs: Tensor, prefixes: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `count` of prefixes [B, K] + log_probs [B, K, V], as their totals, parents and tokens.

    topk is slow, so it sees only each block's maximum and then the `count` best blocks, which must hold
    the `count` best words.
    """
    batch, beam, words = log_probs.shape
    if words < 4 * _BLOCK * count // beam or words < 4 * _BLOCK:
        totals, flat = (log_probs + prefixes[..., None]).flatten(1).topk(min(count, beam * words))
        return totals, flat // words, flat % words
    if words % _BLOCK:
        log_probs = torch.nn.functional.pad(log_probs, (0, -words % _BLOCK), value=-torch.inf)
    blocks = log_probs.unflatten(2, (_BLOCK, -1))  # a block is a column, whose maximum vectorises
    columns = blocks.shape[-1]
    chosen = (blocks.amax(2) + prefixes[..., None]).flatten(1).topk(count, sorted=False).indices
    parents = chosen // columns  # [B, count]
    tokens = (chosen % columns)[..., None] + columns * torch.arange(_BLOCK, device=chosen.device)
    flat = (parents[..., None] * (columns * _BLOCK) + tokens).flatten(1)
    candidates = log_probs.flatten(1).gather(1, flat).view(batch, count, _BLOCK)
    totals, best = (candidates + prefixes.gather(1, parents)[..., None]).flatten(1).topk(count)
    # The padding's words are picked only at -inf, but they must still be valid inputs.
    return totals, parents.gather(1, best // _BLOCK), tokens.flatten(1).gather(1, best).clamp_max(words - 1)
