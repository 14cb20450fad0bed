"""The job that translates the evaluation sentences with stored models."""

import json
import time
from collections.abc import Sequence
from itertools import compress
from typing import Any

import torch

from lightning_modules.decoding.batches import count_capped, length_caps
from lightning_modules.decoding.search import Hypothesis, SearchOptions
from lightning_modules.translator import TranslationPipeline
from reproductions.job import JobContext
from reproductions.store.files import ALIGNMENTS, model_folders, write_lines
from reproductions.tasks.translation.scoring import evaluate, read_items


def translate(context: JobContext) -> dict[str, Any]:
    pipeline = TranslationPipeline(*model_folders(context.inputs), device=context.device)
    options, items = SearchOptions(**context.settings["search"]), read_items(context.inputs)
    began = time.perf_counter()
    sources = pipeline.encode(items.sources)
    found = pipeline.search(sources, options, context.progress)
    outputs = [pipeline.text(hypotheses) for hypotheses in found]
    speed = len(sources) / (time.perf_counter() - began)
    if options.keep_attention:
        alignments = [pipeline.alignment(*pair) for pair in zip(sources, found, strict=True)]
        write_lines(context.folder / ALIGNMENTS, [json.dumps(alignment) for alignment in alignments])
    length_cap = {
        "sentences": len(sources),
        "reached": count_capped(found),
        "cut_short": _count_cut_short(pipeline, options, sources, found, items.references[0]),
    }
    return evaluate(context, outputs, sentences_per_second=speed) | {"length_cap": length_cap}


def _count_cut_short(
    pipeline: TranslationPipeline,
    options: SearchOptions,
    sources: list[list[int]],
    found: list[list[Hypothesis]],
    references: Sequence[str],
) -> int:
    """The outputs that reached a cap which their reference exceeds too. The others were running on."""
    lengths = torch.tensor([len(source) for source in sources], dtype=torch.long)
    caps = length_caps(pipeline.networks, lengths, options).tolist()
    too_long = [len(pipeline.target.encode(text)) > cap for text, cap in zip(references, caps, strict=True)]
    return count_capped(list(compress(found, too_long)))
