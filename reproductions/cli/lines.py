"""Standard input as batches of lines. It is never refused, since every line is owed an answer."""

import codecs
import io
import select
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO

from datamodules.text.lines import MAX_LINE_CHARACTERS, code_page_note, encoding_of

_BLOCK_BYTES = 1 << 16
_MOST_LINES, _MOST_BYTES = 10_000, 1 << 22  # of a batch, which is sorted by length
_KEPT_BYTES = 4 * MAX_LINE_CHARACTERS  # of a line; far more than a model reads
_PATIENCE_SECONDS = 0.02


def arriving_lines(stream: IO[bytes]) -> Iterator[list[str]]:
    """Only LF ends a line. A batch ends when no more is waiting, so that a typist is answered at once."""
    batch: list[str] = []
    code_pages: list[str] = []  # those that a warning has named
    pending, size = b"", 0
    for block in _blocks(stream):
        *whole, pending = (pending + block).split(b"\n")
        batch += [_text(line, code_pages) for line in whole]
        pending, size = pending[:_KEPT_BYTES], size + len(block)
        full = len(batch) >= _MOST_LINES or size >= _MOST_BYTES
        if batch and (full or not whole or not _more_waiting(stream)):  # the next line may never end
            yield batch
            batch, size = [], 0
    if last := _text(pending, code_pages):
        batch.append(last)
    if batch:
        yield batch


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The bytes as they arrive, with UTF-16 or UTF-32 turned into UTF-8 so that LF is one byte."""
    blocks = iter(partial(getattr(stream, "read1", stream.read), _BLOCK_BYTES), b"")
    head = b""
    while len(head) < 4 and b"\n" not in head and (block := next(blocks, b"")):  # a whole byte-order mark
        head += block
    encoding = encoding_of(head[:4]).lower()
    if encoding not in ("utf-16", "utf-32"):
        return chain([head], blocks)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(block).encode() for block in chain([head], blocks))


def _text(line: bytes, code_pages: list[str]) -> str:
    """Each line is decoded by itself, so that one bad byte spoils no other line."""
    encoding = encoding_of(line)
    if not line.isascii() and not encoding.lower().startswith("utf") and encoding not in code_pages:
        code_pages.append(encoding)
        warnings.warn(code_page_note("A line of standard input", encoding), stacklevel=1)
    return line.decode(encoding, "replace")[:MAX_LINE_CHARACTERS].removesuffix("\r")


def _more_waiting(stream: IO[bytes]) -> bool:
    try:
        return bool(select.select([stream], [], [], _PATIENCE_SECONDS)[0])
    except (OSError, io.UnsupportedOperation):  # Windows, or a stream in memory
        return not stream.isatty()
