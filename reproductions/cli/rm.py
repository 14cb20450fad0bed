"""`rm`: removes runs, whose jobs `prune` can then delete, or models and stopped jobs that no run uses."""

import argparse
import json

from reports.build import build_index
from reports.escape import safe_text
from reproductions.cli.flags import add_json, add_out
from reproductions.jobs.inventory import existing_store
from reproductions.jobs.removal import remove


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="+", metavar="RUN", help="a run, a model or a stopped job, as `ls` names it"
    )
    add_out(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    store = existing_store(args.out)
    removals = remove(store, args.names)
    if (store / "index.html").exists():
        build_index(store)
    if args.json:
        print(json.dumps({"format": 1, "removed": [removal.name for removal in removals]}, indent=1))
        return
    for removal in removals:
        left = f" Your own files stay in {removal.folder}." if removal.folder.exists() else ""
        print(safe_text(f"Removed {removal.name}.{left}"))
    print("`prune` lists the jobs that nothing uses any more.")
