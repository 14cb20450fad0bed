"""The DataModules as Lightning's users meet them."""

import runpy
import sys

import numpy as np
import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import CSVLogger

import datamodules
from datamodules import (
    CaptionDataModule,
    COCODataModule,
    DataError,
    SyntheticCaptionDataModule,
    SyntheticDataModule,
    TranslationDataModule,
    WMT14DataModule,
)
from datamodules.corpora.named import CORPORA
from lightning_modules import Captioner, Cho, Translator
from tests.support.cli import ROOT
from tests.support.corpora import as_tsv, numbered_pairs, save, save_aligned

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


def references(loader):
    return sorted(list(texts) for batch in loader for texts in batch.references)


class Brightness:
    """A CNN of one weight."""

    name = "brightness"

    def __init__(self, weight):
        self.weight, self.seen = weight, 0

    def features(self, paths):
        self.seen += len(paths)
        return np.full((len(paths), 3), self.weight, np.float32)


def test_every_named_corpus_has_a_class():
    classes = [getattr(datamodules, name) for name in datamodules.__all__ if name.endswith("DataModule")]
    assert {one.corpus_name for one in classes if issubclass(one, TranslationDataModule)} == {None, *CORPORA}


def test_nothing_is_read_until_prepare_data_and_each_setting_has_its_own_folder(home):
    data = WMT14DataModule(max_pairs=30)
    with pytest.raises(DataError, match="SEQREPRO_OFFLINE"):
        data.prepare_data()
    with pytest.raises(DataError, match="SEQREPRO_OFFLINE"):
        COCODataModule(images=10).prepare_data()
    save_aligned(home / "wmt14/training/europarl-v7.fr-en", numbered_pairs(50))
    for year in (2013, 2014):
        save_aligned(home / f"wmt14/dev/newstest{year}", numbered_pairs(3, str(year)))
    data.prepare_data()
    data.setup("fit")
    assert (data.pairs, WMT14DataModule(max_pairs=40, langs=("fr", "en")).pairs) == (30, 40)
    assert len(list(home.glob("prepared/wmt14-*/train.arrow"))) == 2


def test_settings_are_logged_and_paths_are_not(tmp_path):
    path = save(tmp_path / "private.tsv", as_tsv(numbered_pairs(60)))
    data = TranslationDataModule(tmp_path / "private", files=str(path), vocabulary_size=50, batch_size=8)
    module = Cho(len(data.source_vocabulary), len(data.target_vocabulary), embedding=4, hidden=4, maxout=4)
    Trainer(max_steps=1, logger=CSVLogger("logs"), enable_checkpointing=False, **QUIET).fit(module, data)
    (logged,) = (file.read_text() for file in tmp_path.glob("logs/*/*/hparams.yaml"))
    assert "vocabulary_size: 50" in logged and "batch_size: 8" in logged and "private" not in logged


@pytest.mark.parametrize("kind", [TranslationDataModule, CaptionDataModule])
@pytest.mark.parametrize("name", ["fra.txt", "wmt14"])
def test_raw_data_given_as_the_prepared_folder_is_pointed_to_files(kind, name, tmp_path):
    save(tmp_path / "fra.txt", "Go.\tVa !\n")
    save(tmp_path / "wmt14/train.parquet", "")
    with pytest.raises(DataError, match=f"{name}.*files=") as refusal:
        kind(name)
    assert "delete" not in str(refusal.value).lower()


def test_preparing_into_the_folder_of_the_raw_text_writes_over_nothing(tmp_path):
    text = as_tsv(numbered_pairs(60))
    path = save(tmp_path / "corpus/train.tsv", text)
    with pytest.raises(DataError, match="train.tsv"):
        TranslationDataModule.from_files([path], path.parent)
    assert path.read_text("utf-8") == text


def test_a_source_is_validated_once_against_all_its_translations(tmp_path):
    held_out = [("Go.", "Va !"), ("Run.", "Cours !"), ("Go.", "Allez !")]
    for split, pairs in {"train": numbered_pairs(9), "valid": held_out, "test": held_out}.items():
        save(tmp_path / f"corpus/{split}.tsv", as_tsv(pairs))
    data = TranslationDataModule(files="corpus", langs=("en", "fr"))
    assert references(data.val_dataloader()) == [[], ["Cours !"], ["Va !", "Allez !"]]


def test_validation_pairs_are_drawn_from_the_whole_set_and_alike_for_every_seed():
    examples = SyntheticDataModule(max_pairs=2000).examples("valid")
    rows = examples.drawn(30)
    assert len(set(rows)) == 30 and set(rows // 100) == {0, 1, 2}
    for seed in (1, 2):
        loader = SyntheticDataModule(max_pairs=2000, validation_pairs=30, seed=seed).val_dataloader()
        assert references(loader) == sorted(examples.references[row] for row in rows)


def test_drawn_captions_come_with_their_images_references():
    data = SyntheticCaptionDataModule(images=40, min_count=1, cnn=Brightness(1), validation_pairs=6)
    assert sorted(map(len, references(data.val_dataloader()))) == [0, 0, 0, 0, 5, 5]


def test_features_are_computed_once_and_again_for_other_weights():
    cnns = [Brightness(1), Brightness(1), Brightness(2)]
    for cnn in cnns:
        data = SyntheticCaptionDataModule(images=20, min_count=1, cnn=cnn)
        assert next(iter(data.train_dataloader())).source.unique().tolist() == [cnn.weight]
    assert [cnn.seen for cnn in cnns] == [23, 3, 23]


@pytest.mark.parametrize("system", ["Sutskever", "Cho", "Bahdanau", "ShowAndTell"])
def test_the_cli_example_trains_from_raw_data_to_a_checkpoint_that_is_a_model(system, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["lightning_cli.py"])
    monkeypatch.setenv("PL_GLOBAL_SEED", "1")  # so that what the CLI sets is undone
    monkeypatch.setenv("PL_SEED_WORKERS", "0")
    if system == "ShowAndTell":
        data = ["--data=datamodules.SyntheticCaptionDataModule", "--data.images=20"]
        data += ["--data.cnn=lightning_modules.Cnn", "--data.cnn.name=random"]
    else:
        save(tmp_path / "pairs.tsv", as_tsv(numbered_pairs(60)))
        data = ["--data=datamodules.TranslationDataModule", "--data.files=pairs.tsv"]
    model = [
        f"--model=lightning_modules.{system}",
        "--model.embedding=8",
        "--model.hidden=8",
        "--model.beam=2",
    ]
    trainer = [
        f"--trainer.{name}={value}" for name, value in (QUIET | {"max_steps": 2, "max_epochs": 9}).items()
    ]
    main = runpy.run_path(str(ROOT / "examples/lightning_cli.py"))["main"]
    cli = main(["fit", f"--config={ROOT / 'examples/lightning_cli.yaml'}", *model, *data, *trainer])
    assert (type(cli.model).__name__, cli.model.beam, cli.datamodule.hparams.batch_size) == (system, 2, 64)

    (checkpoint,) = tmp_path.glob("lightning_logs/*/checkpoints/*.ckpt")
    again = [f"--config={checkpoint.parents[1] / 'config.yaml'}", f"--ckpt_path={checkpoint}"]
    tested = main(["test", *again, "--model.beam=1"])
    assert tested.model.beam == 1 and "test/bleu" in tested.trainer.callback_metrics
    assert main(["fit", *again, "--trainer.max_steps=3"]).trainer.global_step == 3
    if system == "ShowAndTell":
        assert len(Captioner(checkpoint).caption(cli.datamodule.images("test"), beam=2)) == 2
    else:
        assert len(Translator(checkpoint).translate(["One.", "Two."], beam=2)) == 2
