"""Photographs in and captions out, from stored models."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lightning_modules.decoding.batches import Progress, cap_warning, count_capped, search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.cnn import encoder_revision, extract_features, load_encoder, pinned_encoder
from lightning_modules.stored.model_folder import read_members


class Cnn:
    """A frozen CNN that turns photographs into features. `name` is a hub's model, a folder or "random"."""

    def __init__(self, name: str = "microsoft/resnet-50", device: str = "cpu") -> None:
        self._encoder, self._device = load_encoder(name), device
        self.name = pinned_encoder(name, encoder_revision(name))

    def features(self, paths: Sequence[str | Path]) -> np.ndarray:
        return extract_features(self._encoder, paths, self._device)


class Captioner:
    """One model, or several as an ensemble that averages their probabilities.

    A model is a folder, a Lightning checkpoint or "hf://USER/REPO[@REVISION]".
    """

    def __init__(self, *folders: str | Path, device: str | torch.device = "cpu") -> None:
        self._members, self._device = read_members(folders, "image", device), str(device)

    @cached_property
    def _cnns(self) -> dict[str | None, Cnn]:
        return {name: Cnn(str(name), self._device) for name in {member.encoder for member in self._members}}

    def caption(
        self,
        images: Sequence[str | Path],
        *,
        beam: int = 3,
        alpha: float = 0.0,
        max_length: int | None = None,
    ) -> list[str]:
        """One caption for each image file. `max_length` replaces the model's cap on a caption's tokens."""
        if isinstance(images, str | Path):
            raise TypeError("Give a list of image files, not one.")
        options = SearchOptions(width=beam, alpha=alpha, allow_unknown=False, max_length=max_length)
        features = {name: cnn.features(images) for name, cnn in self._cnns.items()}
        return self.describe([features[member.encoder] for member in self._members], options)

    def describe(
        self, features: Sequence[np.ndarray], options: SearchOptions, progress: Progress | None = None
    ) -> list[str]:
        """From each member's features [images, F], which jobs have stored already."""
        networks = [member.network for member in self._members]
        widths = [array.shape[1] for array in features]
        found = search_all(networks, np.concatenate(features, 1), options, progress, widths)
        if capped := count_capped(found):
            warnings.warn(cap_warning(capped, len(found)), stacklevel=3)
        vocabulary = self._members[0].vocabularies["target"]
        return [vocabulary.decode(best[0].tokens) if best else "" for best in found]
