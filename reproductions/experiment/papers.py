"""One file for each paper: its rows, published values, claims and figures."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reproductions.experiment.design import Paper

# In the order of `all`. Each name is a module of reproductions and a file in configs/.
PAPERS = {
    "sutskever2014": "deep LSTMs, source reversal and ensembles",
    "cho2014": "the gated encoder-decoder",
    "bahdanau2015": "attention",
    "vinyals2015": "Show and Tell, the image captioner",
    "bengio2015": "scheduled sampling",
    "koehn2017": "BLEU against beam width",
    "bottleneck": "what a fixed summary can hold: the reverse-copy study",
}
PAPER_OF_SYSTEM = {
    "sutskever": "sutskever2014",
    "cho": "cho2014",
    "bahdanau": "bahdanau2015",
    "show-and-tell": "vinyals2015",
}


def load_paper(name: str) -> "Paper":
    return import_module(f"reproductions.{name}").PAPER
