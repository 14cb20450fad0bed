"""Saving what a user trained with a Trainer of their own."""

from pathlib import Path

from datamodules.captioning import CaptionDataModule
from datamodules.translation import TranslationDataModule
from lightning_modules.base import Seq2SeqModule
from lightning_modules.model_folder import write_model


def save_model(
    folder: str | Path,
    module: Seq2SeqModule,
    data: TranslationDataModule | CaptionDataModule,
    *,
    encoder: str | None = None,
) -> None:
    """Write a new model folder. A captioner also needs `encoder`, the name of the CNN behind its features."""
    if isinstance(data, TranslationDataModule):
        vocabularies = {"source": data.source_vocabulary, "target": data.target_vocabulary}
        write_model(Path(folder), module, vocabularies, data._corpus.langs)
    elif encoder is None and getattr(module.network, "cnn", None) is None:
        raise ValueError("A captioner's folder must name its CNN: give `encoder`.")
    else:
        write_model(Path(folder), module, {"target": data.target_vocabulary}, encoder=encoder)
