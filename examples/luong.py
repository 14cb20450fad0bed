"""Luong, Pham and Manning (2015), "Effective Approaches to Attention-based Neural Machine Translation".

Global attention with the "general" score, and input feeding:

    h_t = LSTM([y_{t-1}; h~_{t-1}], h_{t-1})
    a_t = softmax_s(h_t . W_a hbar_s),  c_t = sum_s a_t(s) hbar_s
    h~_t = tanh(W_c [c_t; h_t]),  p(y_t) = softmax(W_s h~_t)

Departure: one LSTM layer a side, with a bidirectional encoder in place of a reversed source.

    python reproduce.py train luong --plugin examples/luong.py --test
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lightning_modules import (
    Count,
    Lstm,
    ModelSettings,
    Network,
    Probability,
    State,
    TranslationModule,
    padding_bias,
    reading_order,
    register_system,
)


@dataclass(frozen=True, kw_only=True)
class LuongSettings(ModelSettings):
    embedding: Count = 128
    """The width of a word's vector."""
    hidden: Count = 96
    """The cells of each direction of the encoder. The decoder has twice as many."""
    dropout: Probability = 0.15
    """Dropout on the embeddings and on h~."""


class LuongNetwork(Network):
    def __init__(self, source_words: int, target_words: int, settings: LuongSettings) -> None:
        super().__init__()
        E, H = settings.embedding, 2 * settings.hidden
        self.source_embedding = nn.Embedding(source_words, E)
        self.target_embedding = nn.Embedding(target_words, E)
        self.encoder = Lstm(E, H // 2, bidirectional=True)
        self.decoder = nn.LSTMCell(E + H, H)
        self.W_a = nn.Linear(H, H, bias=False)
        self.W_c = nn.Linear(2 * H, H, bias=False)
        self.output = nn.Linear(H, target_words)  # W_s
        self.dropout = nn.Dropout(settings.dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        x = self.dropout(self.source_embedding(reading_order(source, lengths)))  # [S + 1, B, E], with EOS
        hbar, last = self.encoder.read(x, lengths + 1)
        hbar = hbar.transpose(0, 1).contiguous()  # [B, S + 1, H]
        h, cell = (torch.cat([forward, backward], -1) for forward, backward in last)  # each [B, H]
        return State((h, cell, torch.zeros_like(h)), (hbar, self.W_a(hbar), padding_bias(lengths + 1, hbar)))

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor]:
        h, cell, h_tilde = state.hypotheses  # each [N, H]
        hbar, W_a_hbar, padding = state.per_hypothesis()
        y = self.dropout(self.target_embedding(tokens))  # [N, E]
        h, cell = self.decoder(torch.cat([y, h_tilde], -1), (h, cell))
        a = torch.softmax((h[:, None] * W_a_hbar).sum(-1) + padding, -1)  # [N, S + 1]
        c = (a[:, :, None] * hbar).sum(1)  # [N, H]
        h_tilde = self.dropout(torch.tanh(self.W_c(torch.cat([c, h], -1))))
        return h_tilde, State((h, cell, h_tilde), state.sentences), a


class Luong(TranslationModule):
    network_type = LuongNetwork
    settings_type = LuongSettings


register_system(
    "luong",
    Luong,
    training={
        "optimizer": "muon",
        "learning_rate": 0.005,
        "embedding_rate": 0.06,
        "matrix_rate": 0.015,
        "weight_decay": 0.03,
        "decay": 0.8,
        "batch_size": 128,
        "epochs": 4,
    },
)
