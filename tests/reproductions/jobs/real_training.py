"""Jobs that train the real LightningModules on the real DataModules, at a tiny size."""

import hashlib
from dataclasses import asdict

import numpy as np
import torch
from lightning.pytorch import Callback

from datamodules.captioning import CaptionDataModule
from datamodules.captions import CaptionOptions, PreparedCaptions, locate_captions, prepare_captions
from datamodules.corpora import CorpusOptions, locate_corpus, prepare_corpus
from datamodules.digit_strings import WORDS
from datamodules.reverse_copy import ReverseCopyDataModule
from datamodules.translation import TranslationDataModule
from lightning_modules import Bahdanau, Cho, ShowAndTell, Sutskever
from lightning_modules.copier import Copier
from tests.reproductions.jobs.events import happen
from tests.reproductions.jobs.toy_training import fit

_FEATURES = 6
_TRANSLATORS = {
    "sutskever": (Sutskever, {"layers": 2}),
    "cho": (Cho, {"maxout": 4}),
    "bahdanau": (Bahdanau, {"maxout": 4, "alignment": 8}),
}


def prepare(context):
    source = locate_corpus("synthetic", ("en", "fr"), context.settings["pairs"])
    prepare_corpus(source, CorpusOptions("words", 200, 200), context.folder / "text")
    captions = context.folder / "captions"
    prepare_captions(locate_captions("synthetic", 10), CaptionOptions(min_count=1), captions)
    for split in ("train", "valid"):
        shape = len(PreparedCaptions(captions).images(split)), _FEATURES
        np.save(captions / f"{split}.npy", np.random.default_rng(0).normal(size=shape).astype(np.float32))
    return {}


def _build(context):
    settings, prepared = context.settings, context.inputs["data"]
    shape = {"embedding": 8, "hidden": 8, "recipe": settings["recipe"]}
    loading = {
        "batch_size": settings["batch_size"],
        "validation_pairs": 5,
        "workers": context.extras.get("workers", 0),
    }
    if settings["system"] == "copier":
        data = ReverseCopyDataModule(5, examples=500, batch_size=settings["batch_size"])
        return Copier(WORDS, attention=True, **shape | {"hidden": 32}), data
    shape["dropout"] = settings["dropout"]
    if settings["system"] == "show-and-tell":
        data = CaptionDataModule(prepared / "captions", features=prepared / "captions", **loading)
        return ShowAndTell(_FEATURES, len(data.target_vocabulary), **shape), data
    system, own_shape = _TRANSLATORS[settings["system"]]
    data = TranslationDataModule(prepared / "text", **loading)
    return system(len(data.source_vocabulary), len(data.target_vocabulary), **shape, **own_shape), data


class Witness(Callback):
    def __init__(self, context):
        self.context = context
        self.sources, self.validated = [], []  # sources: for each forward pass, its step and its sentences

    def on_train_batch_start(self, trainer, module, batch, index):
        rows = [] if batch.filler else zip(batch.source.tolist(), batch.lengths.tolist(), strict=True)
        self.sources.append([trainer.global_step + 1, [str(row[:length]) for row, length in rows]])
        happen(self.context, "train", trainer.global_step + 1)

    def on_validation_start(self, trainer, module):
        self.validated = []

    def on_validation_batch_start(self, trainer, module, batch, index):
        if index == 0:
            happen(self.context, "validate", trainer.global_step)
        if not batch.filler:
            self.validated += [references[0] for references in batch.references if references]


def train(context):
    torch.manual_seed(0)
    module, data = _build(context)
    if context.settings["double"]:  # so that rounding hides no small error of weighting
        module.network.double()
    before = torch.nn.utils.parameters_to_vector(module.parameters()).detach().clone()
    names = ("steps", "accumulate", "validate_every", "exchange")
    given = {name: context.settings[name] for name in names if name in context.settings}
    witness, reduced, all_reduce = Witness(context), [], torch.distributed.all_reduce

    def counted(tensor, *arguments, **options):
        if options.get("async_op"):  # the gradients
            reduced.append(tensor.numel())
        return all_reduce(tensor, *arguments, **options)

    torch.distributed.all_reduce = counted
    summary = fit(module, data, context, given | {"checkpoint_steps": 4}, [witness])
    weights = torch.nn.utils.parameters_to_vector(module.parameters()).detach().cpu()
    seen = [{"sources": witness.sources, "validated": witness.validated}] * context.world_size
    if context.world_size > 1:
        torch.distributed.all_gather_object(seen, seen[0])
    return asdict(summary) | {
        "digest": hashlib.sha256(weights.numpy().tobytes()).hexdigest(),
        "change": (weights - before)[::7].tolist(),
        "ranks": seen,
        "reduced": sum(reduced),
        "parameters": sum(one.numel() for one in module.parameters() if one.requires_grad),
        "tables": [[*one.weight.shape] for one in module.modules() if isinstance(one, torch.nn.Embedding)],
    }
