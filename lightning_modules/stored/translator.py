"""Text in and text out, from stored models."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from datamodules.tokens import EOS, UNK
from lightning_modules.decoding.batches import Progress, cap_warning, count_capped, search_all
from lightning_modules.decoding.pair_scores import score_candidates
from lightning_modules.decoding.search import Hypothesis, SearchOptions
from lightning_modules.inspection.result import Inspection
from lightning_modules.inspection.trace import inspect_search
from lightning_modules.stored.model_folder import read_members

DEFAULT_BEAM = 12
MAX_SOURCE_TOKENS = 1000


class Translator:
    """One model, or several as an ensemble that averages their probabilities.

    A model is a folder, "builtin:en-fr" or "hf://USER/REPO[@REVISION]".
    """

    def __init__(self, *folders: str | Path, device: str | torch.device = "cpu") -> None:
        self._pipeline = TranslationPipeline(*folders, device=device)

    def translate(
        self,
        sentences: Sequence[str],
        *,
        beam: int = DEFAULT_BEAM,
        alpha: float = 1.0,
        penalty: Literal["power", "gnmt"] = "power",
        max_length: int | None = None,
    ) -> list[str]:
        """One line for each sentence; an empty one for a sentence that shows nothing.

        `max_length` is the most tokens of an output. Unset, it follows from the model's training data.
        """
        options = SearchOptions(width=beam, alpha=alpha, penalty=penalty, max_length=max_length)
        found = self._pipeline.search(self._pipeline.encode(sentences), options)
        if capped := count_capped(found):
            warnings.warn(cap_warning(capped, len(found)), stacklevel=2)
        return [self._pipeline.text(hypotheses) for hypotheses in found]

    def inspect(
        self,
        sentence: str,
        *,
        beam: int = DEFAULT_BEAM,
        alpha: float = 1.0,
        penalty: Literal["power", "gnmt"] = "power",
        reference: str | None = None,
        max_length: int | None = None,
    ) -> Inspection:
        """The search that `translate` makes for one sentence, and where it lost the `reference`."""
        if not isinstance(sentence, str) or not isinstance(reference, str | None):
            raise TypeError("Give one sentence, and at most one reference, each as a string.")
        options = SearchOptions(width=beam, alpha=alpha, penalty=penalty, max_length=max_length)
        return inspect_search(self._pipeline, sentence, options, reference)

    def score(self, sentences: Sequence[str], candidates: Sequence[Sequence[str]]) -> list[list[float]]:
        """The natural log-probability of each of each sentence's candidate translations."""
        return self._pipeline.score(sentences, candidates)


class TranslationPipeline:
    """The stages behind `Translator`, for the commands and jobs that need what lies between them."""

    def __init__(self, *models: str | Path, device: str | torch.device = "cpu") -> None:
        members = read_members(models, "source", device)
        self.names = [str(model) for model in models]
        self.networks = [member.network for member in members]
        self.source, self.target = (members[0].vocabularies[side] for side in ("source", "target"))
        self.langs = members[0].langs

    def encode(self, sentences: Sequence[str]) -> list[list[int]]:
        if isinstance(sentences, str):
            raise TypeError("Give a list of sentences, not one string.")
        sources = [self.source.encode(sentence) for sentence in sentences]
        for sentence, source in zip(sentences, sources, strict=True):
            if len(source) > MAX_SOURCE_TOKENS:
                message = f"Only the first {MAX_SOURCE_TOKENS:,} tokens of {sentence[:40]!r}... were read."
                warnings.warn(message, stacklevel=3)
                del source[MAX_SOURCE_TOKENS:]
        return sources

    def search(
        self, sources: list[list[int]], options: SearchOptions, progress: Progress | None = None
    ) -> list[list[Hypothesis]]:
        return search_all(self.networks, sources, options, progress)

    def text(self, found: list[Hypothesis]) -> str:
        return self.target.decode(found[0].tokens) if found else ""

    def attends(self) -> bool:
        (found,) = self.search([[UNK]], SearchOptions(keep_attention=True))
        return any(hypothesis.attention is not None for hypothesis in found)

    def alignment(self, source: list[int], found: list[Hypothesis]) -> dict[str, Any]:
        """The best hypothesis's attention, as reports store it."""
        if not found or found[0].attention is None:
            return {"source": [], "target": [], "weights": []}
        best = found[0]
        weights = found[0].attention[:, : len(source) + 1].double().round(decimals=3)
        return {
            "source": self.source.tokens([*source, EOS]),
            "target": self.target.tokens(best.tokens_with_end),
            "weights": weights.tolist(),
        }

    def score(
        self, sentences: Sequence[str], candidates: Sequence[Sequence[str]], progress: Progress | None = None
    ) -> list[list[float]]:
        if len(sentences) != len(candidates) or any(isinstance(listed, str) for listed in candidates):
            raise ValueError("Give one list of candidates for each sentence.")
        targets = [[self.target.encode(text) for text in listed] for listed in candidates]
        return score_candidates(self.networks, self.encode(sentences), targets, progress)
