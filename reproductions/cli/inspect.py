"""`inspect`: draws the search for one sentence, as one page."""

import argparse
import json
from dataclasses import asdict, replace
from pathlib import Path

from lightning_modules.inspection.trace import WIDEST_BEAM
from lightning_modules.translator import DEFAULT_BEAM, Translator
from reports.terminal import safe_text
from reproductions.cli.decoding import add_normalisation, named_models
from reproductions.cli.devices import prepared_device
from reproductions.cli.flags import MODELS_HELP, add_json, add_out, bounded
from reproductions.errors import UsageError

_PAGES = (".html", ".htm")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help=MODELS_HELP)
    add("--text", required=True, metavar="SENTENCE", help="the sentence to translate")
    add(
        "--reference", metavar="SENTENCE", help="a right translation: shows where the search lost it, and why"
    )
    add("--beam", type=bounded(int, 1, WIDEST_BEAM), default=DEFAULT_BEAM, metavar="K", help="default: 12")
    add_normalisation(parser)
    add("--page", type=Path, default=Path("inspection.html"), metavar="FILE", help="default: inspection.html")
    add_out(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() in _PAGES:
        raise UsageError("--out names the store. Name the page with --page.")
    if args.page.suffix.lower() not in _PAGES:
        raise UsageError(f"--page must name a file that ends in .html, not {args.page}.")
    inspection = Translator(*named_models(args), device=prepared_device()).inspect(
        args.text, beam=args.beam, alpha=args.alpha, penalty=args.penalty, reference=args.reference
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
        print(safe_text(inspection.translation), *inspection.findings(), sep="\n")
        print(f"Page: {safe_text(str(page))}")
