"""Jobs that prepare a corpus, describe its evaluation sentences, and translate them by any system."""

import gzip
import json
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from datamodules.batching.sampler import BucketSampler
from datamodules.corpora import CorpusOptions, CorpusSource, PreparedCorpus, plain_words, prepare_corpus
from datamodules.storage.prepared import unchanged
from datamodules.storage.stored import file_sha256
from datamodules.tokens import UNK
from lightning_modules.decoding.batches import count_capped, length_caps, search_under, token_scores
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.stored.pipelines import Translator
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.jobs.records import StoredJob
from reproductions.scoring.bleu import candidate_statistics
from reproductions.scoring.evidence import score_of
from reproductions.tasks.phrase_based import nbest
from reproductions.tasks.phrase_based.nbest import (
    Candidate,
    detokenize_lists,
    oracle_places,
    read_nbest,
    write_nbest,
)
from reproductions.tasks.phrase_based.thot import train_and_decode
from reproductions.tasks.translation import scoring

_LISTS = "lists.json.gz"
_LONGEST_LIST = 50
_ROUNDING = 1e-4  # of a log-probability


def corpus(context: JobContext) -> dict[str, Any]:
    source, options = CorpusSource.from_json(context.extras["source"]), context.settings["options"]
    model = context.inputs["start"] / files.MODEL if "start" in context.inputs else None
    return prepare_corpus(source, CorpusOptions(**options), context.folder, context.threads, model)


def sentences(context: JobContext) -> dict[str, Any]:
    """The evaluation sentences, and what the figures and the further columns sort them by."""
    prepared, split = PreparedCorpus(context.inputs["data"]), context.settings["split"]
    scoring.write_items(context.folder, scoring.split_items(prepared, split))
    items, counts = prepared.items(split), prepared.source_word_counts()
    rank = {word: place for place, word in enumerate(sorted(counts, key=lambda w: (-counts[w], w)), 1)}
    words = [plain_words(item.source) for item in items]
    encoded = prepared.pairs(split).take([item.row for item in items])
    facts: dict[str, Any] = {
        "words": [len(sentence) for sentence in words],
        "rarity": [sum(rank.get(w, len(rank) + 1) for w in own) / max(1, len(own)) for own in words],
        "known": (np.concatenate(encoded, 1) != UNK).all(1).tolist(),
    }
    if context.settings.get("grouped"):
        facts["novel"] = novel(words, (plain_words(source) for source, _ in prepared.iter_text("train")))
    return facts


def novel(held_out: Sequence[list[str]], training: Iterable[list[str]]) -> list[bool]:
    """Whether each sentence is more than one changed, added or dropped word from every training sentence."""

    def patterns(words: list[str]) -> set[tuple[str | None, ...]]:
        """With a gap in place of one word, or between two. Sentences one edit apart share one."""
        spans = [(i, end) for i in range(len(words) + 1) for end in (i, i + 1) if end <= len(words)]
        return {(*words[:begin], None, *words[end:]) for begin, end in spans}

    unseen = set().union(*map(patterns, held_out))
    vocabulary = set().union(*held_out)
    for words in training:
        if sum(word not in vocabulary for word in words) <= 1:
            unseen -= patterns(words)
    return [patterns(words) <= unseen for words in held_out]


def padding(context: JobContext) -> dict[str, Any]:
    """The per cent of an epoch's positions that hold padding, for each size of the sorted window."""
    pairs, settings = PreparedCorpus(context.inputs["data"]).pairs("train"), context.settings
    samplers = (
        BucketSampler(pairs.source_lengths, pairs.target_lengths, settings["batch_size"], window=window)
        for window in settings["padding"]
    )
    return {"scores": {}, "waste": [100 * sampler.padding_waste() for sampler in samplers]}


def translate(context: JobContext) -> dict[str, Any]:
    translator = translator_of(context)
    options, items = SearchOptions(**context.settings["search"]), scoring.read_items(context.inputs)
    sources = translator.encode(items.sources)
    searched, speed = _left_by_sibling(context, options.alpha) or _search(
        context, translator, sources, options
    )
    searched.write(context.folder / _LISTS)
    outputs = [translator.target.decode(listed[0]) if listed else "" for listed in searched.lists]
    # An output was cut short if its reference exceeds the cap too. The others were running on.
    caps = length_caps(translator.networks, torch.tensor([*map(len, sources)], dtype=torch.long), options)
    cut_short = sum(
        len(translator.target.encode(items.references[0][i])) > int(caps[i]) for i in searched.capped
    )
    length_cap = {"sentences": len(sources), "reached": len(searched.capped), "cut_short": cut_short}
    return scoring.evaluate(context, outputs, sentences_per_second=speed) | {"length_cap": length_cap}


class _Searched(NamedTuple):
    """What one search found under one length penalty."""

    lists: list[list[list[int]]]  # each sentence's hypotheses, best first
    capped: list[int]  # the sentences whose output the length cap decided
    format: int = 1

    def write(self, path: Path) -> None:
        path.write_bytes(gzip.compress(json.dumps(self._asdict()).encode(), compresslevel=3, mtime=0))

    @classmethod
    def read(cls, path: Path) -> "_Searched":
        return cls(**json.loads(gzip.decompress(path.read_bytes())))


def _search(
    context: JobContext, translator: Translator, sources: list[list[int]], options: SearchOptions
) -> tuple[_Searched, float]:
    """With its speed. It also searches under the alphas of this job's siblings, and leaves them that."""
    others = [alpha for alpha, _ in context.extras.get("siblings", ()) if alpha != options.alpha]
    options, began = replace(options, listed=min(options.width, _LONGEST_LIST)), time.perf_counter()
    found = search_under([options.alpha, *others], translator.networks, sources, options, context.progress)
    speed = len(sources) / (time.perf_counter() - began)
    if options.keep_attention:
        alignments = [translator.alignment(*pair) for pair in zip(sources, found[0], strict=True)]
        files.write_lines(context.folder / files.ALIGNMENTS, map(json.dumps, alignments))
    own, *for_others = (
        _Searched(
            [[hypothesis.tokens for hypothesis in listed] for listed in lists],
            [index for index, listed in enumerate(lists) if count_capped([listed])],
        )
        for lists in found
    )
    for alpha, searched in zip(others, for_others, strict=True):
        searched.write(context.folder / f"alpha-{alpha}-{_LISTS}")
    return own, speed


def _left_by_sibling(context: JobContext, alpha: float) -> tuple[_Searched, float] | None:
    """Only what was left during this command, since an earlier one may have had other weights or code."""
    for _, name in context.extras.get("siblings", ()):
        sibling = StoredJob(context.folder.with_name(name))
        path = sibling.folder / f"alpha-{alpha}-{_LISTS}"
        if sibling.done and path.exists() and path.stat().st_mtime >= context.extras["planned"]:
            result: Any = sibling.done.result
            return _Searched.read(path), result["scores"]["sentences_per_second"]
    return None


def diagnose(context: JobContext) -> dict[str, Any]:
    """For each output of a grid, the sentences on which its search erred, and the best of its lists."""
    translator, items = translator_of(context), scoring.read_items(context.inputs)
    outputs, lists, searches = [], {}, context.settings["searches"]
    for number in range(len(searches)):
        folder = context.inputs[f"output-{number}"]
        if (folder / _LISTS).exists():
            lists[number] = [[*map(tuple, own)] or [()] for own in _Searched.read(folder / _LISTS).lists]
            outputs.append([listed[0] for listed in lists[number]])
        else:  # the text alone was stored, so there is no oracle
            lines = files.stored_lines(folder / files.HYPOTHESES)
            outputs.append([tuple(translator.target.encode(line)) for line in lines])
    errors = search_errors(translator, translator.encode(items.sources), outputs, searches)
    statistics = {f"search_errors_{number}": files.shares(erred) for number, erred in enumerate(errors)}

    # The lists overlap widely, so each distinct hypothesis is counted once.
    distinct = (dict.fromkeys(chain(*of_sentence)) for of_sentence in zip(*lists.values(), strict=True))
    pools = [{tokens: place for place, tokens in enumerate(pool)} for pool in distinct]
    texts = [[*map(translator.target.decode, pool)] for pool in pools]
    counts = candidate_statistics(texts, items.references, items.lang, items.tokenize) if lists else []
    for number, own in lists.items():
        of_sentences = zip(counts, pools, own, strict=True)
        listed = [rows[[pool[tokens] for tokens in its]] for rows, pool, its in of_sentences]
        best = zip(listed, oracle_places(listed, [0] * len(listed)), strict=True)
        statistics[f"oracle_bleu_{number}"] = np.stack([rows[place] for rows, place in best])
    files.write_statistics(context.folder, statistics)
    return {}


def search_errors(
    translator: Translator,
    sources: list[list[int]],
    outputs: list[list[tuple[int, ...]]],
    searches: Sequence[tuple[list[int], dict[str, Any]]],
) -> np.ndarray:
    """[outputs, N]: whether an output's members, under its search's options, prefer another output's text.

    Each member scores each distinct output once, and every ensemble's scores follow from those.
    """
    pools = [list(dict.fromkeys(found)) for found in zip(*outputs, strict=True)]
    contested = [pool if source and pool[1:] else [] for source, pool in zip(sources, pools, strict=True)]
    by_member = [dict(token_scores([network], sources, contested)) for network in translator.networks]
    errors = np.zeros((len(outputs), len(sources)), bool)
    for index in by_member[0]:
        log_probs = np.stack([scores[index] for scores in by_member])  # [M, C, T]
        lengths = np.array([len(tokens) + 1 for tokens in pools[index]])
        texts = np.array([*map(translator.target.decode, pools[index])])
        for number, (members, search) in enumerate(searches):
            options, own = SearchOptions(**search), pools[index].index(outputs[number][index])
            if options.combine == "log-probability":
                combined = log_probs[members].mean(0)
            else:
                combined = np.logaddexp.reduce(log_probs[members]) - np.log(len(members))
            scores = combined.sum(1) / options.divisor(lengths)  # [C]
            errors[number, index] = (scores[texts != texts[own]] > scores[own] + _ROUNDING).any()
    return errors


def with_best_alpha(context: JobContext) -> dict[str, Any]:
    """Chooses the length penalty on the validation set, and then translates with it."""
    translator = translator_of(context)
    options, alphas = SearchOptions(**context.settings["options"]), context.settings["alphas"]

    def translated(items: scoring.Items, alphas: list[float]) -> list[list[str]]:
        found = search_under(alphas, translator.networks, translator.encode(items.sources), options)
        return [[*map(translator.text, lists)] for lists in found]

    valid = scoring.split_items(PreparedCorpus(context.inputs["data"]), "valid")
    counts = [scoring.item_statistics(own, valid)["bleu_tokenized"] for own in translated(valid, alphas)]
    chosen = alphas[score_of(np.sum(counts, 1), "bleu_tokenized").argmax()]
    (outputs,) = translated(scoring.read_items(context.inputs), [chosen])
    return scoring.evaluate(context, outputs, chosen_alpha=chosen)


def translator_of(context: JobContext) -> Translator:
    return Translator(*files.model_folders(context.inputs), device=context.device)


def phrase_based(context: JobContext) -> dict[str, Any]:
    corpus = PreparedCorpus(context.inputs["data"])
    for scratch in context.folder.glob("thot-*"):  # of an attempt that was killed
        shutil.rmtree(scratch)
    valid = scoring.split_items(corpus, "valid")
    return train_and_decode(
        corpus.iter_text("train"),
        valid.sources,
        valid.references,
        scoring.split_items(corpus, "test").sources,
        corpus.langs,
        context.folder,
        context.settings["candidates"],
        context.settings["tuning_seconds"],
        tokenized=corpus.tokenized,
    )


def own_lists(context: JobContext) -> dict[str, Any]:
    corpus = PreparedCorpus(context.inputs["data"])
    for split, path in context.extras["paths"].items():
        planned = context.settings["splits"][split]
        with unchanged(path, [path], partial(_has_checksum, path, planned)):
            lists = read_nbest(Path(path), len(corpus.items(split)))
        write_nbest(
            context.folder / f"{split}.nbest", detokenize_lists(lists, corpus.langs[1], corpus.tokenized)
        )
    return {}


def _has_checksum(path: str, checksum: str) -> bool:
    return file_sha256(path) == checksum


def choose(context: JobContext) -> dict[str, Any]:
    """`by` is "baseline", "oracle", or the models with "equal" weights or ones "tuned" on validation."""
    corpus, by = PreparedCorpus(context.inputs["data"]), context.settings["by"]

    def listed(split: str) -> tuple[scoring.Items, list[list[Candidate]]]:
        items = scoring.split_items(corpus, split)
        return items, read_nbest(context.inputs["lists"] / f"{split}.nbest", len(items.sources))

    items, lists = listed(context.settings["split"])
    if by == "baseline":
        return scoring.evaluate(
            context, [max(candidates, key=lambda one: one.score).text for candidates in lists]
        )
    if by == "oracle":
        return scoring.evaluate(context, nbest.oracle(lists, items.references, items.lang, items.tokenize))
    translator = translator_of(context)

    def model_scores(items: scoring.Items, lists: list[list[Candidate]]) -> list[list[float]]:
        sources = [""] * len(lists) if context.settings.get("without_source") else items.sources
        texts = [[candidate.text for candidate in candidates] for candidates in lists]
        return translator.score(sources, texts, context.progress)

    weights = nbest.EQUAL_WEIGHTS
    if by == "tuned":
        valid, valid_lists = listed("valid")
        scores = model_scores(valid, valid_lists)
        weights = nbest.tune_weights(valid_lists, scores, valid.references, valid.lang, valid.tokenize)
    chosen = nbest.rerank(lists, model_scores(items, lists), weights)
    return scoring.evaluate(context, chosen) | {"weights": weights._asdict()}
