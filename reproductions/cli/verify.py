"""`verify`: recomputes a run's scores, intervals and verdicts from its folder, with no model and no torch."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from reports.escape import safe_text
from reports.files import RESULTS_NAME
from reproductions.cli.flags import add_json
from reproductions.errors import RunError
from reproductions.verification.verify import Verification, verify_run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER", help="in a store, a bundle or an export")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    folder = args.folder.expanduser()
    if folder.name == RESULTS_NAME:
        folder = folder.parent
    found = verify_run(folder)
    if args.json:
        print(json.dumps({"format": 1, "folder": str(folder), "ok": found.ok, **asdict(found)}, indent=1))
    elif found.checked:
        print("\n".join(safe_text(line) for line in _describe(found)))
    if not found.ok:
        raise RunError("\n".join([f"{folder} does not verify.", *found.problems, *found.differences]))


def _describe(found: Verification) -> list[str]:
    lines = [
        "Outputs scored again from their text: {outputs}. Recomputed from the per-item counts: "
        "rows {rows}, claims {claims}, curves {curves}.".format(**found.checked),
        "This folder cannot show:",
        *(f"  - {limit}" for limit in found.unchecked),
    ]
    if found.ok:
        lines.append("Verified: no number differs.")
    return lines
