"""Runs the search over any number of sources, in batches whose memory is bounded at every beam width."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from datamodules.batching.batch import padded
from lightning_modules.decoding.search import Hypothesis, SearchOptions, Stepper, beam_search
from lightning_modules.layers.network import Network, State, to_device
from lightning_modules.precision import without_tf32

Progress = Callable[[int, int], object]

# The numbers in a step's largest tensor: a CPU wants them near its cache, and a GPU wants large products.
_CPU_NUMBERS = 1 << 21
_GPU_NUMBERS = 1 << 26
_FEWEST_ROWS = 192  # below this, reading the weights costs more than using them
_MOST_NUMBERS = 1 << 27
# A CPU pays for padding, so a batch ends where sources fall below this share of its longest.
_SHORTEST_SHARE = 0.6
_FEWEST_ROWS_TO_SPLIT = 48


class Ensemble:
    """Members share the source, unless `widths` cuts it into one run of columns for each."""

    def __init__(self, members: Sequence[Network], widths: Sequence[int] | None = None) -> None:
        self.members, self.widths = list(members), widths

    def start(self, source: Tensor, lengths: Tensor) -> list[State]:
        sources = source.split(list(self.widths), 1) if self.widths else [source] * len(self.members)
        return [member.start(part, lengths) for member, part in zip(self.members, sources, strict=True)]

    def step(self, tokens: Tensor, state: list[State]) -> tuple[Tensor, list[State], Tensor | None]:
        total, states, attentions = None, [], []
        for member, before in zip(self.members, state, strict=True):
            features, after, attention = member.advance(tokens, before)
            probs = member.output(features).softmax(-1)  # [N, V]
            total = probs if total is None else total.add_(probs)
            states.append(after)
            if attention is not None:
                attentions.append(attention)
        assert total is not None
        mean_attention = torch.stack(attentions).mean(0) if attentions else None
        return total.div_(len(self.members)).log_(), states, mean_attention

    def reorder(self, state: list[State], rows: Tensor, sentences: Tensor | None = None) -> list[State]:
        return [
            member.reorder(part, rows, sentences) for member, part in zip(self.members, state, strict=True)
        ]


def joined(members: Sequence[Network], widths: Sequence[int] | None = None) -> Stepper:
    return members[0] if len(members) == 1 else Ensemble(members, widths)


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


@without_tf32()
def search_all(
    members: Sequence[Network],
    sources: Sequence[Sequence[int]] | np.ndarray,
    options: SearchOptions,
    progress: Progress | None = None,
    widths: Sequence[int] | None = None,
) -> list[list[Hypothesis]]:
    """`sources` holds token lists, or CNN features as one array. An empty source gets no hypothesis."""
    first, model = members[0], joined(members, widths)
    sizes = [1] * len(sources) if isinstance(sources, np.ndarray) else [len(source) for source in sources]
    found: list[list[Hypothesis]] = [[] for _ in sizes]
    done = 0
    for group in groups(first, sizes, options.width):
        values = sources[group] if isinstance(sources, np.ndarray) else padded([sources[i] for i in group])[0]
        source = to_device(torch.from_numpy(values), first.output.weight.device)
        lengths = torch.tensor([sizes[index] for index in group])
        results = beam_search(model, source, lengths, length_caps(members, lengths, options), options)
        for index, hypotheses in zip(group, results, strict=True):
            found[index] = hypotheses
        done += len(group)
        if progress is not None:
            progress(done, len(sizes))
    return found


def count_capped(found: Sequence[list[Hypothesis]]) -> int:
    """How many of these outputs the length cap decided."""
    return sum(hypotheses[0].reached_cap for hypotheses in found if hypotheses)


def cap_warning(capped: int, total: int) -> str:
    return (
        f"The search reached its length cap in {capped:,} of {total:,} outputs. They may be "
        "incomplete, unless the model was repeating itself. --max-length (max_length in Python) sets it."
    )
