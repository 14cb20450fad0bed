"""One LightningModule per system. Further keyword arguments go to the network."""

from typing import Any

from lightning_modules.bahdanau import BahdanauNetwork
from lightning_modules.base import Seq2SeqModule
from lightning_modules.cho import ChoNetwork
from lightning_modules.copier import CopierNetwork
from lightning_modules.show_and_tell import ShowAndTellNetwork
from lightning_modules.sutskever import SutskeverNetwork


class _Translator(Seq2SeqModule):
    def __init__(self, source_words: int, target_words: int, **options: Any) -> None:
        super().__init__(source_words, target_words, **options)
        self.hparams.update(source_words=source_words, target_words=target_words)


class Sutskever(_Translator):
    """The deep LSTM of Sutskever, Vinyals and Le (2014)."""

    _network_type = SutskeverNetwork


class Cho(_Translator):
    """The gated encoder-decoder of Cho et al. (2014)."""

    _network_type = ChoNetwork


class Bahdanau(_Translator):
    """RNNsearch, of Bahdanau, Cho and Bengio (2015)."""

    _network_type = BahdanauNetwork


class ShowAndTell(Seq2SeqModule):
    """The captioner of Vinyals et al. (2015), over CNN features of width `features`."""

    _network_type = ShowAndTellNetwork

    def __init__(self, features: int, target_words: int, **options: Any) -> None:
        super().__init__(features, target_words, **options)
        self.hparams.update(features=features, target_words=target_words)


class Copier(Seq2SeqModule):
    """The small LSTM of the reverse-copy study."""

    _network_type = CopierNetwork

    def __init__(self, words: int, **options: Any) -> None:
        super().__init__(words, **options)
        self.hparams.update(words=words)


SYSTEMS: dict[str, type[Seq2SeqModule]] = {
    "sutskever": Sutskever,
    "cho": Cho,
    "bahdanau": Bahdanau,
    "show-and-tell": ShowAndTell,
    "copier": Copier,
}
