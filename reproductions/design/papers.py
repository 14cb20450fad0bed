"""The papers that the commands know: the built-in ones, and those of plugins."""

import re
from dataclasses import replace
from importlib import import_module

from reproductions.design.design import Design, Paper
from reproductions.errors import UsageError, did_you_mean

# Each is a module of reproductions, or of its studies. `all` runs them in this order.
PAPERS = {
    "sutskever2014": "deep LSTMs, source reversal and ensembles",
    "cho2014": "the gated encoder-decoder",
    "bahdanau2015": "attention",
    "vinyals2015": "Show and Tell, the image captioner",
    "bengio2015": "scheduled sampling",
    "koehn2017": "BLEU against beam width",
    "bottleneck": "what a fixed summary can hold: the reverse-copy study",
}
STUDIES = {  # too long for `all`
    "length": "whether any remedy keeps a fixed summary from failing with length",
    "reversal": "why reversal helps: direction by optimiser",
}
PAPER_OF_SYSTEM = {
    "sutskever": "sutskever2014",
    "cho": "cho2014",
    "bahdanau": "bahdanau2015",
    "show-and-tell": "vinyals2015",
    "copier": "bottleneck",
}
_PAPER_OF_TASK = {"translation": "bahdanau2015", "captioning": "vinyals2015", "reverse-copy": "bottleneck"}

_THE_FOUR = ("sutskever2014", "cho2014", "bahdanau2015", "vinyals2015")
_registered: dict[str, Paper] = {}


def register_paper(paper: Paper) -> None:
    """Makes a paper a command."""
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,39}", paper.name):
        raise ValueError(f"A paper's name is up to 40 small letters, digits, - and _, not {paper.name!r}.")
    if paper.name in PAPERS | STUDIES:
        raise ValueError(f"There is a paper called {paper.name} already.")
    _registered[paper.name] = paper


def paper_summaries() -> dict[str, str]:
    return PAPERS | STUDIES | {name: paper.title for name, paper in _registered.items()}


def load_paper(name: str) -> Paper:
    if name not in (known := paper_summaries()):
        raise UsageError(
            f"There is no paper called {name!r}.{did_you_mean(name, known)} Choose from {', '.join(known)}, "
            "or name the plugin that defines it."
        )
    package = "reproductions" if name in _THE_FOUR else "reproductions.studies"
    return _registered.get(name) or import_module(f"{package}.{name}").PAPER


def config_of(paper: Paper) -> str:
    return paper.config or PAPER_OF_SYSTEM.get(paper.system) or _PAPER_OF_TASK[paper.task]


def paper_of_system(system: str) -> Paper:
    """For the commands that train a system outside any paper."""
    if system in PAPER_OF_SYSTEM:
        return replace(load_paper(PAPER_OF_SYSTEM[system]), system_alone=True, varies=())
    return Paper(name=system, title=system, system=system, design=lambda lab: Design([], []))
