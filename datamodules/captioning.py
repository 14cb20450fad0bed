"""The DataModules of the captioner, for COCO and users' own photographs."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from filelock import FileLock

from datamodules.batching.batch import Batch, make_batch
from datamodules.batching.bucketed import BucketedDataModule, Examples
from datamodules.captions import (
    CaptionOptions,
    PreparedCaptions,
    load_image,
    locate_captions,
    open_captions,
    prepare_captions,
    ptb_tokenize,
)
from datamodules.captions.preparation import INFO_FILE
from datamodules.errors import DataError
from datamodules.storage.download import data_home
from datamodules.storage.passes import progress
from datamodules.storage.prepared import name_for
from datamodules.storage.stored import replacing
from datamodules.text.names import SPLITS
from datamodules.text.vocabulary import Vocabulary

Preprocess = Callable[[Any], torch.Tensor]  # an RGB image -> pixels [3, height, width]
_IMAGES_AT_ONCE = 1024


class FeatureExtractor(Protocol):
    """What `lightning_modules.Cnn` is."""

    name: str

    def features(self, paths: Sequence[str | Path]) -> np.ndarray: ...


def _tokenised(text: str) -> str:
    return " ".join(ptb_tokenize(text))


def _caption(vocabulary: Vocabulary, ids: list[int]) -> str:
    """Tokenised as the references are, which matters for scripts that are written without spaces."""
    return _tokenised(vocabulary.decode(ids))


class _Captions(Examples):
    def __init__(
        self, captions: PreparedCaptions, split: str, features: Path | None, preprocess: Preprocess | None
    ) -> None:
        (self.image_rows, self.targets), images = captions.pairs(split), captions.images(split)
        self.paths, self.preprocess = [image.path for image in images], preprocess
        self.features = None if features is None else np.load(features / f"{split}.npy", mmap_mode="r")
        self.target_lengths = self.targets.lengths
        self.source_lengths = np.ones_like(self.target_lengths)
        if split != "train":
            # Perplexity takes every caption, but an image is described once: at its first.
            self.items = self.image_rows
            first = np.diff(self.image_rows, prepend=-1) != 0
            self.references = [
                [_tokenised(text) for text in images[row].captions] if is_first else []
                for row, is_first in zip(self.image_rows, first, strict=True)
            ]
            self.decode = partial(_caption, captions.vocabulary)

    def batch(self, indices: np.ndarray) -> Batch:
        rows = self.image_rows[indices]
        if self.features is not None:
            source = torch.from_numpy(self.features[rows])
        else:
            assert self.preprocess is not None
            source = torch.stack([self.preprocess(load_image(self.paths[row])) for row in rows])
        target = self.targets.take(indices)
        return make_batch(source, self.source_lengths[indices], target, self.target_lengths[indices])


class CaptionDataModule(BucketedDataModule):
    """Batches of images with a caption each. Give one of `cnn`, `features` and `preprocess`."""

    corpus_name: ClassVar[str | None] = None  # the named set that is read where there are no `files`

    def __init__(
        self,
        folder: str | Path | None = None,
        *,
        files: list[str] | Sequence[Path] | str | None = None,
        images: int | None = None,
        min_count: int = 5,
        cnn: FeatureExtractor | None = None,
        features: str | Path | None = None,
        preprocess: Preprocess | None = None,
        batch_size: int = 32,
        sort_window: int | None = None,
        validation_pairs: int | None = None,
        seed: int = 1,
        workers: int = 0,
    ) -> None:
        """Args:
        folder: Holds the prepared captions, or is to receive them. By default it lies under SEQREPRO_DATA.
        files: Images and captions, in any form that `--data` reads.
        images: How many of a named set's images to use.
        cnn: Computes each image's features, once.
        features: A folder of train.npy, valid.npy and test.npy, with a row for each of `images(split)`.
        preprocess: Turns an image into pixels, for a network that holds its own CNN.
        """
        settings: dict[str, Any] = {}
        if files or self.corpus_name:
            settings |= {"corpus": "own" if files else self.corpus_name}
            settings |= {"images": images, "min_count": min_count}
        elif folder is None or not Path(folder, INFO_FILE).is_file():
            raise DataError(
                f"{folder} is not a folder of prepared captions. "
                "Give images and captions as CaptionDataModule(files=...), or use COCODataModule."
            )
        super().__init__(batch_size, sort_window, seed, workers, validation_pairs, **settings)
        self._files = [Path(files)] if isinstance(files, str | Path) else list(map(Path, files or ()))
        self._folder, self._images, self._options = folder, images, CaptionOptions(min_count)
        self._cnn, self._given_features, self._preprocess = cnn, features, preprocess
        self.encoder = cnn.name if cnn else None

    @staticmethod
    def prepare(paths: Sequence[str | Path], folder: str | Path, *, min_count: int = 5) -> None:
        """Read anything that `--data` reads, and tokenise it into `folder`."""
        prepare_captions(open_captions(paths), CaptionOptions(min_count), folder)

    def prepare_data(self) -> None:
        """Downloads, tokenises and computes features, unless that is done. Any process may call it."""
        _ = self._captions, self._features

    def setup(self, stage: str | None = None) -> None:
        self.prepare_data()  # in the other ranks, it finds all done and only opens

    @cached_property
    def _captions(self) -> PreparedCaptions:
        if self._files:
            source = open_captions(self._files)
        elif self.corpus_name:
            subset = self.corpus_name == "coco" and self._images is not None
            source = locate_captions("coco-subset" if subset else self.corpus_name, self._images)
        else:
            return PreparedCaptions(self._folder or "")
        name = f"captions-{name_for(source.fingerprint, self._options)}"
        folder = self._folder or data_home() / "prepared" / name
        prepare_captions(source, self._options, folder, self._workers)
        return PreparedCaptions(folder)

    @cached_property
    def _features(self) -> Path | None:
        if (cnn := self._cnn) is None:
            return None if self._given_features is None else Path(self._given_features)
        prepared, info = self._captions.folder, self._captions.info
        folder = prepared / f"features-{name_for(cnn.name, info['fingerprint'], info['options'])}"
        with FileLock(prepared / ".features.lock"):
            for split in SPLITS:
                _extract(cnn, self.images(split), folder / f"{split}.npy")
        return folder

    @property
    def feature_width(self) -> int:
        if self._features is None:
            raise ValueError("Give the CaptionDataModule a `cnn`, such as lightning_modules.Cnn().")
        return np.load(self._features / "train.npy", mmap_mode="r").shape[1]

    @property
    def target_vocabulary(self) -> Vocabulary:
        return self._captions.vocabulary

    @property
    def vocabularies(self) -> dict[str, Vocabulary]:
        return {"target": self.target_vocabulary}

    def images(self, split: str) -> list[Path]:
        return [image.path for image in self._captions.images(split)]

    def examples(self, split: str) -> Examples:
        if [self._cnn, self._given_features, self._preprocess].count(None) != 2:
            raise ValueError("Give the CaptionDataModule one of `cnn`, `features` and `preprocess`.")
        return _Captions(self._captions, split, self._features, self._preprocess)


def _extract(cnn: FeatureExtractor, images: list[Path], file: Path) -> None:
    """The first image tells whether stored features are still those of this CNN's weights."""
    first = cnn.features(images[:1])  # [1, F]
    stored = np.load(file, mmap_mode="r")[:1] if file.exists() else None
    if stored is not None and stored.shape == first.shape and np.allclose(stored, first, atol=1e-3):
        return
    blocks = []
    with progress("Computing features", len(images), "images") as bar:
        for begin in range(0, len(images), _IMAGES_AT_ONCE):
            blocks.append(cnn.features(images[begin : begin + _IMAGES_AT_ONCE]))
            bar.update(len(blocks[-1]))
    with replacing(file) as written, written.open("wb") as sink:
        np.save(sink, np.concatenate(blocks))


class SyntheticCaptionDataModule(CaptionDataModule):
    """Drawn pictures of coloured shapes. It needs no download."""

    corpus_name = "synthetic"


class COCODataModule(CaptionDataModule):
    """COCO 2014 in Karpathy and Fei-Fei's splits: all of it, or a fixed subset of `images`."""

    corpus_name = "coco"
