"""Cho et al. (2014), "Learning Phrase Representations using RNN Encoder-Decoder", and SSST-8's RNNenc.

    c = the encoder's last state,  h_0 = tanh(V c)
    h_t = gated(y_{t-1}, h_{t-1}; C c)                     layers/gated.py has the unit's equations
    p(y_t) = softmax(G maxout(O_h h_t + O_y y_{t-1} + O_c c))

The decoder uses the main text's gated unit, and c is the last state itself, as in the released code.
Bahdanau et al.'s baseline, RNNencdec, is this network with their convention for z.
"""

import torch
from torch import Tensor, nn

from lightning_modules.kernels.networks import SummaryKernel
from lightning_modules.layers.gated import GatedEncoder, GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.network import Network, State, reading_order, to_device
from lightning_modules.settings import ChoSettings
from lightning_modules.systems import on_first_use


class ChoNetwork(Network):
    def __init__(self, source_words: int, target_words: int, settings: ChoSettings) -> None:
        super().__init__()
        E, H, M, rank = settings.embedding, settings.hidden, settings.maxout, settings.output_rank
        directions = 2 if settings.reader in ("bidirectional", "doubled") else 1
        width = H // 2 if settings.reader == "bidirectional" else H  # of each direction
        summary = directions * width
        fed = summary if settings.summary == "every-step" else 0
        self.reverse_source = settings.reader == "reversed"
        self.source_embedding = nn.Embedding(source_words, E)
        self.target_embedding = nn.Embedding(target_words, E)
        self.reader = GatedEncoder(E, width, directions, settings.z_keeps)
        self.first_state = nn.Linear(summary, H)  # V
        self.writer = GatedUnit(E, H, settings.z_keeps)  # the decoder
        self.summary_drive = nn.Linear(fed, 3 * H, bias=False) if fed else None  # C_z, C_r, C
        self.readout = MaxoutReadout(H + E + fed, M, settings.dropout)  # O_h, O_y, O_c
        self.factor = nn.Linear(M, rank, bias=False) if rank else nn.Identity()  # G_r, where G = G_l G_r
        self.output = nn.Linear(rank or M, target_words)  # G, or G_l
        self.dropout = nn.Dropout(settings.dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        x = self.source_embedding(reading_order(source, lengths, self.reverse_source))  # [S + 1, B, E]
        forward, *backward = self.reader(self.dropout(x), lengths + 1)  # each [S + 1, B, width]
        last = forward[to_device(lengths, x.device), torch.arange(len(lengths), device=x.device)]
        c = torch.cat([last, *(states[0] for states in backward)], -1)  # [B, summary]
        every_step = () if self.summary_drive is None else (c, self.summary_drive(c))
        h_0 = torch.tanh(self.first_state(c))  # [B, H]
        return State((h_0,), every_step)

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        y = self.dropout(embed_previous(self.target_embedding, tokens))  # [N, E]
        (h,) = state.hypotheses  # [N, H]
        if self.summary_drive is None:
            h = self.writer(y, h)
            s = self.readout(h, y)
        else:
            c, C_c = state.per_hypothesis()
            h = self.writer(y, h, C_c)
            s = self.readout(h, y, c)  # [N, M]
        return self.factor(s), State((h,), state.sentences), None


def _lightning_module() -> type:
    from lightning_modules.training.base import TranslationModule

    class Cho(TranslationModule):
        """The gated encoder-decoder of Cho et al. (2014)."""

        network_type = ChoNetwork
        settings_type = ChoSettings

    return Cho


class FastChoNetwork(SummaryKernel, ChoNetwork):
    """Computes the same, faster. It is used only if it agrees with the code above."""


__getattr__ = on_first_use("Cho", _lightning_module)  # translating needs no Lightning
