"""`caption`: describes photographs. An unreadable one is named, and the others still get theirs."""

import argparse
import json
from pathlib import Path

from datamodules.captions import load_image
from datamodules.errors import DataError
from reports.escape import safe_text
from reproductions.cli.decoding import (
    add_accelerator,
    add_max_length,
    named_models,
    plain_warnings,
    prepared_device,
)
from reproductions.cli.flags import BEAM, MODELS_HELP, add_json, add_out


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", dest="models", nargs="+", required=True, metavar="MODEL", help=MODELS_HELP)
    add("--images", type=Path, nargs="+", required=True, metavar="FILE")
    add("--beam", type=BEAM, default=3, metavar="K", help="default: 3")
    add_max_length(parser)
    add_accelerator(parser)
    add_out(parser)
    add_json(parser)


@plain_warnings()
def run(args: argparse.Namespace) -> None:
    from lightning_modules.stored.captioner import Captioner  # here, so that --help needs no torch

    captioner = Captioner(*named_models(args), device=prepared_device(args.accelerator))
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
