"""What a user of Lightning does without thinking about it."""

import pickle
import subprocess
import sys
from itertools import islice

import pytest
import sacrebleu
import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningCLI
from lightning.pytorch.plugins import MixedPrecision
from torch.utils.data import DataLoader

from datamodules import Batch, DataError, TranslationDataModule
from datamodules.corpora import PreparedCorpus
from lightning_modules import Bahdanau, Recipe, Translator, load_model, save_model
from tests.support.cli import ROOT
from tests.support.tiny_corpus import BATCH, QUIET, STEPS_PER_EPOCH, module_for, prepare, weights

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:.*LeafSpec")


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return prepare(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def data(corpus):
    return TranslationDataModule(corpus, batch_size=BATCH)


class Witness(Callback):
    def __init__(self):
        self.batches, self.rates, self.validated = [], [], []

    def on_train_batch_end(self, trainer, module, outputs, batch, index):
        self.batches.append(str(batch.source.tolist()))
        self.rates.append(trainer.optimizers[0].param_groups[0]["lr"])

    def on_validation_end(self, trainer, module):
        if not trainer.sanity_checking:
            self.validated.append(trainer.global_step)


def fitted(module, *data, ckpt_path=None, **options):
    seen = Witness()
    seen.trainer = Trainer(**QUIET, callbacks=[seen], num_sanity_val_steps=0, **options)
    seen.trainer.fit(module, *data, ckpt_path=ckpt_path)
    return seen


def own_loader(count=12):
    return DataLoader([([4, 5 + n % 3], [5 + n % 3]) for n in range(count)], 4, collate_fn=Batch.from_pairs)


def test_epochs_validate_and_train_exactly_as_the_same_steps_do(data):
    by_epochs, by_steps = module_for(data), module_for(data)
    seen = fitted(by_epochs, data, max_epochs=2)
    assert seen.validated == [3, 6] and len(set(seen.batches)) == 6
    assert {"valid/bleu", "valid/perplexity"} <= seen.trainer.callback_metrics.keys()
    older = {"val_check_interval": 3, "check_val_every_n_epoch": None, "use_distributed_sampler": False}
    assert fitted(by_steps, data, max_steps=6, **older).validated == [3, 6]
    assert torch.equal(weights(by_epochs), weights(by_steps))


def test_an_interval_of_steps_may_be_longer_than_an_epoch(data):
    assert fitted(module_for(data), data, max_steps=8, val_check_interval=4).validated == [4, 8]


@pytest.mark.parametrize(("steps", "validated"), [(2, [2]), (7, [3, 6, 7])])
def test_max_steps_alone_validates_each_epoch_and_at_the_end(data, steps, validated):
    assert fitted(module_for(data), data, max_steps=steps).validated == validated


def test_the_schedule_spans_the_epochs_of_ones_own_loader(data):
    module = module_for(data, learning_rate=0.03, warmup=0, decay=0.5)
    seen = fitted(module, own_loader(), own_loader(), max_epochs=2)
    assert seen.rates == pytest.approx([0.03, 0.03, 0.03, 0.03, 0.02, 0.01])
    assert "valid/bleu" not in seen.trainer.callback_metrics  # that loader has no references
    module = module_for(data, learning_rate=0.4, schedule="halving", first_halving=1, halving_interval=1)
    assert fitted(module, own_loader(8), max_epochs=3).rates == [0.4, 0.4, 0.2, 0.2, 0.1, 0.1]


def test_a_schedule_without_an_end_is_refused(data):
    with pytest.raises(ValueError, match="how long training lasts"):
        fitted(module_for(data), data, max_epochs=-1)


def test_accumulating_ones_own_batches_equals_a_larger_batch(data):
    whole, halves = (module_for(data, optimizer="sgd", clip_norm=99) for _ in range(2))
    pairs = own_loader(8).dataset
    fitted(whole, DataLoader(pairs, 8, collate_fn=Batch.from_pairs), max_epochs=1)
    fitted(halves, own_loader(8), max_epochs=1, accumulate_grad_batches=2)
    torch.testing.assert_close(weights(whole), weights(halves))


def test_a_loader_without_a_trainer_gives_a_new_epoch_each_time(data):
    loader = data.train_dataloader()
    first, second = ([str(batch.source.tolist()) for batch in islice(loader, 99)] for _ in range(2))
    assert len(loader) == len(first) == len(second) == STEPS_PER_EPOCH and first != second


def test_test_and_predict_agree_with_the_stored_models_translator(data, corpus, tmp_path):
    module = module_for(data, learning_rate=0.05)
    trainer = fitted(module, data, max_epochs=40, limit_val_batches=0).trainer
    save_model(tmp_path / "model", module, data)
    sources, references = PreparedCorpus(corpus).text("test")
    expected = Translator(tmp_path / "model").translate(sources)
    assert [line for batch in trainer.predict(module, data) for line in batch] == expected
    (scores,) = trainer.test(module, data, verbose=False)
    bleu = sacrebleu.corpus_bleu(expected, [references], smooth_method="none").score
    assert scores["test/bleu"] == pytest.approx(bleu, abs=0.01) and bleu > 0
    assert trainer.test(load_model(tmp_path / "model"), data, verbose=False) == [scores]


@pytest.mark.parametrize("recipes", [False, True])
@pytest.mark.parametrize("scheduled", [False, True])
def test_ones_own_optimiser_and_scheduler_are_left_alone(data, recipes, scheduled):
    class Own(Bahdanau):
        def configure_optimizers(self):
            optimizer = (
                super().configure_optimizers() if recipes else torch.optim.AdamW(self.parameters(), 0.8)
            )
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
            return ([optimizer], [{"scheduler": scheduler, "interval": "step"}]) if scheduled else optimizer

    used = []
    module = module_for(data, Own, learning_rate=0.8, warmup=0, decay=1)
    module.log_dict = lambda metrics: used.append(metrics["train/learning_rate"])
    fitted(module, data, max_epochs=1, limit_val_batches=0, log_every_n_steps=1)
    unscheduled = [0.8, 0.8 * 2 / 3, 0.8 / 3] if recipes else [0.8] * 3
    assert used == pytest.approx([0.8, 0.4, 0.2] if scheduled else unscheduled)


def test_the_trainers_clipping_replaces_the_recipes(data):
    module = module_for(data, optimizer="sgd", learning_rate=1, clip_norm=0.001)
    before = weights(module)
    fitted(module, data, max_steps=1, limit_val_batches=0, gradient_clip_val=0.01)
    assert (weights(module) - before).norm().item() == pytest.approx(0.01, rel=0.01)


def test_the_debugging_options(data):
    overfitted = fitted(module_for(data), data, max_epochs=3, overfit_batches=2).batches
    assert overfitted == overfitted[:2] * 3 and overfitted[0] != overfitted[1]
    limited = fitted(module_for(data), data, max_epochs=3, limit_train_batches=2).batches
    assert len(set(limited)) == 6
    quick = fitted(module_for(data), data, fast_dev_run=True)
    assert len(quick.batches) == 1 and quick.validated == [1]


def test_a_checkpoint_restores_the_module_and_resumes_within_an_epoch(data, tmp_path):
    whole, stopped, resumed = (module_for(data, schedule="constant") for _ in range(3))
    expected = fitted(whole, data, max_epochs=3, limit_val_batches=0).batches
    fitted(stopped, data, max_steps=4, limit_val_batches=0).trainer.save_checkpoint(tmp_path / "4.ckpt")
    restored = Bahdanau.load_from_checkpoint(tmp_path / "4.ckpt")
    assert torch.equal(weights(restored), weights(stopped)) and restored.recipe == stopped.recipe
    seen = fitted(resumed, data, max_steps=9, limit_val_batches=0, ckpt_path=tmp_path / "4.ckpt")
    assert seen.batches == expected[4:] and torch.equal(weights(resumed), weights(whole))


def test_a_module_can_be_pickled_for_spawned_ranks(data):
    module = module_for(data)
    copy = pickle.loads(pickle.dumps(module))
    assert type(copy) is Bahdanau and torch.equal(weights(copy), weights(module))


_TWO_RANKS = """
import sys, torch
from lightning.pytorch import Trainer
from datamodules import TranslationDataModule
from tests.support.tiny_corpus import BATCH, QUIET, module_for, weights

data = TranslationDataModule(sys.argv[1], batch_size=BATCH)
module = module_for(data, optimizer="sgd", learning_rate=0.5)
trainer = Trainer(**QUIET, max_epochs=2, devices=2, strategy="ddp")
trainer.fit(module, data)
found = weights(module), trainer.test(module, data, verbose=False), sum(trainer.predict(module, data), [])
torch.save(found, f"{trainer.global_rank}.pt")
trainer.strategy.barrier()
"""


def test_two_ranks_equal_one(data, corpus, tmp_path, monkeypatch):
    (tmp_path / "train.py").write_text(_TWO_RANKS)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    subprocess.run([sys.executable, "train.py", corpus], cwd=tmp_path, check=True, capture_output=True)
    (found, scores, first), (_, _, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    module = module_for(data, optimizer="sgd", learning_rate=0.5)
    trainer = fitted(module, data, max_epochs=2).trainer
    torch.testing.assert_close(found, weights(module))
    assert scores == [pytest.approx(trainer.test(module, data, verbose=False)[0], rel=1e-4)]
    assert first + second == sum(trainer.predict(module, data), [])


def test_lightning_cli_knows_the_settings(corpus, monkeypatch):
    class Linked(LightningCLI):
        def add_arguments_to_parser(self, parser):
            for side in ("source", "target"):
                parser.link_arguments(f"data.{side}_vocabulary", f"model.{side}_words", len, "instantiate")

    monkeypatch.setattr(sys, "argv", ["train.py"])
    widths = [f"--model.{name}=5" for name in ("embedding", "hidden", "maxout", "alignment")]
    arguments = [
        "fit",
        f"--data.folder={corpus}",
        *widths,
        "--model.recipe.optimizer=sgd",
        "--trainer.max_steps=1",
    ]
    program = Linked(
        Bahdanau,
        TranslationDataModule,
        None,
        trainer_defaults=QUIET,
        seed_everything_default=False,
        args=arguments,
    )
    assert program.trainer.global_step == 1
    assert (program.model.settings.hidden, program.model.recipe.optimizer) == (5, "sgd")


def test_a_stored_model_trains_on_but_only_with_its_own_vocabularies(data, tmp_path):
    module = module_for(data)
    save_model(tmp_path / "first", module, data)
    loaded = load_model(tmp_path / "first", recipe=Recipe(learning_rate=0.02))
    assert type(loaded) is Bahdanau and loaded.training and torch.equal(weights(loaded), weights(module))
    with pytest.raises(DataError, match="another source vocabulary"):
        fitted(loaded, TranslationDataModule(prepare(tmp_path / "other", "abcdwxyz")), max_epochs=1)
    data = TranslationDataModule(
        prepare(tmp_path / "same", "abcdwxyz", vocabularies_from=loaded.origin.folder)
    )
    assert max(fitted(loaded, data, max_epochs=2).rates) == 0.02
    save_model(tmp_path / "second", loaded, data)
    assert torch.equal(weights(load_model(tmp_path / "second")), weights(loaded))
    assert not torch.equal(weights(loaded), weights(module))


def test_wrong_settings_are_named():
    with pytest.raises(ValueError, match="optimizer cannot be 'adamw2'.*'sgd', 'adadelta', 'adam' or 'muon'"):
        Recipe(optimizer="adamw2")
    with pytest.raises(ValueError, match="step_order cannot be 'main'.*'main-text'"):
        Bahdanau(9, 9, step_order="main")
    with pytest.raises(TypeError, match="no setting 'hiden'"):
        Bahdanau(9, 9, hiden=4)


def test_overflowed_steps_stay_out_of_the_logged_norm(data):
    module = module_for(data)
    overflows = iter([torch.inf, 1.0, 1.0])
    module.network.output.bias.register_hook(lambda gradient: gradient * next(overflows))
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    fitted(module, data, max_steps=3, limit_val_batches=0, plugins=MixedPrecision("16-mixed", "cpu", scaler))
    assert scaler.get_scale() == 2 and 0 < module.take_training_metrics()["train/gradient_norm"] < 100
