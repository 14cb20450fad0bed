"""How a run differs from its paper, derived from the settings so that the list cannot go stale."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

from reproductions.design.config import load_settings, origin
from reproductions.design.corpus import Corpus
from reproductions.design.design import Paper
from reproductions.design.settings import Settings, in_use

_SOURCES = {"paper": "paper", "released_code": "released code", "ours": "ours at paper scale"}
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
    ignored = {*varied, "training.kernels"}  # the kernels equal the plain steps
    if corpus.own:
        ignored.add("data.images")
    for section in (declared.name for declared in fields(ours) if declared.name not in ignored):
        our_section, their_section, changes = getattr(ours, section), getattr(published, section), []
        for declared in fields(our_section):
            key = declared.name
            counts = declared.metadata.get("departure", True) and f"{section}.{key}" not in ignored
            if not (counts and in_use(our_section, key)):
                continue
            value = getattr(our_section, key)
            theirs = getattr(their_section, key) if in_use(their_section, key) else None
            if value != theirs:
                changes.append(
                    f"{key} {_shown(value)} ({_SOURCES[origin(paper, section, key)]}: {_shown(theirs)})"
                )
        if changes:
            found.append(f"{section.capitalize()}: {', '.join(changes)}.")
    return found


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
        return " / ".join(_shown(item) for item in value)
    if isinstance(value, float):
        return f"{value:g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
