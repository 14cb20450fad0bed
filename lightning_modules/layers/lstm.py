"""The LSTM encoder and decoder that the translator, the captioner and the reverse-copy study share."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from lightning_modules.layers.network import to_device

LstmState = tuple[Tensor, Tensor]  # h and c, each [layers x directions, B, H]


class Lstm(nn.LSTM):
    """nn.LSTM, which can also read padded sentences."""

    def __init__(
        self, inputs: int, hidden: int, layers: int = 1, dropout: float = 0.0, bidirectional: bool = False
    ) -> None:
        between_layers = dropout if layers > 1 else 0.0
        super().__init__(inputs, hidden, layers, dropout=between_layers, bidirectional=bidirectional)

    def forward(self, inputs: Any, state: Any = None) -> Any:
        device = (inputs.data if isinstance(inputs, PackedSequence) else inputs).device.type
        if not torch.is_autocast_enabled(device) or torch.get_autocast_dtype(device) != torch.bfloat16:
            return super().forward(inputs, state)
        # A CPU's autocast would round the cell state, and cuDNN's would use float16 without a loss scaler.
        exact = self.weight_ih_l0.dtype
        with torch.autocast(device, enabled=False):
            return super().forward(inputs.to(exact), state and tuple(part.to(exact) for part in state))

    def read(self, inputs: Tensor, lengths: Tensor) -> tuple[Tensor, LstmState]:
        """inputs [S, B, E] -> the outputs [S, B, directions x H], and each sentence's last state."""
        if int(lengths.min()) == len(inputs):
            return self(inputs)
        # Sorted here, because torch's own sorting makes the host wait for a GPU.
        lengths, order = lengths.sort(descending=True)
        order, back = (to_device(rows, inputs.device) for rows in (order, order.argsort()))
        packed, (h, c) = self(pack_padded_sequence(inputs.index_select(1, order), lengths))
        outputs = pad_packed_sequence(packed, total_length=len(inputs))[0]
        return outputs.index_select(1, back), (h.index_select(1, back), c.index_select(1, back))

    def last_state(self, inputs: Tensor, lengths: Tensor) -> LstmState:
        return self.read(inputs, lengths)[1]


class LstmDecoder(nn.Module):
    """A language model that knows of its source only through its initial state."""

    def __init__(self, words: int, embedding: int, hidden: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding)
        self.lstm = Lstm(embedding, hidden, layers, dropout)
        self.dropout = nn.Dropout(dropout)

    def forward(self, previous: Tensor, state: tuple[Tensor, ...]) -> tuple[Tensor, LstmState]:
        """previous [T, B] -> the top layer's outputs [T, B, H] and the last state."""
        outputs, last = self.lstm(self.dropout(self.embedding(previous)), state)
        return self.dropout(outputs), last
