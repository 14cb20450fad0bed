"""`inspect`: draws the search for one sentence, as one page."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from lightning_modules.inspection.record import WIDEST_BEAM
from reports.escape import safe_text
from reproductions.cli.decoding import (
    add_accelerator,
    add_normalisation,
    named_models,
    plain_warnings,
    prepared_device,
)
from reproductions.cli.flags import MODELS_HELP, add_json, add_out, bounded
from reproductions.errors import UsageError

_PAGES = (".html", ".htm", ".svg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--text", required=True, metavar="SENTENCE", help="the sentence to translate")
    add(
        "--reference", metavar="SENTENCE", help="a right translation: shows where the search lost it, and why"
    )
    add("--beam", type=bounded(int, 1, WIDEST_BEAM), metavar="K", help="default: 12")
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
def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() in _PAGES:
        raise UsageError("--out names the store. Name the page with --page.")
    if args.page.suffix.lower() not in _PAGES:
        raise UsageError(f"--page must name a file that ends in .html or .svg, not {args.page}.")
    # Imported here, so that --help needs no torch.
    from lightning_modules.stored.translator import DEFAULT_BEAM, Translator

    translator = Translator(*named_models(args), device=prepared_device(args.accelerator))
    inspection = translator.inspect(
        args.text,
        beam=args.beam or DEFAULT_BEAM,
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
