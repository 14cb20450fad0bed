"""Tiny float64 networks of every kind, with weights large enough to tell inputs apart."""

import torch

from datamodules.batch import make_batch, padded
from lightning_modules.bahdanau import BahdanauNetwork
from lightning_modules.cho import ChoNetwork
from lightning_modules.copier import CopierNetwork
from lightning_modules.layers.initialisation import initialise
from lightning_modules.show_and_tell import ShowAndTellNetwork
from lightning_modules.sutskever import SutskeverNetwork

WORDS = 14
FEATURES = 5
_GATED = {"embedding": 5, "hidden": 6, "maxout": 4}

KINDS = {
    "sutskever": lambda v: SutskeverNetwork(WORDS, v, embedding=5, hidden=6),
    "sutskever-forward": lambda v: SutskeverNetwork(WORDS, v, embedding=5, hidden=6, reverse_source=False),
    "cho": lambda v: ChoNetwork(WORDS, v, **_GATED, output_rank=3),
    "cho-once-reversed": lambda v: ChoNetwork(WORDS, v, **_GATED, summary="once", reader="reversed"),
    "cho-bidirectional": lambda v: ChoNetwork(WORDS, v, **_GATED, reader="bidirectional", z_keeps=False),
    "bahdanau-main-text": lambda v: BahdanauNetwork(WORDS, v, **_GATED, alignment=7, step_order="main-text"),
    "bahdanau-appendix": lambda v: BahdanauNetwork(WORDS, v, **_GATED, alignment=7, step_order="appendix"),
    "bahdanau-released": lambda v: BahdanauNetwork(WORDS, v, **_GATED, alignment=7, step_order="released"),
    "copier": lambda v: CopierNetwork(WORDS, embedding=5, hidden=6),
    "copier-attention": lambda v: CopierNetwork(WORDS, embedding=5, hidden=6, attention=True),
    "captioner": lambda v: ShowAndTellNetwork(FEATURES, v, embedding=5, hidden=6),
    "captioner-state": lambda v: ShowAndTellNetwork(
        FEATURES, v, embedding=5, hidden=6, image_entry="initial-state"
    ),
}
TEXT_KINDS = [kind for kind in KINDS if not kind.startswith("captioner")]


def tiny(kind, seed=0, words=WORDS):
    torch.manual_seed(seed)
    network = KINDS[kind](words).double().eval()
    initialise(network, "uniform", 1.0)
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
