"""Several networks as one model for the search.

Shapes: N hypotheses, H units, V words.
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
    if all(map(LstmStack.suits, members)):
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
    members: Sequence[Any]  # each one's h and c, which for each layer are [rows of the last step, H]
    parents: Tensor  # [N], each hypothesis's row in those


class LstmStack(Ensemble):
    """LSTM decoders on a CPU. A beam's hypotheses share parents and last words, so each is multiplied once.

    One member takes its whole step before the next, which keeps its numbers in the cache.
    """

    @classmethod
    @torch.no_grad()
    def suits(cls, member: Network) -> bool:
        """Whether it is such a decoder, and a step of its own agrees with this one."""
        lstm, weight, tokens = _only_lstm(member), member.output.weight, torch.arange(4)
        if lstm is None or not weight.is_cpu:
            return False
        shape = 2, lstm.num_layers, len(tokens), lstm.hidden_size
        h, c = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=weight.dtype)
        ours = cls([member]).step(tokens, _StackState([(h, c)], tokens))[0]
        return torch.allclose(ours, member.step(tokens, State((h, c)))[0], atol=1e-4)

    def start(self, source: Tensor, lengths: Tensor) -> _StackState:
        states = [state.hypotheses for state in super().start(source, lengths)]
        return _StackState(states, torch.arange(len(source)))

    def reorder(self, state: _StackState, rows: Tensor, sentences: Tensor | None = None) -> _StackState:
        return state._replace(parents=state.parents[rows])

    @torch.no_grad()
    def step(self, tokens: Tensor, state: _StackState) -> tuple[Tensor, _StackState, None]:
        parents, parent_of = state.parents.unique(return_inverse=True)
        words, word_of = tokens.unique(return_inverse=True)

        def advance(writer: Any, hs: Sequence[Tensor], cs: Sequence[Tensor]) -> tuple[list[Tensor], ...]:
            new_h: list[Tensor] = []
            new_c: list[Tensor] = []
            for (W, U, input_bias, bias), h, c in zip(writer.lstm.all_weights, hs, cs, strict=True):
                gates = product(h.index_select(0, parents), U.T, input_bias + bias).index_select(0, parent_of)
                if new_h:
                    add_product_(gates, new_h[-1], W.T)  # [N, 4H]
                else:
                    gates.add_(product(writer.embedding(words), W.T).index_select(0, word_of))
                i, f, g, o = gates.chunk(4, -1)
                g.mul_(2)  # tanh(x) = 2 sigmoid(2x) - 1, which is quicker
                gates.sigmoid_()
                new_c.append(c.index_select(0, state.parents).mul_(f).addcmul_(i, g, value=2).sub_(i))
                new_h.append(new_c[-1].mul(2).sigmoid_().mul_(2).sub_(1).mul_(o))
            return new_h, new_c

        after = [advance(one.writer, *own) for one, own in zip(self.members, state.members, strict=True)]
        return self._log_probs(h[-1] for h, _ in after), _StackState(after, torch.arange(len(tokens))), None
