"""The job that chooses the length penalty on the validation set, and then translates with it."""

from typing import Any

from datamodules.corpora import PreparedCorpus
from lightning_modules.decoding.search import SearchOptions
from lightning_modules.stored.translator import TranslationPipeline
from reproductions.jobs.files import model_folders
from reproductions.jobs.job import JobContext
from reproductions.scoring.evidence import score_of
from reproductions.tasks.translation.scoring import evaluate, item_statistics, read_items, split_items


def translate(context: JobContext) -> dict[str, Any]:
    pipeline = TranslationPipeline(*model_folders(context.inputs), device=context.device)
    corpus = PreparedCorpus(context.inputs["data"])
    validation = split_items(corpus, "valid")

    def translated(sources: list[str], alpha: float) -> list[str]:
        options = SearchOptions(**context.settings["options"], alpha=alpha)
        return [pipeline.text(found) for found in pipeline.search(pipeline.encode(sources), options)]

    def validation_bleu(alpha: float) -> float:
        counts = item_statistics(translated(validation.sources, alpha), validation)["bleu_tokenized"]
        return float(score_of(counts.sum(0), "bleu_tokenized"))

    chosen = max(context.settings["alphas"], key=validation_bleu)
    return evaluate(context, translated(read_items(context.inputs).sources, chosen), chosen_alpha=chosen)
