"""Jobs that translate the evaluation sentences with stored models, and score the output."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import torch

from datamodules.batch import padded
from datamodules.corpora import PreparedCorpus
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.translator import Translator
from reproductions.experiment.files import ALIGNMENTS, HYPOTHESES, STATISTICS, model_folders, write_lines
from reproductions.metrics.translation import bleu_statistics, score_translations
from reproductions.runner import JobContext


def translate(context: JobContext) -> dict[str, Any]:
    translator = Translator(*model_folders(context.inputs), device=context.device)
    options = SearchOptions(**context.settings["search"])
    sentences = PreparedCorpus(context.inputs["data"]).text(context.settings["split"])[0]
    began = time.perf_counter()
    sources = translator._encode(sentences)
    found = translator._search(sources, options, context.progress)
    hypotheses = [translator._text(own) for own in found]
    speed = len(sentences) / (time.perf_counter() - began)
    if options.keep_attention:
        alignments = map(translator._alignment, sources, found)
        write_lines(context.folder / ALIGNMENTS, map(json.dumps, alignments))
    return evaluate(context, hypotheses, sentences_per_second=speed)


def evaluate(context: JobContext, hypotheses: Sequence[str], **measures: float) -> dict[str, Any]:
    """Stores and scores any system's translations, against the references as they were read."""
    corpus = PreparedCorpus(context.inputs["data"])
    references, lang = corpus.text(context.settings["split"])[1], corpus.langs[1]
    write_lines(context.folder / HYPOTHESES, hypotheses)
    np.save(context.folder / STATISTICS, bleu_statistics(hypotheses, [references], lang))
    scores = asdict(score_translations(hypotheses, [references], lang))
    signature = scores.pop("signature")
    known = np.flatnonzero(context.input_results["items"]["known"]).tolist()
    if len(known) == len(references):
        scores["bleu_no_unk"] = scores["bleu_tokenized"]
    elif known:
        subset = [hypotheses[i] for i in known], [[references[i] for i in known]]
        scores["bleu_no_unk"] = score_translations(*subset, lang).bleu_tokenized
    return {"scores": scores | measures, "signature": signature}


def summaries(context: JobContext) -> dict[str, Any]:
    """For each group of sentences, the first two principal components of the reader's last states."""
    translator = Translator(*model_folders(context.inputs), device=context.device)
    points = {}
    for name, sentences in context.settings["groups"].items():
        source, lengths = map(torch.from_numpy, padded(translator._encode(sentences)))
        with torch.inference_mode():
            parts = translator._networks[0].start(source.to(context.device), lengths).hypotheses
        states = torch.cat(parts).transpose(0, 1).flatten(1).cpu().double().numpy()  # [B, 2 x layers x H]
        left, sizes, _ = np.linalg.svd(states - states.mean(0), full_matrices=False)
        points[name] = (left * sizes)[:, :2].tolist()
    return {"points": points}
