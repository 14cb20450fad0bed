"""How a run differs from its paper, derived from the settings so that the list cannot go stale."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from reproductions.experiment.config import load_settings, origin
from reproductions.experiment.corpus import Corpus
from reproductions.experiment.design import Paper
from reproductions.experiment.settings import MECHANICAL, Settings

_SOURCES = {"paper": "paper", "released_code": "released code", "ours": "ours at paper scale"}
_NO_DEPARTURE = {
    *MECHANICAL,
    "corpus",
    "seed",
    "validations",
    "validation_pairs",
    "meteor",
    "nbest",
    "valid_nbest",
    "candidates",
    "tuning_seconds",
    "headline_seeds",
    "kernels",
}
# Settings that have an effect only while another has a certain value.
_NEEDS = {
    **dict.fromkeys(("epochs", "max_steps"), ("steps", None)),
    **dict.fromkeys(("matrix_rate", "weight_decay"), ("optimizer", "muon")),
    **dict.fromkeys(("warmup", "decay"), ("schedule", "linear")),
    **dict.fromkeys(("first_halving", "halving_interval"), ("schedule", "halving")),
}
_PAPERS_DATA = {"wmt14": "12M pairs of WMT'14 English-French", "coco": "all of COCO"}
_FEWEST_PAIRS, _FEWEST_IMAGES = 11_000_000, 115_000


def departures(paper: Paper, ours: Settings, corpus: Corpus, varied: Sequence[str] = ()) -> list[str]:
    published, found = load_settings(paper, "paper", "paper"), []
    wanted = getattr(published.data, "corpus", None)
    if wanted and not _is_all_of(wanted, corpus):
        found.append(
            f"The data is {corpus.name}, and the paper's is {_PAPERS_DATA[wanted]}: "
            "our scores cannot be compared with the published ones."
        )
    for section, own in asdict(ours).items():
        theirs = asdict(getattr(published, section))
        unused = _NO_DEPARTURE | ({"images"} if corpus.own else set())
        unused |= {key for key in own if {section, f"{section}.{key}"} & set(varied)}
        changes = [
            f"{key} {_shown(value)} ({_SOURCES[origin(paper, section, key)]}: "
            f"{_shown(theirs[key] if in_use(key, theirs) else None)})"
            for key, value in own.items()
            if key not in unused and in_use(key, own) and (value != theirs[key] or not in_use(key, theirs))
        ]
        if changes:
            found.append(f"{section.capitalize()}: {', '.join(changes)}.")
    return found


def in_use(key: str, section: dict[str, Any]) -> bool:
    """Whether a setting has any effect, given the others of its section."""
    if key == "selection":
        return section["max_pairs"] is not None
    if key in _NEEDS:
        other, value = _NEEDS[key]
        return section[other] == value and section[key] is not None
    return True


def _is_all_of(name: str, corpus: Corpus) -> bool:
    source = corpus.source
    if name == "coco":
        return corpus.images >= _FEWEST_IMAGES and (source is None or source.kind in ("coco", "karpathy"))
    return corpus.pairs >= _FEWEST_PAIRS and (
        source is None or (source.kind, source.langs) == (name, ("en", "fr"))
    )


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return " / ".join(map(_shown, value))
    if isinstance(value, float):
        return f"{value:g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
