from .batching.batch import Batch as Batch
from .captioning import CaptionDataModule as CaptionDataModule
from .errors import DataError as DataError
from .translation import TranslationDataModule as TranslationDataModule
