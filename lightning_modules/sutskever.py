"""Sutskever, Vinyals and Le (2014), "Sequence to Sequence Learning with Neural Networks".

One deep LSTM reads the source. Its last h and c, in every layer, start a second deep LSTM and never
enter again. Departure: the cells are nn.LSTM's, which lack the peepholes of Graves's formulation.
"""

from torch import Tensor, nn

from lightning_modules.kernels.dropout import Dropout
from lightning_modules.kernels.products import Linear
from lightning_modules.layers.lstm import LstmNetwork, LstmWriter, deep_lstm, final_state
from lightning_modules.layers.network import State, reading_order


class SutskeverNetwork(LstmNetwork):
    def __init__(
        self,
        source_words: int,
        target_words: int,
        *,
        embedding: int = 1000,
        hidden: int = 1000,
        layers: int = 4,
        reverse_source: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.reverse_source = reverse_source
        self.source_embedding = nn.Embedding(source_words, embedding)
        self.reader = deep_lstm(embedding, hidden, layers, dropout)
        self.writer = LstmWriter(target_words, embedding, hidden, layers, dropout)
        self.output = Linear(hidden, target_words)
        self.dropout = Dropout(dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        words = self.source_embedding(reading_order(source, lengths, self.reverse_source))  # [S, B, E]
        return State(final_state(self.reader, self.dropout(words), lengths + 1))
