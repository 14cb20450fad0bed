"""The passes over clean text, in which each line is "source<TAB>target"."""

import random
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from datamodules.corpora.words import count_words, plain_word_counts
from datamodules.corpora.workers import CHUNK_CHARACTERS, map_chunks
from datamodules.languages import Langs
from datamodules.progress import progress
from datamodules.tokenizers import TOKENIZERS
from datamodules.tokens import UNK
from datamodules.vocabulary import Vocabulary, WordVocabulary

_SAMPLE_BYTES = 60_000_000  # of both sides together: what SentencePiece learns from
_SIDES = ("source", "target")

# One side of a chunk: all its ids, where each sentence begins and ends among them, and the word counts.
_Encoded = tuple[array, array, array]


def file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        while chunk := stream.read(CHUNK_CHARACTERS):
            yield chunk + stream.readline()


def count_chunk(chunk: bytes, langs: Langs, tokenizer: str | None) -> tuple[int, bytes, list[Counter[str]]]:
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


def sample_sentences(path: Path, side: int, seed: int) -> list[str]:
    """One side of a small corpus, or a seeded sample from across a large one."""
    share = _SAMPLE_BYTES / path.stat().st_size
    chance = random.Random(seed).random
    with path.open("rb") as stream:
        return [line[:-1].decode().split("\t")[side] for line in stream if chance() < share]


def encode_split(
    text: Path,
    tokenized: Path | None,
    target: Path,
    vocabularies: Sequence[Vocabulary],
    size: int,
    workers: int,
) -> Counter[str]:
    """Write the Arrow stream that `datasets` memory-maps. Returns counts of tokens and of unknown ones."""
    import numpy as np
    import pyarrow as pa

    ids, count = pa.list_(pa.int32()), pa.int32()
    schema = pa.schema({"source": ids, "source_words": count, "target": ids, "target_words": count})
    totals: Counter[str] = Counter()
    task = partial(_encode_chunk, vocabularies=vocabularies)
    with pa.ipc.new_stream(str(target), schema) as writer, progress("Encoding", size, "pairs") as advance:
        for sides in map_chunks(task, _paired_chunks(text, tokenized), workers):
            columns: list[Any] = []
            for name, encoded in zip(_SIDES, sides, strict=True):
                tokens, offsets, words = (np.frombuffer(values, np.int32) for values in encoded)
                columns += [pa.ListArray.from_arrays(_arrow(offsets), _arrow(tokens)), _arrow(words)]
                totals.update({name: len(tokens), f"unknown {name}": int((tokens == UNK).sum())})
            writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=schema))
            advance(len(columns[0]))
    return totals


def _arrow(values: Any) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.int32(), len(values), [None, pa.py_buffer(values)])


def _paired_chunks(text: Path, tokenized: Path | None) -> Iterator[tuple[bytes, bytes | None]]:
    if tokenized is None:
        yield from ((chunk, None) for chunk in file_chunks(text))
        return
    with tokenized.open("rb") as tokens:
        for chunk in file_chunks(text):
            yield chunk, b"".join(islice(tokens, chunk.count(b"\n")))


def _encode_chunk(chunk: tuple[bytes, bytes | None], vocabularies: Sequence[Vocabulary]) -> list[_Encoded]:
    pairs = _pairs(chunk[0])
    tokenized = None if chunk[1] is None else _pairs(chunk[1])
    sides = []
    for side, vocabulary in enumerate(vocabularies):
        if tokenized is not None and isinstance(vocabulary, WordVocabulary):
            sentences = [vocabulary.lookup(pair[side].split()) for pair in tokenized]
        else:
            sentences = [vocabulary.encode(pair[side]) for pair in pairs]
        tokens, offsets = array("i"), array("i", [0])
        for sentence in sentences:
            tokens.fromlist(sentence)
            offsets.append(len(tokens))
        sides.append((tokens, offsets, array("i", [count_words(pair[side]) for pair in pairs])))
    return sides


def _pairs(chunk: bytes) -> list[list[str]]:
    return [line.split("\t") for line in chunk.decode().split("\n")[:-1]]
