"""Turn a corpus into a folder of clean text, vocabularies and Arrow files of token ids."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from pathlib import Path

from datamodules.corpora.encode import count_chunk, encode_split, file_chunks, sample_sentences
from datamodules.corpora.prepared import INFO_FILE, OVERLAP, OVERLAP_FILE
from datamodules.corpora.select import Selection
from datamodules.corpora.source import CorpusOptions, CorpusSource
from datamodules.corpora.workers import map_chunks
from datamodules.languages import Langs, language_of
from datamodules.prepared import Info, prepare_once, read_info, unchanged
from datamodules.progress import progress
from datamodules.splits import SPLITS
from datamodules.vocabulary import PieceVocabulary, Vocabulary, WordVocabulary, load_vocabulary

_SIDES = ("source", "target")
_MOST_COUNTED_WORDS = 1_000_000


def prepare_corpus(
    source: CorpusSource,
    options: CorpusOptions,
    folder: str | Path,
    workers: int = 1,
    vocabularies_from: str | Path | None = None,
) -> Info:
    """Fill `folder` for PreparedCorpus, unless it already holds this corpus. Returns its info.

    `vocabularies_from` is a model's folder, whose vocabularies are then used and none is learnt.
    """
    given = [load_vocabulary(vocabularies_from, side) for side in _SIDES] if vocabularies_from else []
    key = "-".join([source.content_key(options.vocabulary), *(one.fingerprint for one in given)])
    settings = asdict(options)
    if options.selection == "random":
        del settings["selection"]  # as in folders from before there was a choice
    earlier = {"fingerprint": source.fingerprint, "options": settings}
    info_file = Path(folder) / INFO_FILE
    if not given and info_file.exists() and earlier.items() <= (info := read_info(info_file)).items():
        return info  # even with an earlier release's tokens, on whose ids a user's checkpoints depend
    build = partial(_build, source, options, given, workers)
    return prepare_once(info_file, {"fingerprint": key, "options": settings}, build)


def _build(
    source: CorpusSource, options: CorpusOptions, given: list[Vocabulary], workers: int, folder: Path
) -> Info:
    with unchanged(source.name, [path for part in source.parts for path in part.paths], source.matches_files):
        info = _write_text(Selection(source, options, workers), folder)
    (folder / OVERLAP_FILE).write_text(json.dumps({"format": 1, OVERLAP: info.pop(OVERLAP)}), "utf-8")
    sizes, size = (options.source_size, options.target_size), info["sizes"]["train"]
    words = options.vocabulary == "words" and not given
    langs = language_of(source.langs[0]), language_of(source.langs[1])

    plain, *counts = _count(folder, langs, source.tokenizer if words else None, size, workers)
    (folder / "source-words.json").write_text(json.dumps(plain, ensure_ascii=False), "utf-8")
    vocabularies = given or [
        WordVocabulary.from_counts(counts[side], sizes[side], langs[side], source.tokenizer)
        if words
        else PieceVocabulary.train(sample_sentences(folder / "train.tsv", side, options.seed), sizes[side])
        for side in (0, 1)
    ]
    for name, vocabulary in zip(_SIDES, vocabularies, strict=True):
        vocabulary.save(folder, name)
    del plain, counts

    totals = {}
    for split in SPLITS:
        tokenized = folder / "train.tokens" if words and split == "train" else None
        text, target = folder / f"{split}.tsv", folder / f"{split}.arrow"
        totals[split] = encode_split(text, tokenized, target, vocabularies, info["sizes"][split], workers)
    for name in ("train.tokens", "valid.tsv", "test.tsv"):
        (folder / name).unlink(missing_ok=True)
    return info | {
        "vocabulary": "words" if isinstance(vocabularies[0], WordVocabulary) else "pieces",
        "vocabulary_sizes": dict(zip(_SIDES, map(len, vocabularies), strict=True)),
        "mean_tokens": {side: totals["train"][side] / size for side in _SIDES},
        "unknown_rate": {
            split: {side: total[f"unknown {side}"] / max(1, total[side]) for side in _SIDES}
            for split, total in totals.items()
        },
    }


def _write_text(selection: Selection, folder: Path) -> Info:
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


def _count(folder: Path, langs: Langs, tokenizer: str | None, size: int, workers: int) -> list[Counter[str]]:
    """Count plain source words and, for shortlists, each side's tokens, which are kept for encoding."""
    totals: list[Counter[str]] = [Counter(), Counter(), Counter()]
    task = partial(count_chunk, langs=langs, tokenizer=tokenizer)
    chunks: Iterator[bytes] = file_chunks(folder / "train.tsv")
    with (folder / "train.tokens").open("wb") as sink, progress("Tokenising", size, "pairs") as advance:
        for pairs, tokens, counts in map_chunks(task, chunks, workers):
            sink.write(tokens)
            advance(pairs)
            for total, count in zip(totals, counts, strict=True):
                total.update(count)
                if len(total) > _MOST_COUNTED_WORDS:
                    _forget_rarest(total)
    return totals


def _forget_rarest(counts: Counter[str]) -> None:
    """Halve the table. Words this rare lie far beyond the largest shortlist."""
    for word in sorted(counts, key=counts.__getitem__)[: len(counts) // 2]:
        del counts[word]
