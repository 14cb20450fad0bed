"""Corpora and captioned images as LightningDataModules. Only the names in `__all__` are public."""

from typing import TYPE_CHECKING

from datamodules._errors import DataError
from datamodules._lazy import lazy_attributes as _lazy_attributes

if TYPE_CHECKING:
    from datamodules._caption import CaptionDataModule
    from datamodules._translation import TranslationDataModule

__all__ = ["CaptionDataModule", "DataError", "TranslationDataModule"]

__getattr__ = _lazy_attributes(
    __name__, {"CaptionDataModule": "_caption", "TranslationDataModule": "_translation"}
)
