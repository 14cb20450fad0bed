"""Bahdanau, Cho and Bengio (2015), "Neural Machine Translation by Jointly Learning to Align and Translate".

    h_j = [forward state j; backward state j],  s_0 = tanh(W_s backward state 1)
    alpha_i = softmax_j(v . tanh(W_a s_{i-1} + U_a h_j)),  c_i = sum_j alpha_ij h_j
    p(y_i) = softmax(W_o maxout(U_o s + V_o e(y_{i-1}) + C_o c_i))

The authors give the step in three orders, all with the same weights:

    step_order    the state s_i is made from      the readout's s
    "main-text"   s_{i-1}, y_{i-1}, c_i           s_i
    "appendix"    s_{i-1}, y_{i-1}, c_i           s_{i-1}
    "released"    s_{i-1}, y_i, c_i               s_{i-1}     (their code, behind the published scores)
"""

from typing import Literal

import torch
from torch import Tensor, nn

from datamodules.tokens import BOS
from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.products import Linear
from lightning_modules.kernels.recurrences import attending_recurrence
from lightning_modules.layers.gated import GatedReader, GatedUnit, MaxoutReadout, embed_previous
from lightning_modules.layers.network import Network, State, at_positions, padding_bias, reading_order


class AdditiveAttention(nn.Module):
    def __init__(self, hidden: int, annotation: int, alignment: int) -> None:
        super().__init__()
        self.query = Linear(hidden, alignment, bias=False)  # W_a
        self.key = Linear(annotation, alignment)  # U_a
        self.score = nn.Parameter(torch.empty(alignment).uniform_(-(alignment**-0.5), alignment**-0.5))  # v

    def forward(self, state: Tensor, keys: Tensor, bias: Tensor) -> Tensor:
        """state [N, H], keys [B, S, A], bias [B, S] -> the weights [N, S].

        tanh(x) = 2 sigmoid(2x) - 1, which is quicker, and the softmax ignores the constant.
        """
        queries = 2 * self.query(state).unflatten(0, (len(keys), -1))  # [B, K, A]
        energies = torch.add(queries[:, :, None], keys[:, None], alpha=2).sigmoid_()  # [B, K, S, A]
        return (energies @ (2 * self.score) + bias[:, None]).softmax(-1).flatten(0, 1)


class BahdanauNetwork(Network):
    def __init__(
        self,
        source_words: int,
        target_words: int,
        *,
        embedding: int = 620,
        hidden: int = 1000,
        maxout: int = 500,
        alignment: int = 1000,
        step_order: Literal["main-text", "appendix", "released"] = "released",
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.step_order = step_order
        self.source_embedding = nn.Embedding(source_words, embedding)
        self.target_embedding = nn.Embedding(target_words, embedding)
        self.reader = GatedReader(embedding, hidden, 2, z_keeps=False)
        self.first_state = Linear(hidden, hidden)  # W_s
        self.attention = AdditiveAttention(hidden, 2 * hidden, alignment)
        self.writer = GatedUnit(embedding, hidden, z_keeps=False)
        self.context_drive = Linear(2 * hidden, 3 * hidden, bias=False)  # C_z, C_r, C
        self.readout = MaxoutReadout(3 * hidden + embedding, maxout, dropout)
        self.output = Linear(maxout, target_words)  # W_o
        self.dropout = Dropout(dropout)

    def _read(self, source: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """s_0, the annotations [B, S, 2H], their keys, and the bias that hides padding."""
        words = self.dropout(self.source_embedding(reading_order(source, lengths)))  # [S, B, E]
        forward, backward = self.reader(words, lengths + 1)
        annotations = torch.cat([forward.transpose(0, 1), backward.transpose(0, 1)], -1)
        first = self.first_state(backward[0]).tanh()
        return first, annotations, self.attention.key(annotations), padding_bias(lengths + 1, annotations)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        # C c_i = sum_j alpha_ij C h_j, so each annotation is multiplied once, and no context ever is.
        first, annotations, keys, bias = self._read(source, lengths)
        terms = self.context_drive(annotations), self.readout.context_term(annotations)
        return State((first,), (keys, bias, *terms))

    def step_numbers(self, source_length: int) -> int:
        return max(super().step_numbers(source_length), (source_length + 1) * len(self.attention.score))

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor]:
        word = embed_previous(self.target_embedding, tokens)  # [N, E]
        (hidden, *last_weights), (keys, bias, drives, readout_terms) = state

        def mixed(weights: Tensor, terms: Tensor) -> Tensor:
            return torch.bmm(weights.unflatten(0, (len(terms), -1)), terms).flatten(0, 1)

        def updated(weights: Tensor) -> Tensor:
            return self.writer.step(self.writer.drive(word).add_(mixed(weights, drives)), hidden)

        if last_weights:  # the released order's update had to wait for this word
            hidden = updated(last_weights[0])
        weights = self.attention(hidden, keys, bias)
        after = (hidden, weights) if self.step_order == "released" else (updated(weights),)
        read = after[0] if self.step_order == "main-text" else hidden
        features = self.readout.with_context_term(mixed(weights, readout_terms), read, word)
        return features, State(after, state.sentences), weights

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        # One word more, for the released order's last update, whose result nothing reads.
        padded = nn.functional.pad(previous, (0, 0, 0, 1), value=BOS)
        words = self.dropout(embed_previous(self.target_embedding, padded))  # [T + 1, B, E]
        states, contexts = attending_recurrence(
            self.writer.drive(words[1:] if self.step_order == "released" else words[:-1]),
            *self._read(source, lengths),
            self.attention.query.weight,
            self.attention.score,
            self.context_drive.weight,
            self.writer.recurrent,
        )
        read = states[1:] if self.step_order == "main-text" else states[:-1]
        return at_positions(self.readout(read, words[:-1], contexts), positions)
