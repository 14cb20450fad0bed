import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer

from datamodules.digit_strings import WORDS
from datamodules.reverse_copy import ReverseCopyDataModule
from datamodules.tokens import BOS, PAD
from lightning_modules import Recipe, Sutskever
from lightning_modules.training.base import mixed_inputs
from lightning_modules.training.recipe import rate_factor, truth_probability
from reproductions.design.config import load_settings
from reproductions.design.papers import load_paper
from tests.support.networks import KINDS, batch_of, tiny

PUBLISHED = Recipe(**load_settings(load_paper("sutskever2014"), "paper", "paper").training.recipe())


def test_sutskevers_rate_halves_every_half_epoch_after_five():
    factors = [rate_factor(PUBLISHED, 0, 1, epoch) for epoch in (0, 4.99, 5, 5.49, 5.5, 7.49)]
    assert factors == [1, 1, 1 / 2, 1 / 2, 1 / 4, 1 / 32]


@pytest.mark.parametrize("clip_norm", [PUBLISHED.clip_norm, 0.1])
def test_a_step_is_sutskevers_sgd_on_the_loss_summed_per_sentence(clip_norm):
    torch.manual_seed(0)
    module = Sutskever(WORDS, WORDS, recipe=replace(PUBLISHED, clip_norm=clip_norm), embedding=4, hidden=5)
    before = [p.detach().clone() for p in module.parameters()]
    assert 0.079 < max(p.abs().max() for p in before) <= 0.08
    data = ReverseCopyDataModule(5, examples=128, batch_size=128)
    batch = next(iter(data.train_dataloader()))
    target = batch.targets.view(6, 128).T
    loss = -module(batch.source, batch.lengths, target).gather(2, target[..., None]).sum() / 128
    gradients = torch.autograd.grad(loss, list(module.parameters()))
    scale = min(1, clip_norm / math.hypot(*(float(g.norm()) for g in gradients)))
    assert (scale < 1) == (clip_norm < 5)
    Trainer(max_steps=1, limit_val_batches=0, accelerator="cpu", barebones=True).fit(module, data)
    for after, old, gradient in zip(module.parameters(), before, gradients, strict=True):
        torch.testing.assert_close(after, old - 0.7 * scale * gradient)


def test_the_three_decay_schedules():
    def curve(name):
        return [
            truth_probability(Recipe(sampling=name, sampling_final=0.25), step, 1000)
            for step in (0, 500, 1000)
        ]

    assert curve("never") == [1, 1, 1] and curve("always") == [0, 0, 0]
    assert curve("linear") == pytest.approx([1, 0.625, 0.25])
    assert curve("exponential") == pytest.approx([1, 0.5, 0.25])
    first, middle, last = curve("inverse-sigmoid")
    k = first / (1 - first)
    assert (middle, last) == pytest.approx((k / (k + math.exp(500 / k)), 0.25))


@pytest.mark.parametrize("kind", KINDS)
def test_always_sampling_feeds_the_models_own_choices_without_a_gradient(kind):
    network, batch = tiny(kind), batch_of(kind, [[4, 5, 6], [7, 8]], [[9, 10, 11, 12], [4, 5, 6, 7]])
    inputs = mixed_inputs(network, batch, 0.0, "argmax")
    log_probs = network(batch.source, batch.lengths, inputs[1:].T).detach()
    log_probs[..., [PAD, BOS]] = -math.inf
    assert torch.equal(inputs[1:].T, log_probs.argmax(-1)) and (inputs[0] == BOS).all()
    assert torch.equal(mixed_inputs(network, batch, 1.0, "sample"), batch.previous)


@pytest.mark.parametrize("choice", ["sample", "uniform"])
def test_each_token_is_drawn_on_its_own(choice):
    network, batch = tiny("sutskever", words=500), batch_of("sutskever", [[4]] * 200, [[5] * 20] * 200)
    kept = (mixed_inputs(network, batch, 0.7, choice) == batch.previous)[1:].double()
    assert kept.mean().item() == pytest.approx(0.7, abs=0.03)
    assert kept.mean(0).std() < 0.15 and kept.mean(1).std() < 0.15


def test_sampling_follows_the_models_distribution():
    network, batch = tiny("cho"), batch_of("cho", [[4, 5]] * 4000, [[5]] * 4000)
    probs = network(batch.source[:1], batch.lengths[:1], torch.tensor([[5]]))[0, 0].detach().exp()
    probs[[PAD, BOS]] = 0
    drawn = mixed_inputs(network, batch, 0.0, "sample")[1].bincount(minlength=len(probs)) / 4000
    torch.testing.assert_close(drawn.double(), probs / probs.sum(), atol=0.03, rtol=0)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("learning_rate", 0),
        ("embedding_rate", -1.0),
        ("clip_norm", math.nan),
        ("warmup", 1.5),
        ("decay", "0.5"),
    ],
)
def test_a_recipe_refuses_a_value_outside_its_fields_range(name, value):
    with pytest.raises(ValueError, match=f"{name} cannot be"):
        Recipe(**{name: value})


def test_a_recipe_takes_whole_numbers_numpys_numbers_and_no_clipping():
    recipe = Recipe(learning_rate=np.float32(0.5), decay=1, warmup=np.int64(0), clip_norm=math.inf)
    assert rate_factor(recipe, 5, 10, 0.0) == 0.5
