"""What the DataModules hand to the LightningModules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from datamodules.tokens import BOS, EOS, PAD


@dataclass(frozen=True)
class Batch:
    """One rank's share of a global batch. Indices are made here so that no step waits for a GPU."""

    source: Tensor  # ids [B, S], CNN features [B, F] or pixels [B, 3, height, width]
    lengths: Tensor  # of the sources [B]; stays on the CPU
    previous: Tensor  # the word before each target position [T, B]
    positions: Tensor  # the flat positions of T x B that are not padding [n]
    targets: Tensor  # the words there, EOS included [n]
    sentences: int = 0  # in the global batch
    tokens: int = 0  # target tokens in the global batch
    shares: int = 1  # how many parts the global batch has, over ranks and accumulated passes
    epoch: float = 0.0  # passes over the data before this batch
    filler: bool = False  # keeps a rank that has no share in step with the others, and counts for nothing
    references: Sequence[Sequence[str]] = ()  # validation: per row; empty where a row is not to be decoded
    decode: Callable[[list[int]], str] | None = None  # validation: target ids -> text

    @staticmethod
    def from_pairs(pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> "Batch":
        """A `collate_fn` for (source ids, target ids), as a vocabulary's `encode` gives them."""
        sources, targets = zip(*pairs, strict=True)
        return make_batch(*padded(sources), *padded(targets))

    def _map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        moved: dict[str, Any] = {
            name: change(getattr(self, name)) for name in ("source", "previous", "positions", "targets")
        }
        return replace(self, **moved)

    def to(self, device: torch.device | str, non_blocking: bool = False) -> "Batch":
        """A copy to a CUDA device never blocks: Lightning asks for that only of bare tensors."""
        if self.source.device == torch.device(device):
            return self
        non_blocking = non_blocking or torch.device(device).type == "cuda"
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> "Batch":
        return self._map(Tensor.pin_memory)


def padded(sentences: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    """Token lists -> ids [B, longest] and lengths [B]."""
    lengths = np.array([len(sentence) for sentence in sentences], dtype=np.int64)
    ids = np.full((len(sentences), lengths.max(initial=0)), PAD, dtype=np.int64)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = [token for sentence in sentences for token in sentence]
    return ids, lengths


def make_batch(
    source: np.ndarray | Tensor,
    lengths: np.ndarray,
    target: np.ndarray,
    target_lengths: np.ndarray,
    **facts: Any,
) -> Batch:
    """target [B, T] is padded and has no EOS; `facts` are Batch's other fields."""
    width, rows = int(target_lengths.max()), len(target)
    words = np.full((width + 2, rows), PAD, dtype=np.int64)
    words[0], words[1:-1] = BOS, target[:, :width].T
    words[target_lengths.astype(np.int64) + 1, np.arange(rows)] = EOS
    positions = np.flatnonzero(np.arange(width + 1)[:, None] <= target_lengths)
    return Batch(
        torch.as_tensor(source),
        torch.from_numpy(lengths.astype(np.int64)),
        torch.from_numpy(words[:-1]),
        torch.from_numpy(positions),
        torch.from_numpy(words[1:].ravel()[positions]),
        **{"sentences": rows, "tokens": len(positions), **facts},
    )
