"""Text or photographs in and text out, from stored models."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import torch

from datamodules.tokens import EOS
from lightning_modules.decoding.batches import Progress, count_capped, score_candidates, search_all
from lightning_modules.decoding.search import Combine, Hypothesis, SearchOptions
from lightning_modules.stored.model_folder import read_members
from lightning_modules.stored.sources import SourceSplitter

if TYPE_CHECKING:
    from lightning_modules.inspection.page import Inspection

DEFAULT_BEAM = 12
_UNSPACED_LANGUAGES = ("zh", "ja")


class Translation(NamedTuple):
    text: str
    log_prob: float
    score: float  # after length normalisation; the mean over the parts of a line that was split


class Translator:
    """One model, or several as an ensemble that averages their probabilities.

    A model is a folder, a Lightning checkpoint, "builtin:en-fr" or "hf://USER/REPO[@REVISION]".
    """

    def __init__(self, *folders: str | Path, device: str | torch.device = "cpu") -> None:
        members = read_members(folders, "translation", device)
        self.names, self.networks = [*map(str, folders)], [member.network for member in members]
        self.langs, vocabularies = members[0].trained.langs, members[0].trained.vocabularies
        self.source, self.target = vocabularies["source"], vocabularies["target"]
        source_lang, target_lang = self.langs if len(self.langs) == 2 else ("", "")
        most_sentences = min(member.trained.most_sentences for member in members)
        self.splitter = SourceSplitter(self.source, source_lang, most_sentences)
        self._space = "" if target_lang.startswith(_UNSPACED_LANGUAGES) else " "

    def translate(
        self,
        sentences: Sequence[str],
        *,
        beam: int | None = None,
        alpha: float = 1.0,
        penalty: Literal["power", "gnmt"] = "power",
        max_length: int | None = None,
        nbest: int | None = None,
        combine: Combine = "probability",
    ) -> Any:
        """One line for each sentence or paragraph. With `nbest`, a list of distinct lines, best first.

        The beam is 12 wide, or `nbest` if that is more. `max_length` is the most tokens of an output.
        """
        width = max(DEFAULT_BEAM, nbest or 1) if beam is None else beam
        count = 1 if nbest is None else nbest
        options = SearchOptions(width, count, alpha, penalty, max_length=max_length, combine=combine)
        lists = [[one.text for one in listed] for listed in self.translations(sentences, options)]
        return lists if nbest else [listed[0] for listed in lists]

    def inspect(
        self,
        sentence: str,
        *,
        beam: int = DEFAULT_BEAM,
        alpha: float = 1.0,
        penalty: Literal["power", "gnmt"] = "power",
        reference: str | None = None,
        max_length: int | None = None,
    ) -> "Inspection":
        """The search for one sentence as it stands, and where it lost the `reference`."""
        from lightning_modules.inspection.trace import inspect_search  # which translating need not load

        if not isinstance(sentence, str) or not isinstance(reference, str | None):
            raise TypeError("Give one sentence, and at most one reference, each as a string.")
        options = SearchOptions(width=beam, alpha=alpha, penalty=penalty, max_length=max_length)
        return inspect_search(self, sentence, options, reference)

    def score(
        self, sentences: Sequence[str], candidates: Sequence[Sequence[str]], progress: Progress | None = None
    ) -> list[list[float]]:
        """The natural log-probability of each of each sentence's candidate translations."""
        if len(sentences) != len(candidates) or any(isinstance(listed, str) for listed in candidates):
            raise ValueError("Give one list of candidates for each sentence.")
        targets = [[self.target.encode(text) for text in listed] for listed in candidates]
        return score_candidates(self.networks, self.encode(sentences), targets, progress)

    def translations(self, lines: Sequence[str], options: SearchOptions) -> list[list[Translation]]:
        """Each line's best distinct translations, of which there is always one."""
        parts = self.splitter.parts(_listed(lines))
        lists = iter(self._translate_parts([part for of_line in parts for part in of_line], options))
        return [self._joined(list(islice(lists, len(of_line))), options.nbest) for of_line in parts]

    def _translate_parts(self, parts: list[str], options: SearchOptions) -> list[list[Translation]]:
        sources = [self.source.encode(part) if self.splitter.has_words(part) else [] for part in parts]
        # Two runs of pieces can spell one text, so a list needs some to spare.
        found = self.search(sources, replace(options, listed=2 * (options.nbest - 1)))
        _warn_of_cap(found)
        lists = []
        for part, source, listed in zip(parts, sources, found, strict=True):
            texts = [Translation(self.text([one]), one.log_prob, one.score) for one in listed]
            lists.append(_distinct(texts, options.nbest) or [Translation("" if source else part, 0.0, 0.0)])
        return lists

    def _joined(self, lists: list[list[Translation]], count: int) -> list[Translation]:
        """The best ways to take one translation from each part's list."""
        best = lists[0]
        for done, listed in enumerate(lists[1:], 1):
            pairs = [
                Translation(
                    self._space.join([left.text, right.text]).strip(),
                    left.log_prob + right.log_prob,
                    (done * left.score + right.score) / (done + 1),
                )
                for rank, left in enumerate(best, 1)
                for right in listed[: count // rank]  # any later one has `count` better pairs
            ]
            best = _distinct(sorted(pairs, key=lambda one: -one.score), count)
        return best

    # The stages, for jobs. They take each source whole and as it stands.

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        return [self.source.encode(sentence) for sentence in _listed(sentences)]

    def search(
        self, sources: list[list[int]], options: SearchOptions, progress: Progress | None = None
    ) -> list[list[Hypothesis]]:
        return search_all(self.networks, sources, options, progress)

    def text(self, found: list[Hypothesis]) -> str:
        return self.target.decode(found[0].tokens) if found else ""

    def alignment(self, source: list[int], found: list[Hypothesis]) -> dict[str, Any]:
        """The best hypothesis's attention, as reports store it."""
        if not found or found[0].attention is None:
            return {"source": [], "target": [], "weights": []}
        weights = found[0].attention[:, : len(source) + 1].double().round(decimals=3).tolist()
        target = self.target.tokens(found[0].tokens_with_end)
        return {"source": self.source.tokens([*source, EOS]), "target": target, "weights": weights}


class Captioner:
    """One model, or several as an ensemble that averages their probabilities. `Translator` has the names."""

    def __init__(self, *folders: str | Path, device: str | torch.device = "cpu") -> None:
        self._members, self._device = read_members(folders, "captioning", device), str(device)
        self._encoders = [str(member.trained.encoder) for member in self._members]

    @cached_property
    def _cnns(self) -> dict[str, Any]:
        from lightning_modules.stored.cnn import Cnn  # which translating need not load

        return {name: Cnn(name, self._device) for name in set(self._encoders)}

    def caption(
        self, images: Sequence[str | Path], *, beam: int = 3, alpha: float = 0, max_length: int | None = None
    ) -> list[str]:
        """One caption for each image file. `max_length` replaces the model's cap on a caption's tokens."""
        options = SearchOptions(width=beam, alpha=alpha, allow_unknown=False, max_length=max_length)
        features = {name: cnn.features(_listed(images)) for name, cnn in self._cnns.items()}
        return self.describe([features[name] for name in self._encoders], options)

    def describe(
        self, features: Sequence[np.ndarray], options: SearchOptions, progress: Progress | None = None
    ) -> list[str]:
        """From each member's features [images, F], which jobs have stored already."""
        networks = [member.network for member in self._members]
        widths = [array.shape[1] for array in features]
        found = search_all(networks, np.concatenate(features, 1), options, progress, widths)
        _warn_of_cap(found)
        vocabulary = self._members[0].trained.vocabularies["target"]
        return [vocabulary.decode(best[0].tokens) if best else "" for best in found]


def _listed(inputs: Sequence[Any]) -> Sequence[Any]:
    if isinstance(inputs, str | Path):
        raise TypeError("Give a list of sentences or image files, not one by itself.")
    return inputs


def _warn_of_cap(found: list[list[Hypothesis]]) -> None:
    if capped := count_capped(found):
        warnings.warn(
            f"The search reached its length cap in {capped:,} of {len(found):,} outputs. They may be "
            "incomplete, unless the model was repeating itself. --max-length (max_length in Python) sets it.",
            stacklevel=4,
        )


def _distinct(ranked: list[Translation], count: int) -> list[Translation]:
    firsts: dict[str, Translation] = {}
    for one in ranked:
        firsts.setdefault(one.text, one)
    return list(firsts.values())[:count]
