"""`translate`: line N of the output answers line N of the input, whatever that line holds."""

import argparse
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reproductions.cli.decoding import (
    add_accelerator,
    add_normalisation,
    named_models,
    plain_warnings,
    prepared_device,
)
from reproductions.cli.flags import BEAM, MODELS_HELP, add_out
from reproductions.cli.lines import arriving_lines
from reproductions.errors import UsageError
from reproductions.tasks.phrase_based.nbest import Candidate, format_nbest

if TYPE_CHECKING:
    from lightning_modules.decoding.search import Hypothesis
    from lightning_modules.stored.translator import TranslationPipeline

_PICTURES = (".png", ".pdf", ".svg")
_MOST_PANELS = 6
_MOST_DRAWN_TOKENS = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--beam", type=BEAM, metavar="K", help="default: 12, or --nbest if that is larger")
    add_normalisation(parser)
    add("--nbest", type=BEAM, metavar="N", help="write the N best of each line, in Moses format")
    add("--alignment", type=Path, metavar="FILE", help="draw the first lines' attention as PNG, PDF or SVG")
    add_accelerator(parser)
    add_out(parser)


@plain_warnings()
def run(args: argparse.Namespace) -> None:
    # Imported here, so that --help needs no torch.
    from lightning_modules.decoding.batches import cap_warning, count_capped
    from lightning_modules.decoding.search import SearchOptions
    from lightning_modules.stored.translator import DEFAULT_BEAM, TranslationPipeline

    nbest = args.nbest or 1
    width = args.beam or max(DEFAULT_BEAM, nbest)
    if nbest > width:
        raise UsageError(f"--nbest {nbest} needs a beam at least as wide, not --beam {width}.")
    if sys.stdin is None:
        raise UsageError("Standard input is closed, and translate reads its sentences there.")
    translator = TranslationPipeline(*named_models(args), device=prepared_device(args.accelerator))
    if args.alignment:
        _require_attention(args, translator)
    options = SearchOptions(
        width,
        nbest,
        args.alpha,
        args.penalty,
        keep_attention=bool(args.alignment),
        max_length=args.max_length,
    )
    panels: list[dict[str, Any]] = []
    done = 0
    for lines in arriving_lines(sys.stdin.buffer):
        sources = translator.encode(lines)
        found = translator.search(sources, options)
        answers = _lists(translator, found, done) if args.nbest else map(translator.text, found)
        sys.stdout.buffer.write("".join(answer + "\n" for answer in answers).encode())
        sys.stdout.buffer.flush()
        done += len(lines)
        if capped := count_capped(found):
            warnings.warn(cap_warning(capped, len(found)), stacklevel=1)
        for source, hypotheses in zip(sources, found, strict=True):
            if args.alignment and len(panels) < _MOST_PANELS and 0 < len(source) <= _MOST_DRAWN_TOKENS:
                panels.append(translator.alignment(source, hypotheses))
    if args.alignment:
        _draw(panels, args)


def _require_attention(args: argparse.Namespace, translator: "TranslationPipeline") -> None:
    if args.alignment.suffix.lower() not in _PICTURES:
        raise UsageError(f"--alignment must name a file that ends in {', '.join(_PICTURES)}.")
    if not translator.attends():
        raise UsageError("--alignment needs a model with attention, such as `train bahdanau` makes.")


def _lists(translator: "TranslationPipeline", found: "list[list[Hypothesis]]", first: int) -> Iterator[str]:
    """The lines of Moses n-best lists, with the sentences numbered from `first`."""

    def candidate(hypothesis: "Hypothesis") -> Candidate:
        features = f"LogProb= {hypothesis.log_prob:.6f}"
        return Candidate(translator.text([hypothesis]), features, round(hypothesis.score, 6))

    blank = [Candidate("", "LogProb= 0.000000", 0.0)]
    lists = [[candidate(hypothesis) for hypothesis in hypotheses] or blank for hypotheses in found]
    for line in format_nbest(lists):
        number, _, rest = line.partition(" ")
        yield f"{first + int(number)} {rest}"


def _draw(panels: list[dict[str, Any]], args: argparse.Namespace) -> None:
    from reports.figures import save_alignments
    from reports.schema import Alignment

    if not panels:
        raise UsageError(f"No line had 1 to {_MOST_DRAWN_TOKENS} tokens, so there is no alignment to draw.")
    save_alignments([Alignment(**panel) for panel in panels], args.alignment)
