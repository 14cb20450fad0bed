"""Jobs that look into a trained translator."""

import json
from collections.abc import Iterable, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
import torch

from datamodules.batching.batch import padded
from datamodules.corpora import PreparedCorpus, plain_words
from datamodules.text.lines import clean_line
from lightning_modules.decoding.batches import token_scores
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.layers.network import Network
from lightning_modules.precision import in_float32
from lightning_modules.systems import system_named
from reproductions.design.settings import Training
from reproductions.jobs.files import COPIES, HYPOTHESES, shares, stored_lines, write_lines
from reproductions.jobs.job import JobContext
from reproductions.tasks.translation.jobs import translator_of
from reproductions.tasks.translation.scoring import item_statistics, read_items, scored, training_items

_TRAINING_PAIRS = 1000
_EXAMPLES = 5
_TRACED_SENTENCES = 128


def likelihood(context: JobContext) -> dict[str, Any]:
    """The outputs' and references' probabilities. Where the reference is ahead, the search has erred.

    Of several references it takes the first, which no model had a part in choosing.
    """
    translator, items = translator_of(context), read_items(context.inputs)
    pairs = list(zip(stored_lines(context.inputs["output"] / HYPOTHESES), items.references[0], strict=True))
    log_probs = np.array(translator.score(items.sources, pairs, context.progress))  # [N, 2]
    tokens = np.array([[len(translator.target.encode(text)) + 1 for text in pair] for pair in pairs])
    ranks = log_probs / SearchOptions(**context.settings["likelihood"]).divisor(tokens)
    return scored(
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
    corpus = PreparedCorpus(context.inputs.get("data") or context.extras["corpus"])
    limit = context.input_results["model-0"].get("max_words") or context.extras.get("max_words")
    trained = corpus.training_lengths() <= (limit or np.inf)
    held_out, outputs = read_items(context.inputs), stored_lines(context.inputs["output"] / HYPOTHESES)
    references = [[clean_line(line or "") for line in own] for own in zip(*held_out.references, strict=True)]
    sources_of: dict[str, list[str]] = {line: [] for line in chain(outputs, *references)}
    for source, target in compress(corpus.iter_text("train"), trained):
        if target in sources_of:
            sources_of[target].append(source)
    misremembered = [
        bool(sources_of[output]) and output not in own and clean_line(source) not in sources_of[output]
        for source, own, output in zip(held_out.sources, references, outputs, strict=True)
    ]
    copies = [
        json.dumps({"item": item, "source": sources_of[output][0], "target": output})
        for item, output in enumerate(outputs)
        if sources_of[output]
    ]
    write_lines(context.folder / COPIES, copies)

    translator, options = translator_of(context), SearchOptions(**context.settings["memorisation"])
    sample = training_items(corpus, _TRAINING_PAIRS, trained)
    found = translator.search(translator.encode(sample.sources), options, context.progress)
    scores = scored(
        context,
        bleu_training=item_statistics([*map(translator.text, found)], sample)["bleu_tokenized"],
        copied=shares(np.array([bool(sources_of[output]) for output in outputs])),
        references_copied=shares(np.array([bool(sources_of[own[0]]) for own in references])),
        misremembered=shares(np.array(misremembered)),
    )
    shown = sorted(range(len(outputs)), key=lambda item: not misremembered[item])[:_EXAMPLES]
    pairs = compress(corpus.iter_text("train"), trained)
    nearest = nearest_pairs([held_out.sources[item] for item in shown], pairs)
    examples = [
        {"source": held_out.sources[item], "output": outputs[item], "nearest_source": s, "nearest_target": t}
        for item, (s, t) in zip(shown, nearest, strict=True)
    ]
    return scores | {"examples": examples}


def nearest_pairs(sources: Sequence[str], pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """For each source, the first pair whose own source has the largest share of words in common with it."""
    wanted = [set(plain_words(source)) for source in sources]
    best = [(-1.0, ("", ""))] * len(sources)
    for pair in pairs:
        words = set(plain_words(pair[0]))
        for place, own in enumerate(wanted):
            if (overlap := len(own & words) / max(1, len(own | words))) > best[place][0]:
                best[place] = overlap, pair
    return [pair for _, pair in best]


def exposure(context: JobContext) -> dict[str, Any]:
    """The perplexity of each reference as the last of a run of joined sentences: exposure bias on real text.

    Within a sentence that cannot be measured, since the model's own words may be a good paraphrase that the
    rest of the reference no longer fits. So the prefix is made of other, unrelated sentences.
    """
    translator = translator_of(context)
    items, settings = read_items(context.inputs), context.settings["exposure"]
    references, earlier = items.references[0], settings["joined"] - 1
    outputs = stored_lines(context.inputs["output"] / HYPOTHESES)
    sources = zip(preceding(items.sources, earlier), items.sources, strict=True)
    prefixes = preceding(outputs if settings["own_prefix"] else references, earlier)
    counts = ending_losses(
        translator.networks[0],
        translator.encode([f"{before} {source}" for before, source in sources]),
        [translator.target.encode(prefix) for prefix in prefixes],
        [translator.target.encode(reference) for reference in references],
    )
    return scored(context, perplexity=counts)


def preceding(lines: Sequence[str], count: int) -> list[str]:
    """For each line, the `count` lines before it, joined. The last lines come before the first."""
    return [
        " ".join(lines[place % len(lines)] for place in range(line - count, line))
        for line in range(len(lines))
    ]


def ending_losses(
    network: Network, sources: list[list[int]], prefixes: list[list[int]], endings: list[list[int]]
) -> np.ndarray:
    """[N, 2]: the negative log-probability of each ending and EOS after its prefix, and their tokens."""
    runs = [[prefix + ending] for prefix, ending in zip(prefixes, endings, strict=True)]
    log_probs = dict(token_scores([network], sources, runs))  # each [1, T]
    losses = [-log_probs[index][0, len(prefix) :].sum() for index, prefix in enumerate(prefixes)]
    return np.stack([losses, [len(ending) + 1 for ending in endings]], 1)


def gradients(context: JobContext) -> dict[str, Any]:
    """The norm of the first target word's gradient at each source word, before training and after it.

    It is the mean over validation sentences of the commonest length, so that positions are comparable.
    """
    translator, pairs = translator_of(context), PreparedCorpus(context.inputs["data"]).pairs("valid")
    length = int(np.bincount(pairs.source_lengths[pairs.source_lengths > 0]).argmax())
    rows = np.flatnonzero((pairs.source_lengths == length) & (pairs.target_lengths > 0))[:_TRACED_SENTENCES]
    source, target = map(torch.from_numpy, pairs.take(rows))  # [B, S], [B, T]
    settings = context.settings["gradients"]
    torch.manual_seed(settings["seed"])
    untrained = system_named(settings["system"]).build(
        len(translator.source),
        len(translator.target),
        recipe=Training(**settings["training"]).recipe(),
        **settings["model"],
    )
    networks = {"before": untrained.network, "after": translator.networks[0]}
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
    translator, points = translator_of(context), {}
    for name, sentences in context.settings["groups"].items():
        source, lengths = map(torch.from_numpy, padded(translator.encode(sentences)))
        with torch.inference_mode(), in_float32():
            parts = translator.networks[0].start(source.to(context.device), lengths).hypotheses
        states = torch.cat(parts).transpose(0, 1).flatten(1).cpu().double().numpy()  # [B, 2 x layers x H]
        left, sizes, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
        points[name] = (left * sizes)[:, :2].tolist()
    return {"points": points}
