"""The LSTM reader and writer that the translator, the captioner and the reverse-copy study share."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from lightning_modules.kernels.dropout import Dropout
from lightning_modules.layers.network import Network, State, at_positions

LstmState = tuple[Tensor, Tensor]  # h and c, each [layers, B, H]

# Each stretch costs a kernel call, which only repays itself on a CPU and for a few lengths.
_MOST_STRETCHES = 4


def deep_lstm(embedding: int, hidden: int, layers: int, dropout: float) -> nn.LSTM:
    return nn.LSTM(embedding, hidden, layers, dropout=dropout if layers > 1 else 0.0)


def final_state(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor) -> LstmState:
    """The state after each sentence's own last position of inputs [S, B, E].

    Packing bars the fused CPU kernel, so a batch of few lengths is read in unpacked stretches instead.
    """
    ends = lengths.unique().tolist()
    if len(ends) > 1 and (inputs.is_cuda or len(ends) > _MOST_STRETCHES):
        return lstm(pack_padded_sequence(inputs, lengths, enforce_sorted=False))[1]
    hidden, cell = lstm(inputs[: ends[0]])[1]
    for begin, end in zip(ends, ends[1:], strict=False):
        rows = torch.nonzero(lengths >= end)[:, 0]
        later = lstm(inputs[begin:end].index_select(1, rows), (hidden[:, rows], cell[:, rows]))[1]
        hidden, cell = hidden.index_copy(1, rows, later[0]), cell.index_copy(1, rows, later[1])
    return hidden, cell


class LstmWriter(nn.Module):
    """A language model that knows of its source only through its initial state."""

    def __init__(self, words: int, embedding: int, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding)
        self.lstm = deep_lstm(embedding, hidden, layers, dropout)
        self.dropout = Dropout(dropout)

    def forward(self, previous: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, LstmState]:
        """previous [T, B] -> the top layer's outputs [T, B, H] and the last state."""
        outputs, last = self.lstm(self.dropout(self.embedding(previous)), state)
        return self.dropout(outputs), last


class LstmNetwork(Network):
    """A network whose writer needs nothing but the state that `start` gives it."""

    writer: LstmWriter

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        outputs, last = self.writer(tokens[None], state.hypotheses)
        return outputs[0], State(last), None

    def teach(self, source: Tensor, lengths: Tensor, previous: Tensor, positions: Tensor) -> Tensor:
        outputs, _ = self.writer(previous, self.start(source, lengths).hypotheses)
        return at_positions(outputs, positions)
