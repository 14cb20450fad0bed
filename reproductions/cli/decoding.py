"""`translate`, `caption` and `inspect`: the commands that run a stored model. --help imports no torch."""

import argparse
import codecs
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import IO, Any

import lightning_modules
from datamodules.errors import DataError
from datamodules.text.lines import code_page_note, encoding_of
from datamodules.tokens import UNK
from lightning_modules.inspection.record import WIDEST_BEAM
from reports.schema import Alignment
from reports.words import safe_text
from reproductions.cli.flags import ALPHA, BEAM, MODELS_HELP, add_json, add_out, answer, bounded
from reproductions.errors import UsageError, note
from reproductions.jobs.records import find_model
from reproductions.jobs.resources import keep_freed_memory, usable_gpus
from reproductions.tasks.phrase_based.nbest import Candidate, format_nbest

_PICTURES, _PAGES = (".png", ".pdf", ".svg"), (".html", ".htm", ".svg")
_MOST_PANELS, _MOST_DRAWN_TOKENS = 6, 100
_BATCH_BYTES = 1 << 20  # a batch is sorted by length, so a larger one has less padding
_BYTE_ORDER_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # first, since it begins like UTF-16's
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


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
        note(f"warning: {why_not}")
    return "cpu"


def _add_search(parser: argparse.ArgumentParser, translates: bool = True) -> None:
    add = parser.add_argument
    if translates:
        add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
        add("--alpha", type=ALPHA, default=1.0, metavar="A", help="length normalisation (default: 1)")
        divisors = "divide by T^A, or by ((5 + T) / 6)^A"
        add("--penalty", choices=["power", "gnmt"], default="power", help=divisors)
    cap = "the most tokens of an output (default: from the source and the model's training data)"
    add("--max-length", type=bounded(int, 1, 10_000), metavar="N", help=cap)
    add_accelerator(parser)
    add_out(parser)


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
    add("--beam", type=BEAM, metavar="K", help="default: 12, or --nbest if that is larger")
    add("--nbest", type=BEAM, metavar="N", help="write each line's N best texts, in Moses format")
    means = ["probability", "log-probability"]
    add("--combine", choices=means, default=means[0], help="what an ensemble averages (default: %(default)s)")
    add("--alignment", type=Path, metavar="FILE", help="draw the first lines' attention as PNG, PDF or SVG")
    _add_search(parser)


@plain_warnings()
def run_translate(args: argparse.Namespace) -> None:
    """Line N of the output answers line N of the input."""
    from lightning_modules.decoding.search import SearchOptions
    from lightning_modules.stored.pipelines import DEFAULT_BEAM, Translator

    nbest = args.nbest or 1
    width = args.beam or max(DEFAULT_BEAM, nbest)
    if nbest > width:
        raise UsageError(f"--nbest {nbest} needs a beam at least as wide, not --beam {width}.")
    if sys.stdin is None:
        raise UsageError("Standard input is closed, and translate reads its sentences there.")
    if args.alignment and args.alignment.suffix.lower() not in _PICTURES:
        raise UsageError(f"--alignment must name a file that ends in {', '.join(_PICTURES)}.")
    translator = Translator(*named_models(args), device=prepared_device(args.accelerator))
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
        sys.stdout.buffer.write("".join(line + "\n" for line in answers).encode())
        sys.stdout.buffer.flush()
        done += len(lines)
        if args.alignment and len(drawn) < _MOST_PANELS:
            sources = translator.encode([*chain(*translator.splitter.parts(lines))])
            drawn += [source for source in sources if 0 < len(source) <= _MOST_DRAWN_TOKENS]
    if args.alignment:
        found = translator.search(drawn[:_MOST_PANELS], watching)
        _draw([*map(translator.alignment, drawn, found)], args.alignment)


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

    if not panels:
        raise UsageError(f"No line had 1 to {_MOST_DRAWN_TOKENS} tokens, so there is no alignment to draw.")
    save_alignments([Alignment(**panel) for panel in panels], file)


def arriving_lines(stream: IO[bytes]) -> Iterator[list[str]]:
    """Only LF ends a line. A batch is what has arrived, so that a typist is answered at once."""
    pending, count = b"", 0
    for block in _blocks(stream):
        *whole, pending = (pending + block).split(b"\n")
        if whole:
            yield _decoded(whole)
        count += len(whole)
        if len(pending) > _BATCH_BYTES:
            raise DataError(f"Line {count + 1:,} is over {_BATCH_BYTES >> 20} MB long. Is the input text?")
    if pending.removeprefix(codecs.BOM_UTF8):
        yield _decoded([pending])


def _blocks(stream: IO[bytes]) -> Iterator[bytes]:
    """The bytes as they arrive, with UTF-16 or UTF-32 turned into UTF-8 so that LF is one byte."""
    blocks = iter(lambda: getattr(stream, "read1", stream.read)(_BATCH_BYTES), b"")
    head = b""
    while len(head) < 4 and b"\n" not in head and (block := next(blocks, b"")):  # a whole byte-order mark
        head += block
    for encoding, marks in _BYTE_ORDER_MARKS.items():
        if head.startswith(marks):
            return map(str.encode, codecs.iterdecode(chain([head], blocks), encoding, "replace"))
    return chain([head], blocks)


def _decoded(lines: list[bytes]) -> list[str]:
    """A line that is not UTF-8 spoils no other. All such lines together tell their code page."""
    others = {line: None for line in lines if line.decode(errors="ignore").encode() != line}
    code_page = encoding_of(b"\n".join(others)) if others else "utf-8"
    if not code_page.lower().startswith("utf"):
        warnings.warn(code_page_note("Some of standard input", code_page), stacklevel=1)
    texts = (line.decode(code_page if line in others else "utf-8-sig", "replace") for line in lines)
    return [text.removesuffix("\r") for text in texts]


def add_caption_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", dest="models", nargs="+", required=True, metavar="MODEL", help=MODELS_HELP)
    add("--images", type=Path, nargs="+", required=True, metavar="FILE")
    add("--beam", type=BEAM, default=3, metavar="K", help="default: 3")
    _add_search(parser, translates=False)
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
        answer(args, {"captions": described, "unreadable": problems})
    else:  # `answer` would turn the tab into a space
        for image in described:
            print(f"{safe_text(image['file'])}\t{safe_text(image['caption'])}")
    if problems:
        raise DataError("\n".join(problem["error"] for problem in problems))


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--text", required=True, metavar="SENTENCE", help="the sentence to translate")
    add("--reference", metavar="SENTENCE", help="a right translation: shows where the search lost it")
    add("--beam", type=bounded(int, 1, WIDEST_BEAM), default=12, metavar="K", help="default: 12")
    page = "the page, or the tree alone if FILE ends in .svg (default: %(default)s)"
    add("--page", type=Path, default="inspection.html", metavar="FILE", help=page)
    _add_search(parser)
    add_json(parser)


@plain_warnings()
def run_inspect(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() in _PAGES:
        raise UsageError("--out names the store. Name the page with --page.")
    if args.page.suffix.lower() not in _PAGES:
        raise UsageError(f"--page must name a file that ends in .html or .svg, not {args.page}.")
    translator = lightning_modules.Translator(*named_models(args), device=prepared_device(args.accelerator))
    search = {name: getattr(args, name) for name in ("beam", "alpha", "penalty", "reference", "max_length")}
    seen = replace(translator.inspect(args.text, **search), models=args.models)
    page = args.page.absolute()
    seen.save(page)
    findings = seen.findings()
    summary = {"page": str(page), "translation": seen.translation, "findings": findings}
    answer(args, summary | asdict(seen), [seen.translation, *findings, f"Page: {page}"])
