"""Lines of text, from files as people save them. Only LF ends a line, so line N stays line N."""

import bz2
import codecs
import gzip
import lzma
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

from datamodules.errors import DataError

MAX_LINE_CHARACTERS = 100_000
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")

_BLOCK_BYTES = 1 << 18
_COMPRESSION: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document: save it as CSV or plain text",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive: unpack it",
    rb"%PDF-\d": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
}
_WIDE_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, with which it begins
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# The UTF-8 of accented letters and typographic punctuation, which is nonsense in Windows-1252.
_SURELY_UTF8 = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80[\x80-\xbf]")
# Undefined bytes; whole words of accented letters (Cyrillic, Arabic, CJK code pages); Mac Roman's é and à.
_NOT_WINDOWS_1252 = re.compile(rb"[\x81\x8d\x8f\x90\x9d]|[\xb0-\xff]{5}|[a-z]\x8e| \x88 ")
# Terminal colour codes; controls other than whitespace; soft hyphen; direction marks; zero-width spaces;
# BOM; lone surrogates.
# The joiners U+200C and U+200D are spelling in Persian and in Indic scripts, so they stay.
_INVISIBLE = re.compile(
    r"\x1b\[[0-9;]*m|"
    "[\x00-\x08\x0e-\x1b\x7f-\x84\x86-\x9f\xad\u061c\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ufeff\ufffe\uffff\ud800-\udfff]"
)


def clean_line(text: str) -> str:
    """One line in NFC, with single plain spaces and no control characters. Empty if nothing is visible."""
    if not text.isprintable():
        text = _INVISIBLE.sub("", text)
        if all(character.isspace() or unicodedata.category(character) == "Cf" for character in text):
            return ""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def plain_name(path: str | Path) -> str:
    """The file's name without its compression suffix."""
    path = Path(path)
    return path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name


@contextmanager
def open_binary(path: str | Path) -> Iterator[IO[bytes]]:
    """The file's bytes, decompressed according to its content. Any failure to read becomes a DataError."""
    try:
        with Path(path).open("rb") as raw:
            head = raw.peek(16)
            opener = next((opener for magic, opener in _COMPRESSION.items() if re.match(magic, head)), None)
            if opener is None:
                yield raw
            else:
                with opener(raw) as unpacked:
                    yield unpacked
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"the compressed file is damaged ({error})"
        raise DataError(f"Cannot read {path}: {reason}.") from error


def read_lines(path: str | Path, *, limit: int = MAX_LINE_CHARACTERS, lenient: bool = False) -> Iterator[str]:
    """The file's lines, without their ends. `lenient` takes it for UTF-8, with U+FFFD for any bad byte."""
    blocks = read_blocks(path)
    first = next(blocks, b"")
    blocks = chain([first], blocks)
    if b"\n" not in first and b"\r" in first:  # classic Mac OS line ends
        blocks = (block.replace(b"\r", b"\n") for block in blocks)
    yield from _split(blocks, str(path), limit, lenient)


def decode_lines(stream: IO[bytes], name: str, *, limit: int = MAX_LINE_CHARACTERS) -> Iterator[str]:
    """Like read_lines for an open stream, giving each line as soon as it has arrived."""
    read = getattr(stream, "read1", stream.read)
    return _split(_byte_blocks(iter(lambda: read(_BLOCK_BYTES), b""), name), name, limit, lenient=False)


def read_blocks(path: str | Path) -> Iterator[bytes]:
    """For text without lines to speak of: its bytes, unpacked, with UTF-16 or UTF-32 turned into UTF-8."""
    with open_binary(path) as stream:
        yield from _byte_blocks(iter(lambda: stream.read(_BLOCK_BYTES), b""), str(path))


def _byte_blocks(blocks: Iterator[bytes], name: str) -> Iterator[bytes]:
    """The stream without its byte-order mark, and with UTF-16 or UTF-32 turned into UTF-8."""
    head = b""
    while len(head) < 4 and b"\n" not in head and (block := next(blocks, b"")):
        head += block
    for magic, kind in _NOT_TEXT.items():
        if re.match(magic, head):
            raise DataError(f"{name} is not text. It is {kind}.")
    encoding = _wide_encoding(head, name)
    if encoding is None:
        yield head.removeprefix(codecs.BOM_UTF8)
        yield from blocks
        return
    try:
        for text in codecs.iterdecode(chain([head], blocks), encoding):
            yield text.encode()
    except UnicodeError as error:
        raise DataError(f"{name} is damaged {encoding.upper()} text. Save it again as UTF-8.") from error


def _wide_encoding(head: bytes, name: str) -> str | None:
    for mark, encoding in _WIDE_MARKS.items():
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows as zero bytes on one side only: those of spaces, line ends and ASCII.
    even, odd = head[0:4096:2].count(0), head[1:4096:2].count(0)
    if even + odd < max(3, min(len(head), 4096) // 25):
        return None
    if odd > 8 * even and b"\n\0" in head + b"\n\0" * (b"\n" not in head):
        return "utf-16-le"
    if even > 8 * odd and b"\0\n" in head + b"\0\n" * (b"\n" not in head):
        return "utf-16-be"
    if even + odd > 64:
        raise DataError(f"{name} is not text: it is full of zero bytes.")
    return None


def _split(blocks: Iterable[bytes], name: str, limit: int, lenient: bool) -> Iterator[str]:
    decoder = _Decoder(name, lenient)
    pending, done = b"", 0
    for block in chain(blocks, [None]):
        if block is None:
            whole, end, pending = pending, pending.strip(b"\x1a"), b""  # Ctrl-Z ends some DOS files
        else:
            whole, end, pending = (pending + block).rpartition(b"\n")
        lines = decoder.lines(whole, done) if end else []
        if b"\r" in whole:
            lines = [line.rstrip("\r") for line in lines]
        fitting = len(lines)
        if len(whole) > limit and max(map(len, lines), default=0) > limit:
            fitting = next(index for index, line in enumerate(lines) if len(line) > limit)
        yield from lines[:fitting]
        done += fitting
        if fitting < len(lines) or len(pending) > 4 * limit + 1:  # a character takes up to four bytes
            raise DataError(
                f"{name}, line {done + 1}, is longer than the limit of {limit:,} characters. "
                "Put one sentence on each line."
            )


class _Decoder:
    """Settles on UTF-8 or Windows-1252 at the first line that is not ASCII, and holds the file to it."""

    def __init__(self, name: str, lenient: bool) -> None:
        self._name = name
        self._errors = "replace" if lenient else "strict"
        self._encoding: str | None = None

    def lines(self, block: bytes, before: int) -> list[str]:
        if self._encoding != "cp1252":
            try:
                text = block.decode("utf-8", self._errors)
            except UnicodeDecodeError:
                pass
            else:
                self._encoding = self._encoding if text.isascii() else "utf-8"
                return text.split("\n")
        return [self._line(line, number) for number, line in enumerate(block.split(b"\n"), before + 1)]

    def _line(self, line: bytes, number: int) -> str:
        if line.isascii():
            return line.decode("ascii")
        where = f"{self._name}, line {number},"
        if self._encoding != "cp1252":
            try:
                text = line.decode("utf-8")
            except UnicodeDecodeError:
                if self._encoding == "utf-8":
                    raise DataError(
                        f"{where} is not valid UTF-8, although earlier lines are. Mend or remove that line."
                    ) from None
            else:
                self._encoding = "utf-8"
                return text
        if _SURELY_UTF8.search(line):
            raise DataError(
                f"{where} shows that the text mixes UTF-8 with another encoding. Save it as UTF-8."
            )
        if _NOT_WINDOWS_1252.search(line):
            raise DataError(f"{where} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
        self._encoding = "cp1252"
        return line.decode("cp1252")
