"""The small encoder-decoder of the reverse-copy study: one LSTM layer a side and one shared embedding.

With `attention`, it is Luong, Pham and Manning's (2015) global dot-product model without input feeding:
    weights = softmax(s_t . h_j),  c_t = sum_j weights_j h_j,  u_t = tanh(W_c [c_t; s_t])
"""

import torch
from torch import Tensor, nn

from lightning_modules.kernels.products import Linear
from lightning_modules.layers.lstm import LstmWriter, final_state
from lightning_modules.layers.network import Network, State, at_positions, padding_bias


class CopierNetwork(Network):
    def __init__(self, words: int, *, embedding: int = 32, hidden: int = 64, attention: bool = False) -> None:
        super().__init__()
        self.reader = nn.LSTM(embedding, hidden)
        self.writer = LstmWriter(words, embedding, hidden, 1, 0.0)
        self.combiner = Linear(2 * hidden, hidden) if attention else None
        self.output = Linear(hidden, words)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        words = self.writer.embedding(source.T)  # [S, B, E]
        if self.combiner is None:
            return State(final_state(self.reader, words, lengths))
        outputs, last = self.reader(words)
        if int(lengths.min()) < len(words):
            last = final_state(self.reader, words, lengths)
        memory = outputs.transpose(0, 1).contiguous()  # [B, S, H]
        return State(last, (memory, padding_bias(lengths, memory)))

    def _attend(self, queries: Tensor, state: State) -> tuple[Tensor, Tensor]:
        """queries [B, Q, H] -> u [B, Q, H] and the weights [B, Q, S]."""
        assert self.combiner is not None
        memory, bias = state.sentences
        weights = torch.baddbmm(bias[:, None], queries, memory.mT).softmax(-1)
        return self.combiner(torch.cat([weights @ memory, queries], -1)).tanh(), weights

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        outputs, last = self.writer(tokens[None], state.hypotheses)
        if self.combiner is None:
            return outputs[0], State(last), None
        combined, weights = self._attend(outputs[0].unflatten(0, (len(state.sentences[0]), -1)), state)
        return combined.flatten(0, 1), State(last, state.sentences), weights.flatten(0, 1)

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        state = self.start(source, lengths)
        outputs, _ = self.writer(previous, state.hypotheses)
        if self.combiner is not None:
            outputs = self._attend(outputs.transpose(0, 1).contiguous(), state)[0].transpose(0, 1)
        return at_positions(outputs, positions)
