"""Sutskever, Vinyals and Le (2014), "Sequence to Sequence Learning with Neural Networks".

    v = the encoder's last h and c, in every layer, after x_T, ..., x_1, <EOS>
    h_t, c_t = LSTM(y_{t-1}; h_{t-1}, c_{t-1}),  starting from v
    p(y_t | v, y_1, ..., y_{t-1}) = softmax(W h_t of the top layer)

The source never enters again. Departure: the cells are nn.LSTM's, which lack the peepholes of Graves's
formulation.
"""

from torch import Tensor, nn

from lightning_modules.kernels.networks import LstmKernel
from lightning_modules.layers.lstm import Lstm, LstmDecoder
from lightning_modules.layers.network import Network, State, reading_order
from lightning_modules.settings import SutskeverSettings
from lightning_modules.systems import on_first_use


class SutskeverNetwork(Network):
    def __init__(self, source_words: int, target_words: int, settings: SutskeverSettings) -> None:
        super().__init__()
        E, H = settings.embedding, settings.hidden
        self.reverse_source = settings.reverse_source
        self.source_embedding = nn.Embedding(source_words, E)
        self.reader = Lstm(E, H, settings.layers, settings.dropout)  # the encoder
        self.writer = LstmDecoder(target_words, E, H, settings.layers, settings.dropout)
        self.output = nn.Linear(H, target_words)  # W
        self.dropout = nn.Dropout(settings.dropout)

    def start(self, source: Tensor, lengths: Tensor) -> State:
        x = self.source_embedding(reading_order(source, lengths, self.reverse_source))  # [S + 1, B, E]
        v = self.reader.last_state(self.dropout(x), lengths + 1)  # h and c, each [layers, B, H]
        return State(v)

    def advance(self, tokens: Tensor, state: State) -> tuple[Tensor, State, Tensor | None]:
        top, (h, c) = self.writer(tokens[None], state.hypotheses)  # top [1, N, H]
        return top[0], State((h, c)), None


def _lightning_module() -> type:
    from lightning_modules.training.base import TranslationModule

    class Sutskever(TranslationModule):
        """The deep LSTM of Sutskever, Vinyals and Le (2014)."""

        network_type = SutskeverNetwork
        settings_type = SutskeverSettings

    return Sutskever


class FastSutskeverNetwork(LstmKernel, SutskeverNetwork):
    """Computes the same, faster. It is used only if it agrees with the code above."""


__getattr__ = on_first_use("Sutskever", _lightning_module)  # translating needs no Lightning
