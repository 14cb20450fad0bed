"""Cho et al. (2014), "Learning Phrase Representations using RNN Encoder-Decoder", and SSST-8's RNNenc.

    c = the reader's last state,  s_0 = tanh(V c)
    s_t = gated(s_{t-1}; W e(y_{t-1}) + C c)
    p(y_t) = softmax(G maxout(O_h s_t + O_y e(y_{t-1}) + O_c c))

The writer uses the main text's gated unit, and c is the last state itself, as in the released code.
Bahdanau et al.'s baseline, RNNencdec, is this network with their convention for z.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.products import Linear
from lightning_modules.layers.gated import GatedReader, GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.network import Network, State, at_positions, reading_order


class ChoNetwork(Network):
    def __init__(
        self,
        source_words: int,
        target_words: int,
        *,
        embedding: int = 620,
        hidden: int = 1000,
        maxout: int = 500,
        output_rank: int | None = None,
        reader: Literal["forward", "reversed", "bidirectional"] = "forward",
        summary: Literal["every-step", "once"] = "every-step",
        z_keeps: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.reverse_source = reader == "reversed"
        # Two directions share the width, so that every reader's summary is the same size.
        directions = 2 if reader == "bidirectional" else 1
        summary_width = hidden // directions * directions
        fed_width = summary_width if summary == "every-step" else 0
        self.source_embedding = nn.Embedding(source_words, embedding)
        self.target_embedding = nn.Embedding(target_words, embedding)
        self.reader = GatedReader(embedding, hidden // directions, directions, z_keeps)
        self.first_state = Linear(summary_width, hidden)
        self.writer = GatedUnit(embedding, hidden, z_keeps)
        self.summary_drive = Linear(fed_width, 3 * hidden, bias=False) if fed_width else None
        self.readout = MaxoutReadout(hidden + embedding + fed_width, maxout, dropout)
        self.factor = Linear(maxout, output_rank, bias=False) if output_rank else nn.Identity()
        self.output = Linear(output_rank or maxout, target_words)
        self.dropout = Dropout(dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        words = self.source_embedding(reading_order(source, lengths, self.reverse_source))  # [S, B, E]
        forward, *backward = self.reader(self.dropout(words), lengths + 1)
        ends = lengths.to(words.device, non_blocking=True)
        last = forward[ends, torch.arange(len(ends), device=words.device)]
        summary = torch.cat([last, *(states[0] for states in backward)], -1)  # [B, H]
        fed = () if self.summary_drive is None else (summary, self.summary_drive(summary))
        return State((self.first_state(summary).tanh(),), fed)

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, None]:
        word = embed_previous(self.target_embedding, tokens)  # [N, E]
        drive, fed = self.writer.drive(word), []
        if state.sentences:
            summary, summary_drive = state.sentences
            drive = (drive.unflatten(0, (len(summary), -1)) + summary_drive[:, None]).flatten(0, 1)
            fed = [summary.repeat_interleave(len(tokens) // len(summary), 0)]
        hidden = self.writer.step(drive, state.hypotheses[0])
        return self.factor(self.readout(hidden, word, *fed)), State((hidden,), state.sentences), None

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        state = self.start(source, lengths)
        words = self.dropout(embed_previous(self.target_embedding, previous))  # [T, B, E]
        drives, fed = self.writer.drive(words), []
        if state.sentences:
            summary, summary_drive = state.sentences
            drives = drives + summary_drive
            fed = [summary.expand(len(words), -1, -1)]
        states = self.writer(drives, state.hypotheses[0])
        return self.factor(at_positions(self.readout(states, words, *fed), positions))
