"""Tiny float64 networks of every kind, with weights large enough to tell inputs apart."""

import torch

from datamodules.batching.batch import make_batch, padded
from lightning_modules.kernels.networks import use_kernels
from lightning_modules.layers.network import initialise
from lightning_modules.systems import system_named

WORDS = 14
FEATURES = 5

KINDS = {
    "sutskever": ("sutskever", {}),
    "sutskever-forward": ("sutskever", {"reverse_source": False}),
    "cho": ("cho", {"maxout": 4, "output_rank": 3}),
    "cho-once-reversed": ("cho", {"maxout": 4, "summary": "once", "reader": "reversed"}),
    "cho-bidirectional": ("cho", {"maxout": 4, "reader": "bidirectional", "z_keeps": False}),
    "cho-doubled": ("cho", {"maxout": 4, "reader": "doubled"}),
    "bahdanau-main-text": ("bahdanau", {"maxout": 4, "alignment": 7, "step_order": "main-text"}),
    "bahdanau-appendix": ("bahdanau", {"maxout": 4, "alignment": 7, "step_order": "appendix"}),
    "bahdanau-released": ("bahdanau", {"maxout": 4, "alignment": 7, "step_order": "released"}),
    "copier": ("copier", {}),
    "copier-attention": ("copier", {"attention": True}),
    "captioner": ("show-and-tell", {}),
    "captioner-state": ("show-and-tell", {"image_entry": "initial-state"}),
}
TEXT_KINDS = [kind for kind in KINDS if not kind.startswith("captioner")]


def built(name, *sizes, **settings):
    """A system's plain network."""
    system = system_named(name)
    return system.network(*sizes, system.settings(**settings))


def tiny(kind, seed=0, words=WORDS, kernels=True):
    torch.manual_seed(seed)
    name, settings = KINDS[kind]
    sizes = {"copier": [WORDS], "show-and-tell": [FEATURES, words]}.get(name, [WORDS, words])
    network = built(name, *sizes, embedding=5, hidden=6, **settings).double().eval()
    initialise(network, "uniform", 1.0)
    if kernels:
        use_kernels(network, system_named(name).settings(**settings))
    return network


def sources(kind, sentences):
    """Token lists as a network's source and lengths; a captioner gets features made from them."""
    ids, lengths = (torch.from_numpy(part) for part in padded(sentences))
    if kind.startswith("captioner"):
        return (ids.sum(1, keepdim=True) * torch.arange(1, FEATURES + 1)).double().sin(), lengths
    return ids, lengths


def batch_of(kind, source_sentences, target_sentences):
    source, lengths = sources(kind, source_sentences)
    return make_batch(source, lengths.numpy(), *padded(target_sentences))
