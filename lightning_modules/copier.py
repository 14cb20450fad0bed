"""The small encoder-decoder of the reverse-copy study: one LSTM layer a side and one shared embedding.

With `attention`, it is Luong, Pham and Manning's (2015) global dot-product model without input feeding:
    alpha_t = softmax_j(s_t . h_j),  c_t = sum_j alpha_tj h_j,  p(y_t) = softmax(W_s tanh(W_c [c_t; s_t]))
"""

from typing import Any

import torch
from torch import Tensor, nn

from lightning_modules.kernels.networks import LstmKernel
from lightning_modules.layers.lstm import Lstm, LstmDecoder
from lightning_modules.layers.network import Network, State, padding_bias
from lightning_modules.settings import CopierSettings
from lightning_modules.systems import on_first_use


class CopierNetwork(Network):
    def __init__(self, words: int, settings: CopierSettings) -> None:
        super().__init__()
        E, H = settings.embedding, settings.hidden
        self.reader = Lstm(E, H // 2, bidirectional=True) if settings.bidirectional else Lstm(E, H)  # encodes
        self.writer = LstmDecoder(words, E, H, 1, 0.0)
        self.combiner = nn.Linear(2 * H, H) if settings.attention else None  # W_c
        self.output = nn.Linear(H, words)  # W_s

    def start(self, source: Tensor, lengths: Tensor) -> State:
        h, last = self.reader.read(self.writer.embedding(source.T), lengths)  # h [S, B, H]
        if self.reader.bidirectional:  # h and c, each [2, B, H / 2] -> [1, B, H]
            last = torch.cat(last[0].split(1), -1), torch.cat(last[1].split(1), -1)
        if self.combiner is None:
            return State(last)
        h = h.transpose(0, 1).contiguous()  # [B, S, H]
        return State(last, (h, padding_bias(lengths, h)))

    def attend(self, s: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """A sentence's Q decoder states s [B, Q, H] -> the features [B, Q, H] and alpha [B, Q, S]."""
        assert self.combiner is not None
        h, padding = state.sentences
        alpha = torch.baddbmm(padding[:, None], s, h.mT).softmax(-1, dtype=h.dtype)
        return torch.tanh(self.combiner(torch.cat([alpha @ h, s], -1))), alpha

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        (s,), last = self.writer(tokens[None], state.hypotheses)  # s [N, H]
        if self.combiner is None:
            return s, State(last), None
        features, alpha = self.attend(s.unflatten(0, (len(state.sentences[0]), -1)), state)
        return features.flatten(0, 1), State(last, state.sentences), alpha.flatten(0, 1)


def _lightning_module() -> type:
    from lightning_modules.training.base import Seq2SeqModule

    class Copier(Seq2SeqModule):
        """The small LSTM of the reverse-copy study."""

        task = "reverse-copy"
        network_type = CopierNetwork
        settings_type = CopierSettings

        def __init__(self, words: int, **options: Any) -> None:
            super().__init__({"words": words}, **options)

    return Copier


class FastCopierNetwork(LstmKernel, CopierNetwork):
    """Computes the same, faster. It is used only if it agrees with the code above."""


__getattr__ = on_first_use("Copier", _lightning_module)  # translating needs no Lightning
