"""`translate`, `caption` and `inspect`: the commands that run a stored model. --help imports no torch."""

import argparse
import codecs
import io
import json
import os
import select
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import lightning_modules
from datamodules.errors import DataError
from datamodules.text.lines import code_page_note, encoding_of
from datamodules.tokens import UNK
from lightning_modules.inspection.record import WIDEST_BEAM
from reports.words import safe_text
from reproductions.cli.flags import ALPHA, BEAM, MODELS_HELP, add_json, add_out, bounded
from reproductions.errors import UsageError
from reproductions.jobs.records import find_model
from reproductions.jobs.resources import keep_freed_memory, usable_gpus
from reproductions.tasks.phrase_based.nbest import Candidate, format_nbest

_PICTURES, _PAGES = (".png", ".pdf", ".svg"), (".html", ".htm", ".svg")
_MOST_PANELS, _MOST_DRAWN_TOKENS = 6, 100
_BLOCK_BYTES = 1 << 16
_MOST_LINES, _MOST_BYTES = 10_000, 1 << 22  # of a batch, which is sorted by length
_PATIENCE_SECONDS = 0.02


def add_accelerator(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--accelerator", choices=["auto", "cpu", "cuda"], default="auto", help="default: a GPU if one works"
    )


def prepared_device(accelerator: str = "auto") -> str:
    """A GPU is chosen only if a test on it passes, as for the commands that train."""
    keep_freed_memory()
    if accelerator == "cpu":
        return "cpu"
    gpus, why_not = usable_gpus(os.environ.get("CUDA_VISIBLE_DEVICES"))
    if gpus:
        return "cuda"
    if accelerator == "cuda":
        raise UsageError(f"No GPU is usable. {why_not or 'Check CUDA_VISIBLE_DEVICES and the driver.'}")
    if why_not:
        print(f"warning: {why_not}", file=sys.stderr)
    return "cpu"


def add_normalisation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--alpha", type=ALPHA, default=1.0, metavar="A", help="length normalisation (default: 1)")
    add("--penalty", choices=["power", "gnmt"], default="power", help="divide by T^A, or by ((5 + T) / 6)^A")
    add_max_length(parser)


def add_max_length(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--max-length",
        type=bounded(int, 1, 10_000),
        metavar="N",
        help="the most tokens of an output (default: from the source and the model's training data)",
    )


def named_models(args: argparse.Namespace) -> list[str | Path]:
    """The MODEL arguments, with the names that `ls` shows turned into folders."""
    return [find_model(name, args.out) for name in args.models]


@contextmanager
def plain_warnings() -> Iterator[None]:
    """Prints each UserWarning as one line, without Python's file name and source line."""

    def show(message: Warning | str, category: type[Warning], *origin: object, **more: object) -> None:
        if issubclass(category, UserWarning):
            print(f"warning: {safe_text(str(message))}", file=sys.stderr)

    with warnings.catch_warnings(action="always", category=UserWarning):
        warnings.showwarning = show
        yield


def add_translate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--beam", type=BEAM, metavar="K", help="default: 12, or --nbest if that is larger")
    add_normalisation(parser)
    add(
        "--combine",
        choices=["probability", "log-probability"],
        default="probability",
        help="what an ensemble averages (default: probability)",
    )
    add("--nbest", type=BEAM, metavar="N", help="write each line's N best texts, in Moses format")
    add("--alignment", type=Path, metavar="FILE", help="draw the first lines' attention as PNG, PDF or SVG")
    add_accelerator(parser)
    add_out(parser)


@plain_warnings()
def run_translate(args: argparse.Namespace) -> None:
    """Line N of the output answers line N of the input."""
    from lightning_modules.decoding.search import SearchOptions
    from lightning_modules.stored.pipelines import DEFAULT_BEAM

    nbest = args.nbest or 1
    width = args.beam or max(DEFAULT_BEAM, nbest)
    if nbest > width:
        raise UsageError(f"--nbest {nbest} needs a beam at least as wide, not --beam {width}.")
    if sys.stdin is None:
        raise UsageError("Standard input is closed, and translate reads its sentences there.")
    if args.alignment and args.alignment.suffix.lower() not in _PICTURES:
        raise UsageError(f"--alignment must name a file that ends in {', '.join(_PICTURES)}.")
    translator = lightning_modules.Translator(*named_models(args), device=prepared_device(args.accelerator))
    options = SearchOptions(
        width, nbest, args.alpha, args.penalty, max_length=args.max_length, combine=args.combine
    )
    watching = replace(options, keep_attention=True)
    if args.alignment and not translator.alignment([UNK], translator.search([[UNK]], watching)[0])["weights"]:
        raise UsageError("--alignment needs a model with attention, such as `train bahdanau` makes.")
    drawn: list[list[int]] = []
    done = 0
    for lines in arriving_lines(sys.stdin.buffer):
        lists = translator.translations(lines, options)
        answers = _moses_lines(lists, done) if args.nbest else (listed[0].text for listed in lists)
        sys.stdout.buffer.write("".join(answer + "\n" for answer in answers).encode())
        sys.stdout.buffer.flush()
        done += len(lines)
        if args.alignment and len(drawn) < _MOST_PANELS:
            sources = translator.encode(
                [part for parts in translator.splitter.parts(lines) for part in parts]
            )
            drawn += [source for source in sources if 0 < len(source) <= _MOST_DRAWN_TOKENS]
    if args.alignment:
        found = translator.search(drawn[:_MOST_PANELS], watching)
        _draw([translator.alignment(*pair) for pair in zip(drawn, found, strict=False)], args.alignment)


def _moses_lines(lists: list[list[Any]], first: int) -> Iterator[str]:
    """With the sentences numbered from `first`."""
    candidates = [
        [Candidate(one.text, f"LogProb= {one.log_prob:.6f}", round(one.score, 6)) for one in listed]
        for listed in lists
    ]
    for line in format_nbest(candidates):
        number, _, rest = line.partition(" ")
        yield f"{first + int(number)} {rest}"


def _draw(panels: list[dict[str, Any]], file: Path) -> None:
    from reports.figures import save_alignments
    from reports.schema import Alignment

    if not panels:
        raise UsageError(f"No line had 1 to {_MOST_DRAWN_TOKENS} tokens, so there is no alignment to draw.")
    save_alignments([Alignment(**panel) for panel in panels], file)


def arriving_lines(stream: IO[bytes]) -> Iterator[list[str]]:
    """Only LF ends a line. A batch ends when no more is waiting, so that a typist is answered at once."""
    batch: list[str] = []
    code_pages: list[str] = []  # those that a warning has named
    pending, size, count = b"", 0, 0
    for block in _blocks(stream):
        *whole, pending = (pending + block).split(b"\n")
        batch += [_text(line, code_pages) for line in whole]
        size, count = size + len(block), count + len(whole)
        full = len(batch) >= _MOST_LINES or size >= _MOST_BYTES
        if batch and (full or not whole or not _more_waiting(stream)):  # the next line may never end
            yield batch
            batch, size = [], 0
        if len(pending) > _MOST_BYTES:
            raise DataError(f"Line {count + 1:,} is over {_MOST_BYTES >> 20} MB long. Is the input text?")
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
    return line.decode(encoding, "replace").removesuffix("\r")


def _more_waiting(stream: IO[bytes]) -> bool:
    try:
        return bool(select.select([stream], [], [], _PATIENCE_SECONDS)[0])
    except (OSError, io.UnsupportedOperation):  # Windows, or a stream in memory
        return not stream.isatty()


def add_caption_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", dest="models", nargs="+", required=True, metavar="MODEL", help=MODELS_HELP)
    add("--images", type=Path, nargs="+", required=True, metavar="FILE")
    add("--beam", type=BEAM, default=3, metavar="K", help="default: 3")
    add_max_length(parser)
    add_accelerator(parser)
    add_out(parser)
    add_json(parser)


@plain_warnings()
def run_caption(args: argparse.Namespace) -> None:
    """An unreadable photograph is named, and the others still get their captions."""
    from datamodules.captions import load_image

    captioner = lightning_modules.Captioner(*named_models(args), device=prepared_device(args.accelerator))
    readable, problems = [], []
    for path in args.images:
        try:
            load_image(path)
        except DataError as error:
            problems.append({"file": str(path), "error": str(error)})
        else:
            readable.append(path)
    captions = captioner.caption(readable, beam=args.beam, max_length=args.max_length) if readable else []
    described = [{"file": str(path), "caption": text} for path, text in zip(readable, captions, strict=True)]
    if args.json:
        print(json.dumps({"format": 1, "captions": described, "unreadable": problems}, indent=1))
    else:
        for image in described:
            print(f"{safe_text(image['file'])}\t{safe_text(image['caption'])}")
    if problems:
        raise DataError("\n".join(problem["error"] for problem in problems))


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--text", required=True, metavar="SENTENCE", help="the sentence to translate")
    add(
        "--reference", metavar="SENTENCE", help="a right translation: shows where the search lost it, and why"
    )
    add("--beam", type=bounded(int, 1, WIDEST_BEAM), default=12, metavar="K", help="default: 12")
    add_normalisation(parser)
    add(
        "--page",
        type=Path,
        default=Path("inspection.html"),
        metavar="FILE",
        help="the page, or the tree alone if FILE ends in .svg (default: inspection.html)",
    )
    add_accelerator(parser)
    add_out(parser)
    add_json(parser)


@plain_warnings()
def run_inspect(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() in _PAGES:
        raise UsageError("--out names the store. Name the page with --page.")
    if args.page.suffix.lower() not in _PAGES:
        raise UsageError(f"--page must name a file that ends in .html or .svg, not {args.page}.")
    translator = lightning_modules.Translator(*named_models(args), device=prepared_device(args.accelerator))
    inspection = translator.inspect(
        args.text,
        beam=args.beam,
        alpha=args.alpha,
        penalty=args.penalty,
        reference=args.reference,
        max_length=args.max_length,
    )
    inspection = replace(inspection, models=args.models)
    page = args.page.absolute()
    inspection.save(page)
    if args.json:
        summary = {
            "page": str(page),
            "translation": inspection.translation,
            "findings": inspection.findings(),
        }
        print(json.dumps({"format": 1, **summary, **asdict(inspection)}, indent=1))
    else:
        for line in [inspection.translation, *inspection.findings(), f"Page: {page}"]:
            print(safe_text(line))
