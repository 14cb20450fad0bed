"""The DataModule of the captioner, for COCO and users' own photographs."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from datamodules.batching.batch import Batch, make_batch
from datamodules.batching.bucketed import BucketedDataModule, Examples
from datamodules.captions import (
    CaptionOptions,
    PreparedCaptions,
    load_image,
    open_captions,
    prepare_captions,
    ptb_tokenize,
)
from datamodules.text.vocabulary import Vocabulary

Preprocess = Callable[[Any], torch.Tensor]  # an RGB image -> pixels [3, height, width]


def _tokenised(text: str) -> str:
    return " ".join(ptb_tokenize(text))


def _caption(vocabulary: Vocabulary, ids: list[int]) -> str:
    """Tokenised as the references are, which matters for scripts that are written without spaces."""
    return _tokenised(vocabulary.decode(ids))


class _Captions(Examples):
    def __init__(
        self, captions: PreparedCaptions, split: str, features: Path | None, preprocess: Preprocess | None
    ) -> None:
        self.pairs, images = captions.pairs(split), captions.images(split)
        self.paths, self.preprocess = [image.path for image in images], preprocess
        self.features = None if features is None else np.load(features / f"{split}.npy", mmap_mode="r")
        self.target_lengths = self.pairs.target_lengths
        self.source_lengths = np.ones_like(self.target_lengths)
        if split != "train":
            # Perplexity takes every caption, but an image is described once: at its first.
            first = np.diff(self.pairs.image_rows, prepend=-1) != 0
            self.references = [
                [_tokenised(text) for text in images[row].captions] if is_first else []
                for row, is_first in zip(self.pairs.image_rows, first, strict=True)
            ]
            self.decode = partial(_caption, captions.vocabulary)

    def batch(self, indices: np.ndarray) -> Batch:
        rows = self.pairs.image_rows[indices]
        if self.features is not None:
            source = torch.from_numpy(self.features[rows])
        else:
            assert self.preprocess is not None
            source = torch.stack([self.preprocess(load_image(self.paths[row])) for row in rows])
        target = self.pairs.take(indices)
        return make_batch(source, self.source_lengths[indices], target, self.target_lengths[indices])


class CaptionDataModule(BucketedDataModule):
    """Batches from captions that `prepare` wrote.

    Give `features`, a folder of train.npy, valid.npy and test.npy with a row for each of `images(split)`,
    or else `preprocess`, to have batches of pixels.
    """

    def __init__(
        self,
        folder: str | Path,
        *,
        features: str | Path | None = None,
        preprocess: Preprocess | None = None,
        batch_size: int = 32,
        sort_window: int | None = None,
        validation_pairs: int | None = None,
        seed: int = 1,
        workers: int = 0,
    ) -> None:
        super().__init__(batch_size, sort_window, seed, workers, validation_pairs)
        self._captions, self._preprocess = PreparedCaptions(folder), preprocess
        self._features = None if features is None else Path(features)

    @staticmethod
    def prepare(paths: Sequence[str | Path], folder: str | Path, *, min_count: int = 5) -> None:
        """Read anything that `--data` reads, and tokenise it into `folder`."""
        prepare_captions(open_captions([Path(path) for path in paths]), CaptionOptions(min_count), folder)

    @property
    def target_vocabulary(self) -> Vocabulary:
        return self._captions.vocabulary

    def images(self, split: Literal["train", "valid", "test"]) -> list[Path]:
        return [image.path for image in self._captions.images(split)]

    def examples(self, split: str) -> Examples:
        if (self._features is None) == (self._preprocess is None):
            raise ValueError("Give the CaptionDataModule either `features` or `preprocess`.")
        return _Captions(self._captions, split, self._features, self._preprocess)
