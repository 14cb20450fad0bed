"""Standard input as batches of lines. It is never refused, since every line is owed an answer."""

import codecs
import io
import select
from collections.abc import Iterator
from typing import IO

_BLOCK_BYTES = 1 << 16
_MOST_LINES = 10_000  # sorted by length together
_KEPT_CHARACTERS = 100_000  # of a line; far more than a model reads
_PATIENCE_SECONDS = 0.02
# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def arriving_lines(stream: IO[bytes]) -> Iterator[list[str]]:
    """Only LF ends a line. A batch ends when no more is waiting, so that a typist is answered at once."""
    read = getattr(stream, "read1", stream.read)
    block = read(_BLOCK_BYTES)
    encoding = next((name for mark, name in _MARKS.items() if block.startswith(mark)), "utf-8-sig")
    decoder = codecs.getincrementaldecoder(encoding)(
        "surrogateescape" if encoding == "utf-8-sig" else "replace"
    )
    batch: list[str] = []
    pending = ""
    while block:
        *whole, pending = (pending + decoder.decode(block)).split("\n")
        batch += map(_mended, whole)
        pending = pending[:_KEPT_CHARACTERS]
        if batch and (len(batch) >= _MOST_LINES or not _more_waiting(stream)):
            yield batch
            batch = []
        block = read(_BLOCK_BYTES)
    if pending := pending + decoder.decode(b"", final=True):
        batch.append(_mended(pending))
    if batch:
        yield batch


def _mended(line: str) -> str:
    """A line that is not UTF-8 is taken for Windows-1252."""
    try:
        line.encode()
    except UnicodeEncodeError:
        line = line.encode(errors="surrogateescape").decode("cp1252", "replace")
    return line[:_KEPT_CHARACTERS].removesuffix("\r")


def _more_waiting(stream: IO[bytes]) -> bool:
    try:
        return bool(select.select([stream], [], [], _PATIENCE_SECONDS)[0])
    except (OSError, io.UnsupportedOperation):  # Windows, or a stream in memory
        return not stream.isatty()
