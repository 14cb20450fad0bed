"""Corpora and captioned images as LightningDataModules. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from datamodules.errors import DataError
from datamodules.lazy import lazy_attributes as _lazy_attributes

if TYPE_CHECKING:
    from datamodules.captioning import CaptionDataModule
    from datamodules.translation import TranslationDataModule

__all__ = ["CaptionDataModule", "DataError", "TranslationDataModule"]

__getattr__ = _lazy_attributes(
    __name__, {"CaptionDataModule": "captioning", "TranslationDataModule": "translation"}
)
