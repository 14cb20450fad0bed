"""Photographs in and captions out, from stored models."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from lightning_modules.decoding.batches import Progress, cap_warning, count_capped, search_all
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.cnn import ImageEncoder, extract_features, load_encoder
from lightning_modules.stored.model_folder import read_members


class Captioner:
    """One model, or several as an ensemble that averages their probabilities.

    A model is a folder or "hf://USER/REPO[@REVISION]".
    """

    def __init__(self, *folders: str | Path, device: str | torch.device = "cpu") -> None:
        self._pipeline = CaptionPipeline(*folders, device=device)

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
        return self._pipeline.describe(self._pipeline.features(images), options)


class CaptionPipeline:
    """The stages behind `Captioner`, for the jobs that have stored the features already."""

    def __init__(self, *models: str | Path, device: str | torch.device = "cpu") -> None:
        self._members = read_members(models, "image", device)
        self._device = device

    @cached_property
    def _encoders(self) -> dict[str | None, ImageEncoder]:
        return {name: load_encoder(str(name)) for name in {member.encoder for member in self._members}}

    def features(self, images: Sequence[str | Path]) -> list[np.ndarray]:
        """For each member, [images, F]. Members that share a CNN share its work."""
        features = {name: extract_features(cnn, images, self._device) for name, cnn in self._encoders.items()}
        return [features[member.encoder] for member in self._members]

    def describe(
        self, features: Sequence[np.ndarray], options: SearchOptions, progress: Progress | None = None
    ) -> list[str]:
        networks = [member.network for member in self._members]
        widths = [array.shape[1] for array in features]
        found = search_all(networks, np.concatenate(features, 1), options, progress, widths)
        if capped := count_capped(found):
            warnings.warn(cap_warning(capped, len(found)), stacklevel=3)
        vocabulary = self._members[0].vocabularies["target"]
        return [vocabulary.decode(best[0].tokens) if best else "" for best in found]
