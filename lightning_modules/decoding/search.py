"""The one beam search. Greedy decoding is width 1.

At each step a sentence keeps its `width` most probable continuations; those that end in EOS leave the
beam for the finished set. Limits and stopping are per sentence, so batch neighbours change nothing.
The length penalty only ranks what has finished and says when to stop, so several penalties share one search.

Shapes: B sentences that are still in the batch, K hypotheses of each, V words, S source positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol, get_args

import numpy as np
import torch
from torch import Tensor

from datamodules.tokens import BOS, EOS, PAD, UNK
from lightning_modules.layers.network import to_device
from lightning_modules.precision import in_float32

Combine = Literal["probability", "log-probability"]

ROOT = -1  # the node of the empty prefix
_BLOCK = 16  # words, of which topk first sees only the best
_GPU_STEPS_PER_WAIT = 4  # asking a GPU which sentences have stopped leaves it idle
_IDLE_SHARE = 0.125  # of a greedy batch; removing fewer sentences copies more than it saves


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
    combine: Combine = "probability"  # what an ensemble averages
    listed: int = 0  # search on until this many have finished, and return them too; the best stays the same

    def __post_init__(self) -> None:
        if not 1 <= self.nbest <= self.width:
            raise ValueError(f"need 1 <= nbest <= beam width, not nbest {self.nbest} at width {self.width}")
        if self.combine not in get_args(Combine):
            raise ValueError(f"combine must be {' or '.join(get_args(Combine))}, not {self.combine!r}")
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


class _Ranking:
    """The hypotheses that have ended, as one length penalty ranks them, for all the batch's sentences."""

    def __init__(self, sentences: int, options: SearchOptions, device: torch.device) -> None:
        self.options, self.count = options, max(options.nbest, options.listed)
        self.finished = _Best(sentences, self.count, device)
        self.cut = _Best(sentences, options.nbest, device)  # at their length cap
        self.searching = torch.ones(sentences, dtype=torch.bool, device=device)


def beam_search(
    model: Stepper, source: Tensor, lengths: Tensor, caps: Tensor, options: SearchOptions
) -> list[list[Hypothesis]]:
    """Each sentence's `nbest` hypotheses, best first. caps [B], on the CPU, bounds their tokens with EOS."""
    return BeamSearch(model, source, lengths, caps, options).run()


class BeamSearch:
    """One batch's search. Afterwards `steps` holds the nodes [B, K] that each step made."""

    @torch.inference_mode()
    @in_float32()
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

    def run(self) -> list[list[Hypothesis]]:
        return self.run_under([self.options.alpha])[0]

    @torch.inference_mode()
    @in_float32()
    def run_under(self, alphas: Sequence[float]) -> list[list[list[Hypothesis]]]:
        """What `run` would give under each of these length penalties."""
        batch, device = len(self._sentences), self._sentences.device
        rankings = [_Ranking(batch, replace(self.options, alpha=alpha), device) for alpha in alphas]
        while True:
            rows = self._extend()
            self._set_aside_ended(rankings)
            staying = self._staying(self._stop_hopeless(rankings))
            if staying is not None and len(staying) == 0:
                return [self._trace_back(ranking) for ranking in rankings]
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

    def _set_aside_ended(self, rankings: list[_Ranking]) -> None:
        """Hypotheses that wrote EOS or reached their cap leave the beam, and are ranked with the earlier."""
        length, sentences = len(self.steps), self._sentences
        ended = self._tokens == EOS
        if length < self._shortest_cap and ended.is_cpu and not ended.any():
            return
        cut = (self._caps <= length)[:, None] & ~ended
        for ranking in rankings:
            scores = self._log_probs / ranking.options.divisor(length)  # [B, K]
            scores.masked_fill_(~ranking.searching[sentences, None], -torch.inf)
            ranking.finished.offer(sentences, scores.masked_fill(~ended, -torch.inf), self._nodes)
            if length >= self._shortest_cap:
                ranking.cut.offer(sentences, scores.masked_fill(~cut, -torch.inf), self._nodes)
        self._finished_count += (ended & (self._log_probs > -torch.inf)).sum(1)
        self._log_probs = self._log_probs.masked_fill(ended | cut, -torch.inf)

    def _stop_hopeless(self, rankings: list[_Ranking]) -> Tensor:
        """Empties each beam that can no longer enter its sentence's n-best. Returns the others' mask [B].

        Log-probabilities only fall, so the cap's divisor bounds what a beam can still reach. Once a beam's
        worth of hypotheses has finished, the best of the beam must lead as it stands.
        """
        sentences, best = self._sentences, self._log_probs.amax(1)
        if self.options.width == 1:  # a greedy beam goes on until it has ended, and is empty then
            return self._log_probs.nan_to_num_(-torch.inf, neginf=-torch.inf)[:, 0] > -torch.inf
        horizon = torch.where(self._finished_count >= self.options.width, len(self.steps), self._caps)
        listing = (self._finished_count < self.options.listed) & (best > -torch.inf)
        promising = torch.zeros_like(listing)
        for ranking in rankings:
            reach = best / ranking.options.divisor(horizon.to(best.dtype))
            can_enter = reach > ranking.finished.scores[sentences, self.options.nbest - 1]
            searching = ranking.searching[sentences] & (can_enter | listing)
            ranking.searching[sentences] = searching
            promising |= searching
        self._log_probs = self._log_probs.masked_fill(~promising[:, None], -torch.inf)  # `steps` has the old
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

    def _trace_back(self, ranking: _Ranking) -> list[list[Hypothesis]]:
        tokens, parents, log_probs = (
            torch.cat([part.flatten() for part in parts]).cpu().numpy()
            for parts in zip(*self.steps, strict=True)
        )
        attention = torch.cat(self._attention).cpu() if self._attention else None
        # A hypothesis that was cut ranks below every finished one.
        scores = torch.cat([ranking.finished.scores, ranking.cut.scores], 1).cpu().numpy()
        ends = torch.cat([ranking.finished.nodes, ranking.cut.nodes], 1).cpu().numpy()
        filled = scores != -np.inf  # [sentences, places]
        kept = filled & (filled.cumsum(1) <= ranking.count)
        outscored = (scores < scores[:, ranking.count, None])[kept].tolist()
        backwards = [ends[kept]]
        for _ in self.steps[1:]:
            backwards.append(np.where(backwards[-1] == ROOT, ROOT, parents[backwards[-1]]))
        paths = np.stack(backwards[::-1], 1)  # [hypotheses, steps], each ending in the last column
        firsts = (paths == ROOT).sum(1).tolist()
        lists: list[list[Hypothesis]] = [[] for _ in scores]
        for place, sentence in enumerate(kept.nonzero()[0].tolist()):
            path = paths[place, firsts[place] :]
            words, log_prob = tokens[path].tolist(), float(log_probs[path[-1]])
            score, finished = log_prob / ranking.options.divisor(len(words)), words[-1] == EOS
            weights = None if attention is None else attention[path]
            capped = outscored[place] or not finished
            words = words[:-1] if finished else words
            lists[sentence].append(Hypothesis(words, score, log_prob, finished, weights, capped))
        return lists


def best_continuations(log_probs: Tensor, prefixes: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """The best `count` of prefixes [B, K] + log_probs [B, K, V], as their totals, parents and tokens.

    topk is slow, so it sees only each block's maximum and then the `count` best blocks, which must hold
    the `count` best words.
    """
    batch, beam, words = log_probs.shape
    if count == beam == 1 and log_probs.is_cpu:  # NumPy's argmax is vectorised, and torch's is not
        tokens = torch.from_numpy(log_probs.numpy().argmax(2))
        return log_probs[:, 0].gather(1, tokens) + prefixes, torch.zeros_like(tokens), tokens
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
