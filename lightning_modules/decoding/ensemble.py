"""Several networks that the search treats as one, by averaging their probabilities."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_modules.layers.network import Network, State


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
