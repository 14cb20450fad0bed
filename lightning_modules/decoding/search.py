"""The one beam search. Greedy decoding is width 1.

At each step a sentence keeps its `width` most probable continuations; those that end in EOS leave the
beam for the finished set. Limits and stopping are per sentence, so batch neighbours change nothing.
"""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from datamodules.tokens import BOS, EOS, PAD, UNK

_BLOCK = 16
_UNFINISHED = 1e9  # ranks a hypothesis that was cut at the length cap below every finished one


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

    def __post_init__(self) -> None:
        if not 1 <= self.nbest <= self.width:
            raise ValueError(f"need 1 <= nbest <= beam width, not nbest {self.nbest} at width {self.width}")
        if not 0 <= self.alpha <= 10:
            raise ValueError(f"alpha must be between 0 and 10, not {self.alpha}")

    def divisor(self, length: Any) -> Any:
        """What divides the log-probability of `length` tokens, EOS included."""
        return (length if self.penalty == "power" else (5 + length) / 6) ** self.alpha


class Hypothesis(NamedTuple):
    tokens: list[int]  # without EOS
    score: float  # the log-probability after length normalisation
    log_prob: float
    finished: bool
    attention: Tensor | None  # [tokens and EOS, S]


class _Step(NamedTuple):
    sentences: Tensor  # [live], positions in the batch
    tokens: Tensor  # [live, K]
    parents: Tensor  # [live, K], slots in the beam before
    log_probs: Tensor  # [live, K]
    attention: Tensor | None  # [live, K before, S]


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


@torch.inference_mode()
def beam_search(
    model: Stepper, source: Tensor, lengths: Tensor, caps: Tensor, options: SearchOptions
) -> list[list[Hypothesis]]:
    """Each sentence's `nbest` hypotheses, best first. caps [B] bounds their tokens, EOS included."""
    device, batch = source.device, len(source)
    banned = torch.tensor([PAD, BOS] if options.allow_unknown else [PAD, BOS, UNK], device=device)
    state = model.start(source, lengths)
    live, caps = torch.arange(batch, device=device), caps.to(device)
    tokens = torch.full((batch, 1), BOS, device=device)
    prefixes = torch.zeros(batch, 1, device=device)
    finished_count = torch.zeros(batch, dtype=torch.long, device=device)
    # The best ends so far: their ranks, and where they stand in the history as step x width + slot.
    ranks = torch.full((batch, options.nbest), -torch.inf, dtype=torch.float64, device=device)
    places = torch.zeros(batch, options.nbest, dtype=torch.long, device=device)
    history: list[_Step] = []
    while True:
        length, beam = len(history) + 1, tokens.shape[1]
        log_probs, state, attention = model.step(tokens.flatten(), state)
        log_probs = log_probs.index_fill_(1, banned, -torch.inf).unflatten(0, (-1, beam))
        totals, parents, tokens = best_continuations(log_probs, prefixes, options.width)
        kept = (
            attention.unflatten(0, (-1, beam)) if options.keep_attention and attention is not None else None
        )
        history.append(_Step(live, tokens, parents, totals, kept))
        rows = parents + beam * torch.arange(len(live), device=device)[:, None]

        at_cap, finished = caps <= length, tokens == EOS
        ended = finished | at_cap[:, None]
        prefixes = totals.masked_fill(ended, -torch.inf)
        going = None
        if ended.any():
            rank = (totals.double() / options.divisor(length)).masked_fill(~ended, -torch.inf)
            rank = torch.where(finished, rank, rank - _UNFINISHED)
            place = (length - 1) * options.width + torch.arange(rank.shape[1], device=device).expand_as(rank)
            best, order = torch.cat([ranks[live], rank], 1).topk(options.nbest)
            ranks[live], places[live] = best, torch.cat([places[live], place], 1).gather(1, order)
            finished_count += (finished & totals.isfinite()).sum(1)
        # Log-probabilities only fall, so the cap's divisor bounds what the beam can still reach. Once a
        # beam's worth of hypotheses has finished, the best of the beam must lead as it stands.
        horizon = torch.where(finished_count >= options.width, length, caps).double()
        promising = prefixes.amax(1) / options.divisor(horizon) > ranks[live, -1]
        if not promising.all():
            going = promising.nonzero()[:, 0]
            if len(going) == 0:
                return _trace_back(history, ranks, places, options)
            live, caps, finished_count = live[going], caps[going], finished_count[going]
            tokens, prefixes, rows = tokens[going], prefixes[going], rows[going]
        if going is not None or options.width > 1:
            state = model.reorder(state, rows.flatten(), going)


def _trace_back(
    history: list[_Step], ranks: Tensor, places: Tensor, options: SearchOptions
) -> list[list[Hypothesis]]:
    last_steps, slots = places // options.width, places % options.width  # [B, nbest]
    tokens = places.new_zeros(*places.shape, len(history))
    log_probs = torch.zeros_like(ranks)
    first = history[0].attention
    attention = None if first is None else first.new_zeros(*tokens.shape, first.shape[-1])
    for index, step in reversed(list(enumerate(history))):
        live = step.sentences
        begun = last_steps[live] >= index
        slot = slots[live] * begun
        tokens[live, :, index] = step.tokens.gather(1, slot)
        log_probs[live] += torch.where(last_steps[live] == index, step.log_probs.gather(1, slot), 0)
        parent = step.parents.gather(1, slot)
        slots[live] = torch.where(begun, parent, slots[live])
        if attention is not None and step.attention is not None:
            attention[live, :, index] = step.attention.take_along_dim(parent[..., None], 1)

    results: list[list[Hypothesis]] = [[] for _ in ranks]
    columns = ranks.tolist(), (last_steps + 1).tolist(), log_probs.tolist(), tokens.tolist()
    for sentence, entries in enumerate(zip(*columns, strict=True)):
        for entry, (rank, length, log_prob, words) in enumerate(zip(*entries, strict=True)):
            if rank > -torch.inf:
                finished = words[length - 1] == EOS
                weights = None if attention is None else attention[sentence, entry, :length].cpu().clone()
                score = log_prob / options.divisor(length)
                results[sentence].append(
                    Hypothesis(words[: length - finished], score, log_prob, finished, weights)
                )
    return results
