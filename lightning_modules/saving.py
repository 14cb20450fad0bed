"""Between model folders and the LightningModules that a user trains with a Trainer of their own."""

from pathlib import Path

import torch

from datamodules.captioning import CaptionDataModule
from datamodules.translation import TranslationDataModule
from lightning_modules.base import Seq2SeqModule
from lightning_modules.description import describe_model
from lightning_modules.model_folder import read_weights, write_model
from lightning_modules.recipe import Recipe
from lightning_modules.systems import system_named


def save_model(
    folder: str | Path,
    module: Seq2SeqModule,
    data: TranslationDataModule | CaptionDataModule,
    *,
    encoder: str | None = None,
) -> None:
    """Write a new model folder. A captioner also needs `encoder`, the name of the CNN behind its features."""
    module = getattr(module, "_orig_mod", module)  # inside torch.compile's wrapper
    if isinstance(data, TranslationDataModule):
        vocabularies = {"source": data.source_vocabulary, "target": data.target_vocabulary}
        write_model(Path(folder), module, vocabularies, data.langs)
        return
    encoder = encoder or (module.origin.encoder if module.origin else None)
    if encoder is None and getattr(module.network, "cnn", None) is None:
        raise ValueError("A captioner's folder must name its CNN: give `encoder`.")
    write_model(Path(folder), module, {"target": data.target_vocabulary}, encoder=encoder)


def load_model(folder: str | Path, *, recipe: Recipe | None = None) -> Seq2SeqModule:
    """A stored model as its system's LightningModule, to test it or to train it further by `recipe`."""
    model = describe_model(folder)
    weights, recipe = read_weights(model), recipe or Recipe(kernels=model.kernels)
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not disturb the caller
        module = system_named(model.system).build(*model.sizes, recipe=recipe, **model.shape)
    module.network.load_state_dict(weights)
    module.origin = model
    return module
