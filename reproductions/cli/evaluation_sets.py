"""The sentences that `evaluate` scores: a user's files, one of sacreBLEU's sets, or a model's own corpus."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from datamodules.corpora import PreparedCorpus, read_test_set
from datamodules.storage.download import offline
from reports.schema import Data
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs import records
from reproductions.jobs.job_folder import DONE
from reproductions.jobs.stored_jobs import StoredJob, stored_jobs
from reproductions.tasks.translation.scoring import Items, items_of

_TRAINING_PAIRS = 3000


def choose_test_set(
    given: Sequence[str] | None, split: str | None, model: Path, langs: list[str]
) -> tuple[Data, Items]:
    if given:
        return _of_files(given, langs)
    assert split is not None
    corpus = training_corpus(model)
    if corpus is None:
        raise UsageError(
            f"--split needs a model that still lies in its store, beside its corpus, and {model} does not. "
            "Use --test SOURCE REFERENCE."
        )
    size = corpus.info["sizes"][split]
    drawn = set(np.random.default_rng(0).permutation(size)[: _TRAINING_PAIRS if split == "train" else None])
    pairs = [pair for row, pair in enumerate(corpus.iter_text(split)) if row in drawn]
    name = f"{corpus.info['name']}, {split} split"
    if len(pairs) < size:
        name += f" ({len(pairs):,} pairs drawn)"
    data = Data(name=name, synthetic=corpus.info["synthetic"], langs=langs, sizes={split: len(pairs)})
    return data, items_of(corpus, pairs)


def training_corpus(model: Path) -> PreparedCorpus | None:
    """None unless the model still lies in its store, beside the corpus that it was trained on."""
    job = StoredJob(model.resolve().parent)
    if not job.done:
        return None
    for prepared in stored_jobs(job.folder.parent.parent, "prepare-*").values():
        if prepared.done and prepared.done.stamp in job.input_stamps:
            records.verified(prepared.folder / DONE)
            return PreparedCorpus(prepared.folder)
    return None


def _of_files(given: Sequence[str], langs: list[str]) -> tuple[Data, Items]:
    named = len(given) == 1 and given[0] != "-" and not Path(given[0]).exists()
    source, *references = _of_sacrebleu(given[0], langs) if named else [Path(name) for name in given]
    sources, targets = read_test_set(source, references or [source], langs or None)
    if not references and targets == [sources]:
        raise UsageError(f"{source} holds one language. Give --test SOURCE REFERENCE.")
    data = Data(
        name=given[0] if named else source.name, synthetic=False, langs=langs, sizes={"test": len(sources)}
    )
    return data, Items(sources, targets, langs[1] if langs else "", None)


def _of_sacrebleu(name: str, langs: list[str]) -> list[Path]:
    from sacrebleu import DATASETS, utils

    if name not in DATASETS:
        raise UsageError(
            f"{name} is neither a file nor one of sacreBLEU's test sets.{did_you_mean(name, DATASETS)}"
        )
    if (pair := "-".join(langs)) not in DATASETS[name].langpairs:
        raise UsageError(
            f"{name} has no {pair or 'unnamed languages'}, only {', '.join(DATASETS[name].langpairs)}."
        )
    folder = Path(utils.SACREBLEU_DIR, name)
    if offline() and not all(any(folder.glob(f"*.{pair}.{side}*")) for side in ("src", "ref")):
        raise UsageError(f"{name} is not in {folder}, and SEQREPRO_OFFLINE forbids downloading it.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            files = [utils.get_source_file(name, pair), *utils.get_reference_files(name, pair)]
    except (OSError, SystemExit) as error:  # sacreBLEU exits where a download fails its checksum
        raise UsageError(f"sacreBLEU could not download {name} into {folder}: {error}") from error
    return [Path(file) for file in files]
