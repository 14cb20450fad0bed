"""The log-probabilities of given translations. Those of one source share the work on common prefixes."""

from collections.abc import Sequence

import numpy as np
import torch

from datamodules.batching.batch import padded
from datamodules.tokens import BOS, EOS
from lightning_modules.decoding.batches import Progress, groups, joined
from lightning_modules.decoding.search import Stepper
from lightning_modules.layers.network import Network
from lightning_modules.precision import without_tf32

Tokens = Sequence[int]


@without_tf32()
def score_candidates(
    members: Sequence[Network],
    sources: Sequence[Tokens],
    candidates: Sequence[Sequence[Tokens]],
    progress: Progress | None = None,
) -> list[list[float]]:
    """log p(candidate and EOS | source), shaped like `candidates`."""
    scores: list[list[float]] = [[] for _ in sources]
    # An empty source is read as EOS alone, so it has a length of one like any other.
    sizes = [len(source) + 1 if listed else 0 for source, listed in zip(sources, candidates, strict=True)]
    device, done = members[0].output.weight.device, 0
    for group in groups(members[0], sizes, max(map(len, candidates), default=1) or 1):
        totals = iter(
            _walk(joined(members), [sources[i] for i in group], [candidates[i] for i in group], device)
        )
        for index in group:
            scores[index] = [next(totals) for _ in candidates[index]]
        done += len(group)
        if progress is not None:
            progress(done, len(sources))
    return scores


@torch.inference_mode()
def _walk(
    model: Stepper, sources: list[Tokens], candidates: list[Sequence[Tokens]], device: torch.device
) -> list[float]:
    """Steps through the tree of prefixes level by level, as a beam whose words are given."""

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(device)

    words, lengths = padded([[*tokens, EOS] for listed in candidates for tokens in listed])  # [C, T], [C]
    source, source_lengths = padded(sources)
    state = model.start(tensor(source), torch.from_numpy(source_lengths))
    totals = np.zeros(len(words))
    going = np.arange(len(words))  # the candidates that have not ended
    rows = np.repeat(np.arange(len(sources)), [len(listed) for listed in candidates])  # their prefixes
    tokens, beam, sentences = np.full(len(sources), BOS), 1, len(sources)
    for position in range(words.shape[1]):
        log_probs, state, _ = model.step(tensor(tokens), state)
        chosen = words[going, position]
        totals[going] += log_probs[tensor(rows), tensor(chosen)].cpu().numpy()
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
    return totals.tolist()
