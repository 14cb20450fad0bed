"""Where a user's files become lines of text. Only LF ends a line, so line N stays line N."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from datamodules.errors import DataError

MAX_LINE_CHARACTERS = 100_000
MAX_EXPANSION = 200  # of a compressed file; real text expands 3 to 20 times
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")

_BLOCK_BYTES = 1 << 16
_ANY_EXPANSION_BYTES = 16 << 20
_COMPRESSION: dict[bytes, Any] = {rb"\x1f\x8b": gzip.open, rb"BZh\d1AY&SY": bz2.open, rb"\xfd7zXZ": lzma.open}
_NOT_TEXT = {
    rb"PK\x03\x04": "a zip archive or a spreadsheet: unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Office document: save it as CSV or plain text",
    rb"(?s).{257}ustar[\x00 ]": "a tar archive: unpack it",
    rb"(\xef\xbb\xbf)?version https://git-lfs": "a Git LFS pointer: fetch the file with `git lfs pull`",
    rb"%PDF-\d": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"\x00{64}": "full of zero bytes",
}
# What a wrong code page makes of Windows's punctuation, and of UTF-8.
_MISREAD = re.compile("[\x80-\x9f]|Ã[©¨ª§¤¶¼±¡³]|â€")
_UTF8_SHARE = 0.25  # of the runs of bytes beyond ASCII; a code page's text has a few valid ones by chance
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


def visible_files(root: Path, depth: int = 6) -> Iterator[Path]:
    """Files at most `depth` folders below `root`, in order, less hidden ones and macOS's archive litter."""
    try:
        entries = sorted(os.scandir(root), key=lambda entry: entry.name)
    except OSError:
        return
    folders = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield Path(entry.path)
        elif depth and not (entry.is_symlink() and root.resolve().is_relative_to(Path(entry.path).resolve())):
            folders.append(Path(entry.path))
    for folder in folders:
        yield from visible_files(folder, depth - 1)


def unread_files(root: Path, read: Iterable[str]) -> list[Path]:
    known = set(map(Path, read))
    return [path for path in visible_files(root) if path not in known]


def is_pipe(path: str | Path) -> bool:
    """Whether it is standard input, a pipe or a device, and so can be read only once."""
    special = os.access(path, os.F_OK) and not Path(path).is_file() and not Path(path).is_dir()
    return special or str(path) in ("-", "/dev/stdin")


def refuse_pipe(path: str | Path) -> None:
    if is_pipe(path):
        raise DataError(f"{path} is a pipe or a device, and a data set is read many times. Save it first.")


@contextmanager
def open_binary(path: str | Path) -> Iterator[IO[bytes]]:
    """The bytes of a file or of "-", decompressed if need be. Any failure becomes a DataError."""
    if str(path) == "-" and sys.stdin is None:
        raise DataError("Cannot read -: standard input is closed.")
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as raw:
            stream: Any = raw
            openers = (opener for magic, opener in _COMPRESSION.items() if re.match(magic, stream.peek(16)))
            with next(openers, nullcontext)(stream) as unpacked:
                yield unpacked
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        reason = getattr(error, "strerror", None) or f"the compressed file is damaged ({error})"
        raise DataError(f"Cannot read {path}: {reason}.") from error


@contextmanager
def rereadable(paths: Sequence[Path], limit: int) -> Iterator[dict[Path, Path]]:
    """For each path, a file that can be read many times: itself, or a pipe's copy of up to `limit` bytes."""
    files = {path: path for path in paths}
    with ExitStack() as stack:
        for pipe in filter(is_pipe, files):
            with open_binary(pipe) as stream:
                content = stream.read(limit + 1)
            if len(content) > limit:
                raise DataError(f"{pipe} holds more than the limit of {limit:,} bytes for a pipe.")
            files[pipe] = Path(stack.enter_context(TemporaryDirectory()), pipe.name)
            files[pipe].write_bytes(content)
        try:
            yield files
        except DataError as error:
            message = str(error)
            for given, file in files.items():
                message = message.replace(str(file), str(given))
            raise DataError(message) from error


def encoding_of(sample: bytes) -> str:
    """chardet's answer, except that it takes UTF-8 with one stray byte for a code page."""
    import chardet

    guess = chardet.detect(sample, prefer_superset=True)["encoding"] or "utf-8"
    valid = ["\ufffd" not in run.decode(errors="replace") for run in re.findall(rb"[\x80-\xff]+", sample)]
    return "utf-8-sig" if not _is_unicode(guess) and sum(valid) > _UTF8_SHARE * len(valid) else guess


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith("utf")


def code_page_of(path: str | Path) -> str | None:
    """The encoding in which the file is read, unless that is Unicode."""
    encoding = next((encoding_of(block) for block in _blocks(path) if not _is_ascii(block)), "utf-8")
    return None if _is_unicode(encoding) else encoding


def code_page_note(name: object, code_page: str) -> str:
    return f"{name} is not Unicode, and was read as {code_page}. If letters look wrong, save it as UTF-8."


def read_lines(path: str | Path, *, limit: int = MAX_LINE_CHARACTERS, lenient: bool = False) -> Iterator[str]:
    """The file's lines, without their ends. `lenient` takes it for UTF-8, with U+FFFD for any bad byte."""
    blocks = codecs.iterdecode(_blocks(path), "utf-8-sig", "replace") if lenient else read_text(path)
    first = next(blocks, "")
    end = "\r" if "\r" in first and "\n" not in first else "\n"  # classic Mac OS
    pending, number = "", 0
    for block in chain([first], blocks, [None]):
        if block is None:
            lines = [pending] if pending.strip("\x1a") else []  # Ctrl-Z ends some DOS files
        else:
            *lines, pending = (pending + block).split(end)
            if len(pending) > limit + 1:
                lines.append(pending + "…")  # to be refused before any more of it is read
        for line in lines:
            line, number = line.rstrip("\r"), number + 1
            if len(line) > limit:
                raise DataError(
                    f"{path}, line {number}, is longer than the limit of {limit:,} characters. "
                    "Put one sentence on each line."
                )
            yield line


def read_whole(path: str | Path, limit: int, advice: str) -> str:
    blocks, size = [], 0
    for block in read_text(path):
        blocks.append(block)
        if (size := size + len(block)) > limit:
            raise DataError(f"{path} is longer than the limit of {limit:,} characters. {advice}")
    return "".join(blocks)


def read_text(path: str | Path) -> Iterator[str]:
    """The file's text in blocks. The first block that is not plain ASCII decides the encoding."""
    decoder, encoding, line = None, "utf-8", 1
    for block in chain(_blocks(path), [b""]):
        if decoder is None and not _is_ascii(block):
            decoder = codecs.getincrementaldecoder(encoding := encoding_of(block))()
        try:
            text = decoder.decode(block, final=not block) if decoder else block.decode()
            misread: Any = not _is_unicode(encoding) and _MISREAD.search(text)
            line += text.count("\n", 0, misread.start() if misread else None)
        except UnicodeDecodeError as error:
            misread, line = True, line + error.object.count(b"\n", 0, error.start)
        if misread:
            raise DataError(
                f"{path}, line {line}, is not valid {encoding.upper().removesuffix('-SIG')}, in which the "
                "rest seems to be. Mend that line, or save it all as UTF-8."
            )
        if text:
            yield text


def _is_ascii(block: bytes) -> bool:
    return block.isascii() and b"\0" not in block  # UTF-16 has a zero beside each ASCII letter


def _blocks(path: str | Path) -> Iterator[bytes]:
    with open_binary(path) as stream:
        size = 0
        while block := stream.read(_BLOCK_BYTES):
            if b"\0" not in block:  # ends on a whole character, as a block of UTF-16 or UTF-32 does already
                block += stream.readline(_BLOCK_BYTES)
            for magic, kind in _NOT_TEXT.items():
                if not size and re.match(magic, block):
                    raise DataError(f"{path} is not text. It is {kind}.")
            size += len(block)
            watched = size > _ANY_EXPANSION_BYTES and not is_pipe(path)
            if watched and size > MAX_EXPANSION * os.lseek(stream.fileno(), 0, os.SEEK_CUR):
                raise DataError(
                    f"{path} unpacks to more than the limit of {MAX_EXPANSION} times its size, as only "
                    "repeated lines do. If that is meant, unpack it first."
                )
            yield block
