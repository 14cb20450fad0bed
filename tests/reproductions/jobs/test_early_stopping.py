"""`train` with a patience, on a corpus whose noisy targets make the validation perplexity rise."""

import json
from pathlib import Path

import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules import TranslationDataModule
from lightning_modules import load_model
from tests.support.cli import cli, settings

CORPUS = Path(__file__).parents[2] / "cases" / "patience-last" / "noisy.tsv"


@pytest.mark.filterwarnings("ignore")
def test_the_model_folder_and_the_result_are_those_of_the_best_step(tmp_path):
    options = settings(training__validations=20, training__patience=2, model__hidden=32, model__embedding=16)
    command = ["train", "bahdanau", "--scale", "demo", "--data", CORPUS, "--steps", 400, *options]
    result = cli(*command, "--out", tmp_path, "--json").json
    model = Path(result["model"])
    rows = [json.loads(line) for line in (model.parent / "metrics.jsonl").read_text().splitlines()]
    best = min((row for row in rows if "valid/perplexity" in row), key=lambda row: row["valid/perplexity"])
    assert result["best_step"] == best["step"] == result["steps"] - 40
    assert (result["valid_perplexity"], result["valid_bleu"]) == (
        best["valid/perplexity"],
        best["valid/bleu"],
    )
    assert result["kernels"] == "fast"

    (corpus,) = tmp_path.glob("jobs/prepare-*")
    trainer = Trainer(accelerator="cpu", plugins=[LightningEnvironment()], logger=False)
    (scores,) = trainer.validate(load_model(model), datamodule=TranslationDataModule(corpus))
    assert scores["valid/perplexity"] == pytest.approx(best["valid/perplexity"], rel=1e-4)
    assert scores["valid/perplexity"] < rows[-1]["valid/perplexity"] * 0.999
