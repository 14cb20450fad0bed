"""The job that translates the evaluation sentences with stored models."""

import json
import time
from typing import Any

from lightning_modules.decoding.search import SearchOptions
from lightning_modules.translator import TranslationPipeline
from reproductions.job import JobContext
from reproductions.store.files import ALIGNMENTS, model_folders, write_lines
from reproductions.tasks.translation.scoring import evaluate, read_items


def translate(context: JobContext) -> dict[str, Any]:
    pipeline = TranslationPipeline(*model_folders(context.inputs), device=context.device)
    options, sentences = SearchOptions(**context.settings["search"]), read_items(context.inputs).sources
    began = time.perf_counter()
    sources = pipeline.encode(sentences)
    found = pipeline.search(sources, options, context.progress)
    hypotheses = [pipeline.text(own) for own in found]
    speed = len(sentences) / (time.perf_counter() - began)
    if options.keep_attention:
        write_lines(context.folder / ALIGNMENTS, map(json.dumps, map(pipeline.alignment, sources, found)))
    return evaluate(context, hypotheses, sentences_per_second=speed)
