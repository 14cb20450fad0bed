"""Several networks as one model for the search.

Shapes: M members, N hypotheses, H units, V words.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_modules.decoding.search import Combine, Stepper
from lightning_modules.kernels.networks import LstmKernel
from lightning_modules.kernels.products import add_product_, product
from lightning_modules.layers.lstm import Lstm, LstmDecoder
from lightning_modules.layers.network import Network, State


def joined(
    members: Sequence[Network], widths: Sequence[int] | None = None, combine: Combine = "probability"
) -> Stepper:
    """Members share the source, unless `widths` cuts it into one run of columns for each."""
    if LstmStack.suits(members):
        return LstmStack(members, widths, combine)
    return members[0] if len(members) == 1 else Ensemble(members, widths, combine)


class Ensemble:
    """Members of any kinds, which step one after another."""

    def __init__(
        self,
        members: Sequence[Network],
        widths: Sequence[int] | None = None,
        combine: Combine = "probability",
    ) -> None:
        self.members, self.widths, self.combine = list(members), widths, combine

    def start(self, source: Tensor, lengths: Tensor) -> Any:
        sources = source.split(list(self.widths), 1) if self.widths else [source] * len(self.members)
        return [member.start(part, lengths) for member, part in zip(self.members, sources, strict=True)]

    def step(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any, Tensor | None]:
        steps = [member.advance(tokens, before) for member, before in zip(self.members, state, strict=True)]
        features, states, attentions = zip(*steps, strict=True)
        attending = [attention for attention in attentions if attention is not None]
        return self._log_probs(features), states, torch.stack(attending).mean(0) if attending else None

    def reorder(self, state: Any, rows: Tensor, sentences: Tensor | None = None) -> Any:
        return [
            member.reorder(part, rows, sentences) for member, part in zip(self.members, state, strict=True)
        ]

    def _log_probs(self, features: Iterable[Tensor]) -> Tensor:
        """Each member's features -> [N, V]. A mean of log-probabilities is not normalised again."""
        count = len(self.members)
        in_logs = count == 1 or self.combine == "log-probability"
        logits = (member.output(own) for member, own in zip(self.members, features, strict=True))
        terms = (own.log_softmax(-1) if in_logs else own.softmax(-1) for own in logits)
        total = next(terms)
        for term in terms:
            total.add_(term)
        if count > 1:
            total.div_(count)
        return total if in_logs else total.log_()


def _only_lstm(network: Network) -> Any:
    """None unless the network runs with its kernel, and its decoder is an LSTM and nothing more."""
    if not isinstance(network, LstmKernel) or hasattr(network, "attend") or network.training:
        return None
    lstm = network.writer.lstm if isinstance(network.writer, LstmDecoder) else None
    return lstm if isinstance(lstm, Lstm) else None


class _StackState(NamedTuple):
    h: Sequence[Tensor]  # for each layer, [M, rows of the last step, H]
    c: Sequence[Tensor]
    parents: Tensor  # [N], each hypothesis's row in those


class LstmStack(Ensemble):
    """LSTM decoders of one shape, which step together on a CPU.

    A beam's hypotheses share parents and last words, so each of those is multiplied only once.
    """

    @classmethod
    @torch.no_grad()
    def suits(cls, members: Sequence[Network]) -> bool:
        """Whether they are such decoders, and a step of theirs agrees with this one."""
        lstms = [_only_lstm(member) for member in members]
        if None in lstms:
            return False
        shapes, weight = {(lstm.num_layers, lstm.hidden_size) for lstm in lstms}, members[0].output.weight
        if len(shapes) > 1 or not weight.is_cpu:
            return False
        ((layers, units),), tokens = shapes, torch.arange(4)
        shape = 2, layers, len(members), len(tokens), units
        h, c = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=weight.dtype)
        stacked = cls(members)._advance(tokens, _StackState(list(h), list(c), tokens))
        for place, member in enumerate(members):
            features, _, _ = member.advance(tokens, State((h[:, place], c[:, place])))
            if not torch.allclose(features, stacked.h[-1][place], atol=1e-5):
                return False
        return True

    def start(self, source: Tensor, lengths: Tensor) -> _StackState:
        states = [state.hypotheses for state in super().start(source, lengths)]
        h, c = (list(torch.stack(parts, 1)) for parts in zip(*states, strict=True))
        return _StackState(h, c, torch.arange(len(source)))

    def step(self, tokens: Tensor, state: _StackState) -> tuple[Tensor, _StackState, None]:
        state = self._advance(tokens, state)
        return self._log_probs(state.h[-1]), state, None

    def reorder(self, state: _StackState, rows: Tensor, sentences: Tensor | None = None) -> _StackState:
        return state._replace(parents=state.parents[rows])

    @torch.no_grad()
    def _advance(self, tokens: Tensor, state: _StackState) -> _StackState:
        parents, parent_of = state.parents.unique(return_inverse=True)
        words, word_of = tokens.unique(return_inverse=True)
        new_h: list[Tensor] = []
        new_c: list[Tensor] = []
        for layer, (h, c) in enumerate(zip(state.h, state.c, strict=True)):
            gates = h.new_empty(len(h), len(tokens), 4 * h.shape[-1])  # [M, N, 4H]
            for place, member in enumerate(self.members):
                writer: Any = member.writer
                W, U, input_bias, bias = writer.lstm.all_weights[layer]
                recurrent = product(h[place].index_select(0, parents), U.T, input_bias + bias)
                torch.index_select(recurrent, 0, parent_of, out=gates[place])
                if layer:
                    add_product_(gates[place], new_h[-1][place], W.T)
                else:
                    gates[place].add_(product(writer.embedding(words), W.T).index_select(0, word_of))
            # tanh(x) = 2 sigmoid(2x) - 1, which is quicker.
            i, f, g, o = gates.chunk(4, -1)
            g.mul_(2)
            gates.sigmoid_()
            new_c.append(c.index_select(1, state.parents).mul_(f).addcmul_(i, g, value=2).sub_(i))
            new_h.append(new_c[-1].mul(2).sigmoid_().mul_(2).sub_(1).mul_(o))
        return _StackState(new_h, new_c, torch.arange(len(tokens)))
