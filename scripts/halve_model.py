"""Copies a model with its weights rounded to float16: python scripts/halve_model.py MODEL NEW_FOLDER"""

import sys
from pathlib import Path

import torch

from datamodules.corpora import TrainedOn
from lightning_modules import load_model
from lightning_modules.stored.description import describe_model
from lightning_modules.stored.model_folder import write_model

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = describe_model(sys.argv[1])
    vocabularies, module = model.load_vocabularies(), load_model(model.folder)
    facts = {"most_sentences": model.most_sentences, "trained_on": TrainedOn([model.folder])}
    write_model(Path(sys.argv[2]), module, vocabularies, model.langs, model.encoder, torch.float16, **facts)
