"""Jobs that look into a trained translator."""

import json
from typing import Any

import numpy as np
import torch

from datamodules.batching.batch import padded
from datamodules.corpora import PreparedCorpus
from datamodules.text.lines import clean_line
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.network import Network
from lightning_modules.precision import without_tf32
from lightning_modules.stored.translator import TranslationPipeline
from lightning_modules.systems import system_named
from reproductions.design.settings import Training
from reproductions.jobs.files import (
    COPIES,
    HYPOTHESES,
    model_folders,
    shares,
    stored_lines,
    write_lines,
    write_statistics,
)
from reproductions.jobs.job import JobContext
from reproductions.scoring.evidence import score_of
from reproductions.tasks.translation.scoring import item_statistics, items_of, read_items

_TRAINING_PAIRS = 1000
_TRACED_SENTENCES = 128


def likelihood(context: JobContext) -> dict[str, Any]:
    """The outputs' and references' probabilities. Where the reference is ahead, the search has erred."""
    pipeline, items = _pipeline(context), read_items(context.inputs)
    pairs = list(zip(stored_lines(context.inputs["output"] / HYPOTHESES), items.references[0], strict=True))
    log_probs = np.array(pipeline.score(items.sources, pairs, context.progress))  # [N, output and reference]
    tokens = np.array([[len(pipeline.target.encode(text)) + 1 for text in pair] for pair in pairs])
    ranks = log_probs / SearchOptions(**context.settings["likelihood"]).divisor(tokens)
    return _stored(
        context,
        perplexity=np.stack([-log_probs[:, 1], tokens[:, 1]], 1),
        log_prob=np.stack([log_probs[:, 0], np.ones(len(pairs))], 1),
        reference_wins=shares(ranks[:, 1] > ranks[:, 0] + 1e-4),
    )


def memorisation(context: JobContext) -> dict[str, Any]:
    """BLEU on pairs that the model trained on, and the held-out outputs that are training targets.

    A short, common sentence is a training target and often the right answer too. So an output counts as
    misremembered only if it is neither the reference nor a target that training gave for this very source.
    """
    pipeline, corpus = _pipeline(context), PreparedCorpus(context.inputs["data"])
    trained = corpus.training_lengths() <= (context.input_results["model-0"]["max_words"] or np.inf)
    drawn = set(np.random.default_rng(0).permutation(np.flatnonzero(trained))[:_TRAINING_PAIRS].tolist())
    held_out = read_items(context.inputs)
    outputs = stored_lines(context.inputs["output"] / HYPOTHESES)
    references = [clean_line(reference) for reference in held_out.references[0]]
    sources_of: dict[str, list[str]] = {target: [] for target in [*outputs, *references]}
    sample = []
    for row, (source, target) in enumerate(corpus.iter_text("train")):
        if trained[row] and target in sources_of:
            sources_of[target].append(source)
        if row in drawn:
            sample.append((source, target))
    misremembered = [
        bool(sources_of[output]) and output != reference and clean_line(source) not in sources_of[output]
        for source, reference, output in zip(held_out.sources, references, outputs, strict=True)
    ]
    copies = [
        json.dumps({"item": item, "source": sources_of[output][0], "target": output})
        for item, output in enumerate(outputs)
        if sources_of[output]
    ]
    write_lines(context.folder / COPIES, copies)
    items = items_of(corpus, sample)
    options = SearchOptions(**context.settings["memorisation"])
    found = pipeline.search(pipeline.encode(items.sources), options, context.progress)
    return _stored(
        context,
        bleu_training=item_statistics([pipeline.text(best) for best in found], items)["bleu_tokenized"],
        copied=shares(np.array([bool(sources_of[output]) for output in outputs])),
        references_copied=shares(np.array([bool(sources_of[reference]) for reference in references])),
        misremembered=shares(np.array(misremembered)),
    )


def gradients(context: JobContext) -> dict[str, Any]:
    """The norm of the first target word's gradient at each source word, before training and after it.

    It is the mean over validation sentences of the commonest length, so that positions are comparable.
    """
    pipeline, pairs = _pipeline(context), PreparedCorpus(context.inputs["data"]).pairs("valid")
    length = int(np.bincount(pairs.source_lengths[pairs.source_lengths > 0]).argmax())
    rows = np.flatnonzero((pairs.source_lengths == length) & (pairs.target_lengths > 0))[:_TRACED_SENTENCES]
    source, target = map(torch.from_numpy, pairs.take(rows))  # [B, S], [B, T]
    settings = context.settings["gradients"]
    torch.manual_seed(settings["seed"])
    untrained = system_named(settings["system"]).build(
        len(pipeline.source),
        len(pipeline.target),
        recipe=Training(**settings["training"]).recipe(),
        **settings["model"],
    )
    networks = {"before": untrained.network, "after": pipeline.networks[0]}
    norms = {name: _norms_as_read(network.cpu().eval(), source, target) for name, network in networks.items()}
    order = slice(None, None, -1 if settings["model"]["reverse_source"] else 1)
    return {name: by_position[:length][order] for name, by_position in norms.items()}


def _norms_as_read(network: Network, source: torch.Tensor, target: torch.Tensor) -> list[float]:
    embedded: list[torch.Tensor] = []  # [S and EOS, B, E]
    embedding = network.get_submodule("source_embedding")
    with embedding.register_forward_hook(lambda module, tokens, words: embedded.append(words)):
        log_probs = network(source, torch.full((len(source),), source.shape[1]), target[:, :1])
    (gradient,) = torch.autograd.grad(log_probs[:, 0].gather(1, target[:, :1]).sum(), embedded)
    return gradient.norm(dim=-1).mean(1).tolist()


def summaries(context: JobContext) -> dict[str, Any]:
    """For each group of sentences, the first two principal components of the encoder's last states."""
    pipeline, points = _pipeline(context), {}
    for name, sentences in context.settings["groups"].items():
        source, lengths = map(torch.from_numpy, padded(pipeline.encode(sentences)))
        with torch.inference_mode(), without_tf32():
            parts = pipeline.networks[0].start(source.to(context.device), lengths).hypotheses
        states = torch.cat(parts).transpose(0, 1).flatten(1).cpu().double().numpy()  # [B, 2 x layers x H]
        left, sizes, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
        points[name] = (left * sizes)[:, :2].tolist()
    return {"points": points}


def _pipeline(context: JobContext) -> TranslationPipeline:
    return TranslationPipeline(*model_folders(context.inputs), device=context.device)


def _stored(context: JobContext, **statistics: np.ndarray) -> dict[str, Any]:
    write_statistics(context.folder, statistics)
    return {"scores": {name: float(score_of(rows.sum(0), name)) for name, rows in statistics.items()}}
