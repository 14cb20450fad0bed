"""A prepared corpus of 48 training pairs, and modules small enough to train on it in a moment."""

import random

import torch

from datamodules import TranslationDataModule
from lightning_modules import Bahdanau, Recipe

STEPS_PER_EPOCH, BATCH = 3, 16
SHAPE = {"embedding": 8, "hidden": 8, "maxout": 6, "alignment": 8}
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
}


def write_corpus(folder, letters="abcdefgh"):
    """Each target is its source, with longer words. Writes train.tsv, valid.tsv and test.tsv."""
    draw = random.Random(0)
    sentences = dict.fromkeys(tuple(draw.choices(letters, k=draw.randint(4, 6))) for _ in range(80))
    lines = [f"{' '.join(words)}\t{' '.join(word + 'o' for word in words)}\n" for words in sentences]
    folder.mkdir(parents=True)
    for split, rows in {"train": lines[:48], "valid": lines[48:53], "test": lines[53:60]}.items():
        (folder / f"{split}.tsv").write_text("".join(rows))
    return folder


def prepare(folder, letters="abcdefgh", **options):
    text = write_corpus(folder / "text", letters)
    TranslationDataModule.from_files(
        [text], folder / "prepared", langs=("en", "fr"), vocabulary="words", **options
    )
    return folder / "prepared"


def module_for(data, kind=Bahdanau, shape=SHAPE, **recipe):
    torch.manual_seed(0)
    return kind(len(data.source_vocabulary), len(data.target_vocabulary), recipe=Recipe(**recipe), **shape)


def weights(module):
    return torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()
