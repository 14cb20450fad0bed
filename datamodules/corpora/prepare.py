"""Turn a corpus into a folder of clean text, vocabularies and Arrow files of token ids."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from datamodules.corpora.encode import count_chunk, encode_split, file_chunks, sample_sentences
from datamodules.corpora.prepared import FORMAT, INFO_FILE, PreparedCorpus
from datamodules.corpora.select import Selection
from datamodules.corpora.source import SPLITS, CorpusOptions, CorpusSource
from datamodules.corpora.workers import map_chunks, progress
from datamodules.errors import DataError
from datamodules.vocabulary import PieceVocabulary, Vocabulary, WordVocabulary

_SIDES = ("source", "target")
_MOST_COUNTED_WORDS = 1_000_000


def prepare_corpus(
    source: CorpusSource, options: CorpusOptions, folder: str | Path, workers: int = 1
) -> dict[str, Any]:
    """Fill `folder` for PreparedCorpus, unless it already holds this corpus. Returns its info."""
    from filelock import FileLock

    folder = Path(folder)
    scratch = folder / "preparing"
    identity = {"fingerprint": source.fingerprint, "options": asdict(options)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".preparing.lock"):
            if (folder / INFO_FILE).exists():
                info = PreparedCorpus(folder).info
                if identity.items() <= info.items():
                    return info
            shutil.rmtree(scratch, ignore_errors=True)
            scratch.mkdir()
            try:
                info = {"format": FORMAT, **identity, **_build(source, options, scratch, workers)}
                (scratch / INFO_FILE).write_text(json.dumps(info, indent=1), "utf-8")
                (folder / INFO_FILE).unlink(missing_ok=True)
                for path in sorted(scratch.iterdir(), key=lambda path: path.name == INFO_FILE):
                    path.replace(folder / path.name)  # the info goes last: it marks completion
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise DataError(
            f"Cannot write the prepared corpus in {folder}: {error.strerror or error}."
        ) from error
    return info


def _build(source: CorpusSource, options: CorpusOptions, folder: Path, workers: int) -> dict[str, Any]:
    info = _write_text(Selection(source, options, workers), folder)
    sizes, size = (options.source_size, options.target_size), info["sizes"]["train"]
    tokenizer = "whitespace" if source.tokenized else "moses"
    words = options.vocabulary == "words"

    plain, *counts = _count(folder, source, tokenizer if words else None, size, workers)
    (folder / "source-words.json").write_text(json.dumps(plain, ensure_ascii=False), "utf-8")
    vocabularies: list[Vocabulary] = []
    for side, name in enumerate(_SIDES):
        if words:
            vocabularies.append(
                WordVocabulary.from_counts(counts[side], sizes[side], source.langs[side], tokenizer)
            )
        else:
            sample = sample_sentences(folder / "train.tsv", side, options.seed)
            vocabularies.append(PieceVocabulary.train(sample, sizes[side]))
        vocabularies[side].save(folder, name)
    del plain, counts

    totals = {}
    for split in SPLITS:
        tokenized = folder / "train.tokens" if words and split == "train" else None
        text, target = folder / f"{split}.tsv", folder / f"{split}.arrow"
        totals[split] = encode_split(text, tokenized, target, vocabularies, info["sizes"][split], workers)
    for name in ("train.tokens", "valid.tsv", "test.tsv"):
        (folder / name).unlink(missing_ok=True)
    return info | {
        "vocabulary": options.vocabulary,
        "vocabulary_sizes": dict(zip(_SIDES, map(len, vocabularies), strict=True)),
        "mean_tokens": {side: totals["train"][side] / size for side in _SIDES},
        "unknown_rate": {
            split: {side: total[f"unknown {side}"] / max(1, total[side]) for side in _SIDES}
            for split, total in totals.items()
        },
    }


def _write_text(selection: Selection, folder: Path) -> dict[str, Any]:
    with ExitStack() as stack:
        clean = {split: stack.enter_context((folder / f"{split}.tsv").open("wb")) for split in SPLITS}
        held = {split: stack.enter_context((folder / f"{split}.jsonl").open("wb")) for split in SPLITS[1:]}
        for split, lines, untouched in selection:
            clean[split].write("\n".join([*lines, ""]).encode())
            if split != "train":
                for pair in untouched or (line.split("\t") for line in lines):
                    held[split].write(json.dumps([_one_line(side) for side in pair]).encode() + b"\n")
    return selection.summary()


def _one_line(text: str) -> str:
    """A table's cell may hold a line break, and JSON half a surrogate pair; a file of references cannot."""
    return text.replace("\r", " ").replace("\n", " ").encode(errors="ignore").decode()


def _count(
    folder: Path, source: CorpusSource, tokenizer: str | None, size: int, workers: int
) -> list[Counter[str]]:
    """Count plain source words and, for shortlists, each side's tokens, which are kept for encoding."""
    totals: list[Counter[str]] = [Counter(), Counter(), Counter()]
    task = partial(count_chunk, langs=source.langs, tokenizer=tokenizer)
    chunks: Iterator[bytes] = file_chunks(folder / "train.tsv")
    with (folder / "train.tokens").open("wb") as sink, progress("Tokenising", size) as bar:
        for pairs, tokens, counts in map_chunks(task, chunks, workers):
            sink.write(tokens)
            bar.update(pairs)
            for total, count in zip(totals, counts, strict=True):
                total.update(count)
                if len(total) > _MOST_COUNTED_WORDS:
                    _forget_rarest(total)
    return totals


def _forget_rarest(counts: Counter[str]) -> None:
    """Halve the table. Words this rare lie far beyond the largest shortlist."""
    for word in sorted(counts, key=counts.__getitem__)[: len(counts) // 2]:
        del counts[word]
