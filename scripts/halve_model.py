"""Copies a model with its weights rounded to float16: python scripts/halve_model.py MODEL NEW_FOLDER"""

import sys
from pathlib import Path

import torch

from datamodules.corpora import TrainedOn
from lightning_modules import load_model
from lightning_modules.stored.description import describe_model
from lightning_modules.stored.model_folder import Trained, write_model

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    model = describe_model(sys.argv[1])
    facts = model.langs, model.encoder, model.most_sentences, TrainedOn([model.folder])
    trained = Trained(model.load_vocabularies(), *facts)
    write_model(Path(sys.argv[2]), load_model(model.folder), trained, torch.float16)
