"""`report`: rebuild every page and table in a store from its stored results, and export or publish them."""

import argparse
import json
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from reports.build import build_all, export_summary
from reports.escape import safe_text
from reports.files import Skip, run_folders
from reports.wandb_sync import publish
from reproductions.cli.flags import (
    add_json,
    add_out,
)
from reproductions.errors import UsageError

_FORMAT = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    parser.add_argument(
        "--publish", action="store_true", help="upload to W&B, and build one Report per paper"
    )
    parser.add_argument(
        "--export", type=Path, metavar="DIR", help="write summaries without any corpus text there"
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    """Does all that can be done and prints it. Then one error names whatever could not be."""
    skipped: dict[str, str] = {}
    problems = []
    result: dict[str, Any] = {"format": _FORMAT, "index": None, "pages": [], "exports": [], "published": []}
    try:
        _render(args, result, skipped.__setitem__)
        if args.publish:
            result["published"] = publish(args.out, skipped.__setitem__)
    except DataError as error:
        problems.append(str(error))
    except OSError as error:
        problems.append(f"cannot write {error.filename or args.out}: {error.strerror}")
    if result["index"] or result["published"] or not problems:
        print(json.dumps(result | {"skipped": skipped}, indent=2) if args.json else _describe(result))
    problems += [f"{name} was left out: {problem}" for name, problem in skipped.items()]
    if problems:
        raise UsageError("\n".join(map(safe_text, problems)))


def _render(args: argparse.Namespace, result: dict[str, Any], skip: Skip) -> None:
    if args.publish and not run_folders(args.out):
        return  # models from `train` have curves to publish, but no page
    *pages, index = build_all(args.out, skip)
    result.update(index=str(index), pages=[str(page) for page in pages])
    for page in pages if args.export else []:
        result["exports"].append(str(export_summary(page.parent, Path(args.export, page.parent.name))))


def _describe(result: dict[str, Any]) -> str:
    lines = [f"Page       {page}" for page in result["pages"]]
    lines += [f"Index      {result['index']}"] if result["index"] else []
    lines += [f"Exported   {path}" for path in result["exports"]]
    lines += [f"Published  {address}" for address in result["published"]]
    return "\n".join(map(safe_text, lines))
