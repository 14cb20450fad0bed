"""Searches, and scores given translations, in batches whose memory is bounded at every beam width."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import padded
from datamodules.tokens import BOS, EOS
from lightning_modules.decoding.ensemble import joined
from lightning_modules.decoding.search import BeamSearch, Hypothesis, SearchOptions, Stepper
from lightning_modules.layers.network import Network, to_device
from lightning_modules.precision import in_float32

Tokens = Sequence[int]
Progress = Callable[[int, int], object]

# The numbers in a step's largest tensor: a CPU wants them near its cache, and a GPU wants large products.
_CPU_NUMBERS = 1 << 21
_GPU_NUMBERS = 1 << 26
_FEWEST_ROWS = 192  # below this, reading the weights costs more than using them
_MOST_NUMBERS = 1 << 27
# A CPU pays for padding, so a batch ends where sources fall below this share of its longest.
_SHORTEST_SHARE = 0.6
_FEWEST_ROWS_TO_SPLIT = 48


def length_caps(members: Sequence[Network], lengths: Tensor, options: SearchOptions) -> Tensor:
    """Source lengths [B] -> the most tokens [B] that the search may write, EOS included."""
    if options.max_length is not None:
        return torch.full_like(lengths, options.max_length)
    return torch.stack([member.length_caps(lengths) for member in members]).amax(0)


def groups(network: Network, lengths: Sequence[int], width: int) -> Iterator[list[int]]:
    """Positions of the sources that are not empty, longest first, in batches for a beam of `width`."""
    order = sorted((i for i, length in enumerate(lengths) if length), key=lambda i: -lengths[i])
    on_gpu = not network.output.weight.is_cpu
    budget = _GPU_NUMBERS if on_gpu else _CPU_NUMBERS
    fewest = math.ceil(_FEWEST_ROWS_TO_SPLIT / width)
    begin = 0
    while begin < len(order):
        per_row = network.step_numbers(lengths[order[begin]])
        rows = min(max(budget // per_row, _FEWEST_ROWS), _MOST_NUMBERS // per_row)
        group = order[begin : begin + max(1, rows // width)]
        alike = max(fewest, sum(lengths[i] >= _SHORTEST_SHARE * lengths[group[0]] for i in group))
        if not on_gpu and len(order) - begin - alike >= fewest:
            group = group[:alike]
        yield group
        begin += len(group)


def search_all(
    members: Sequence[Network],
    sources: Sequence[Tokens] | np.ndarray,
    options: SearchOptions,
    progress: Progress | None = None,
    widths: Sequence[int] | None = None,
) -> list[list[Hypothesis]]:
    """`sources` holds token lists, or CNN features as one array. An empty source gets no hypothesis."""
    return search_under([options.alpha], members, sources, options, progress, widths)[0]


@in_float32()
def search_under(
    alphas: Sequence[float],
    members: Sequence[Network],
    sources: Sequence[Tokens] | np.ndarray,
    options: SearchOptions,
    progress: Progress | None = None,
    widths: Sequence[int] | None = None,
) -> list[list[list[Hypothesis]]]:
    """`search_all` under each of several length penalties, for the cost of one."""
    first, model = members[0], joined(members, widths, options.combine)
    sizes = [1] * len(sources) if isinstance(sources, np.ndarray) else [len(source) for source in sources]
    found: list[list[list[Hypothesis]]] = [[[] for _ in sizes] for _ in alphas]
    done = 0
    for group in groups(first, sizes, options.width):
        values = sources[group] if isinstance(sources, np.ndarray) else padded([sources[i] for i in group])[0]
        source = to_device(torch.from_numpy(values), first.output.weight.device)
        lengths = torch.tensor([sizes[index] for index in group])
        search = BeamSearch(model, source, lengths, length_caps(members, lengths, options), options)
        for lists, results in zip(found, search.run_under(alphas), strict=True):
            for index, hypotheses in zip(group, results, strict=True):
                lists[index] = hypotheses
        done += len(group)
        if progress is not None:
            progress(done, len(sizes))
    return found


def count_capped(found: Sequence[list[Hypothesis]]) -> int:
    """How many of these outputs the length cap decided."""
    return sum(hypotheses[0].reached_cap for hypotheses in found if hypotheses)


def score_candidates(
    members: Sequence[Network],
    sources: Sequence[Tokens],
    candidates: Sequence[Sequence[Tokens]],
    progress: Progress | None = None,
) -> list[list[float]]:
    """log p(candidate and EOS | source), shaped like `candidates`."""
    scores: list[list[float]] = [[] for _ in sources]
    for done, (index, log_probs) in enumerate(token_scores(members, sources, candidates), 1):
        scores[index] = log_probs.sum(1).tolist()
        if progress is not None:
            progress(done, len(sources))
    return scores


def token_scores(
    members: Sequence[Network], sources: Sequence[Tokens], candidates: Sequence[Sequence[Tokens]]
) -> Iterator[tuple[int, np.ndarray]]:
    """A source's position, and the log-probabilities [C, T] of its candidates' tokens and EOS, then zeros."""
    model, device = joined(members), members[0].output.weight.device
    # A batch is as wide as its longest list, so it takes lists within a factor of two.
    bits = [len(listed).bit_length() for listed in candidates]
    for band in sorted(set(bits) - {0}):
        # An empty source is read as EOS alone, so it has a length of one like any other.
        sizes = [len(source) + 1 if own == band else 0 for source, own in zip(sources, bits, strict=True)]
        width = max(len(listed) for listed, size in zip(candidates, sizes, strict=True) if size)
        for group in groups(members[0], sizes, width):
            lists = [candidates[index] for index in group]
            scores = _walk(model, [sources[index] for index in group], lists, device)
            yield from zip(group, np.split(scores, np.cumsum([*map(len, lists)])[:-1]), strict=True)


@torch.inference_mode()
@in_float32()
def _walk(
    model: Stepper, sources: list[Tokens], candidates: list[Sequence[Tokens]], device: torch.device
) -> np.ndarray:
    """Steps through the tree of prefixes level by level, as a beam whose words are given."""

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(device)

    words, lengths = padded([[*tokens, EOS] for listed in candidates for tokens in listed])  # [C, T], [C]
    source, source_lengths = padded(sources)
    state = model.start(tensor(source), torch.from_numpy(source_lengths))
    scores = np.zeros(words.shape)
    going = np.arange(len(words))  # the candidates that have not ended
    rows = np.repeat(np.arange(len(sources)), [len(listed) for listed in candidates])  # their prefixes
    tokens, beam, sentences = np.full(len(sources), BOS), 1, len(sources)
    for position in range(words.shape[1]):
        log_probs, state, _ = model.step(tensor(tokens), state)
        chosen = words[going, position]
        scores[going, position] = log_probs[tensor(rows), tensor(chosen)].cpu().numpy()
        longer = lengths[going] > position + 1
        if not longer.any():
            break
        going, size = going[longer], log_probs.shape[1]
        prefixes, prefix_of = np.unique(rows[longer] * size + chosen[longer], return_inverse=True)
        parents, last_words = np.divmod(prefixes, size)
        kept, firsts, counts = np.unique(parents // beam, return_index=True, return_counts=True)
        beam = int(counts.max())
        # Every sentence needs as many rows as the widest, so the others repeat their last prefix.
        filled = (firsts[:, None] + np.minimum(np.arange(beam), counts[:, None] - 1)).ravel()
        prefix_rows = np.arange(len(prefixes)) + np.repeat(np.arange(len(kept)) * beam - firsts, counts)
        state = model.reorder(state, tensor(parents[filled]), tensor(kept) if len(kept) < sentences else None)
        tokens, rows, sentences = last_words[filled], prefix_rows[prefix_of], len(kept)
    return scores
