"""Turns a corpus into a folder of clean text, vocabularies and Arrow files of token ids.

Each line of the clean text is "source<TAB>target".
"""

import json
import random
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.own import after_model
from datamodules.corpora.prepared import INFO_FILE
from datamodules.corpora.select import Selection
from datamodules.corpora.source import CorpusOptions, CorpusSource
from datamodules.corpora.upgrade import earlier_preparation
from datamodules.storage.passes import CHUNK_CHARACTERS, kept, map_chunks, progress
from datamodules.storage.prepared import Info, prepare_once, unchanged
from datamodules.text.names import SPLITS, Langs, language_of
from datamodules.text.tokenizers import TOKENIZERS, count_words, plain_word_counts
from datamodules.text.vocabulary import PieceVocabulary, Vocabulary, WordVocabulary, load_vocabulary
from datamodules.tokens import UNK

_SIDES = ("source", "target")
_MOST_COUNTED_WORDS = 1_000_000
_SAMPLE_BYTES = 60_000_000  # of both sides together: what SentencePiece learns from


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
    given = []
    if vocabularies_from:
        source = after_model(source, [vocabularies_from])
        given = [load_vocabulary(vocabularies_from, side) for side in _SIDES]
    key = "-".join([source.content_key(options.vocabulary), *(one.fingerprint for one in given)])
    settings = asdict(options)
    if options.selection == "random":
        del settings["selection"]  # the default is no part of a folder's identity
    info_file = Path(folder) / INFO_FILE
    if not given and (info := earlier_preparation(info_file, source, settings)):
        return info
    build = partial(_build, source, options, given, workers)
    return prepare_once(info_file, {"fingerprint": key, "options": settings}, build, _paths(source))


def _paths(source: CorpusSource) -> list[str]:
    return [path for part in source.parts for path in part.paths]


def _build(
    source: CorpusSource, options: CorpusOptions, given: list[Vocabulary], workers: int, folder: Path
) -> Info:
    """Select, learn the vocabularies, encode. After an interruption, finished stages are not run again."""
    stages = folder / ".stages"
    tokenizer = source.tokenizer if options.vocabulary == "words" and not given else None

    def select() -> Info:
        with unchanged(source.name, _paths(source), source.matches_files):
            return _write_text(Selection(source, options, workers, stages), folder)

    def learn() -> None:
        langs = language_of(source.langs[0]), language_of(source.langs[1])
        plain, *counts = _count(folder, langs, tokenizer, info["sizes"]["train"], workers)
        (folder / "source-words.json").write_text(json.dumps(plain, ensure_ascii=False), "utf-8")
        for side, most in enumerate((options.source_size, options.target_size)):
            if given:
                vocabulary = given[side]
            elif tokenizer:
                vocabulary = WordVocabulary.from_counts(counts[side], most, langs[side], tokenizer)
            else:
                vocabulary = PieceVocabulary.train(_sample(folder / "train.tsv", side, options.seed), most)
            vocabulary.save(folder, _SIDES[side])

    info = kept(stages, "text", select)
    kept(stages, "vocabularies", learn)
    vocabularies = [load_vocabulary(folder, side) for side in _SIDES]
    totals = {split: _encode(folder, split, vocabularies, info["sizes"][split], workers) for split in SPLITS}
    shutil.rmtree(stages)
    for name in ("train.tokens", "valid.tsv", "test.tsv"):
        (folder / name).unlink()
    return info | {
        "vocabulary": "words" if isinstance(vocabularies[0], WordVocabulary) else "pieces",
        "vocabulary_sizes": dict(zip(_SIDES, map(len, vocabularies), strict=True)),
        "mean_tokens": {side: totals["train"][side] / info["sizes"]["train"] for side in _SIDES},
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
    task = partial(_count_chunk, langs=langs, tokenizer=tokenizer)
    with (folder / "train.tokens").open("wb") as sink, progress("Tokenising", size, "pairs") as bar:
        for pairs, tokens, counts in map_chunks(task, _chunks(folder / "train.tsv"), workers):
            sink.write(tokens)
            bar.update(pairs)
            for total, count in zip(totals, counts, strict=True):
                total.update(count)
                if len(total) > _MOST_COUNTED_WORDS:  # the rarer half lies far beyond the largest shortlist
                    for word in sorted(total, key=total.__getitem__)[: len(total) // 2]:
                        del total[word]
    return totals


def _count_chunk(chunk: bytes, langs: Langs, tokenizer: str | None) -> tuple[int, bytes, list[Counter[str]]]:
    """The number of pairs, their tokenised text, and counts of plain source words and of tokens."""
    pairs = _pairs(chunk)
    counts: list[Counter[str]] = [plain_word_counts(pair[0] for pair in pairs), Counter(), Counter()]
    lines = []
    if tokenizer is not None:
        for pair in pairs:
            source, target = (TOKENIZERS[tokenizer].split(pair[side], langs[side]) for side in (0, 1))
            counts[1].update(source)
            counts[2].update(target)
            lines.append(f"{' '.join(source)}\t{' '.join(target)}\n")
    return len(pairs), "".join(lines).encode(), counts


def _sample(path: Path, side: int, seed: int) -> list[str]:
    """One side of a small corpus, or a seeded sample from across a large one."""
    share = _SAMPLE_BYTES / path.stat().st_size
    chance = random.Random(seed).random
    with path.open("rb") as stream:
        return [line[:-1].decode().split("\t")[side] for line in stream if chance() < share]


def _encode(folder: Path, split: str, vocabularies: list[Vocabulary], size: int, workers: int) -> Info:
    """Write the Arrow stream that `datasets` memory-maps. Returns counts of tokens and of unknown ones."""
    import pyarrow as pa

    totals: Counter[str] = Counter()
    ids, count = pa.list_(pa.int32()), pa.int32()
    schema = pa.schema({"source": ids, "source_words": count, "target": ids, "target_words": count})
    task = partial(_encode_chunk, vocabularies=vocabularies, schema=schema)
    with (
        (folder / "train.tokens").open("rb") as stored,
        pa.ipc.new_stream(str(folder / f"{split}.arrow"), schema) as writer,
        progress("Encoding", size, "pairs") as bar,
    ):
        tokens: Iterable[bytes] = stored if split == "train" else []
        texts = _chunks(folder / f"{split}.tsv")
        chunks = ((text, b"".join(islice(tokens, text.count(b"\n")))) for text in texts)
        for batch in map_chunks(task, chunks, workers):
            writer.write_batch(batch)
            bar.update(len(batch))
            for side in _SIDES:
                found = batch[side].values.to_numpy()
                totals.update({side: len(found), f"unknown {side}": int((found == UNK).sum())})
    return totals


def _encode_chunk(chunk: tuple[bytes, bytes], vocabularies: list[Vocabulary], schema: Any) -> Any:
    """From the text and, where counting kept them, its tokens."""
    import pyarrow as pa

    (pairs, tokenized), columns = map(_pairs, chunk), []
    for side, vocabulary in enumerate(vocabularies):
        if tokenized and isinstance(vocabulary, WordVocabulary):
            sentences = [vocabulary.lookup(pair[side].split()) for pair in tokenized]
        else:
            sentences = [vocabulary.encode(pair[side]) for pair in pairs]
        columns += [sentences, [count_words(pair[side]) for pair in pairs]]
    return pa.record_batch(columns, schema=schema)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK_CHARACTERS):
            yield chunk + stream.readline()


def _pairs(chunk: bytes) -> list[list[str]]:
    return [line.split("\t") for line in chunk.decode().split("\n")[:-1]]
