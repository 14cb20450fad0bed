"""`prune`: lists the jobs that no run uses, and deletes them with --yes."""

import argparse
import json

from rich.filesize import decimal

from reports.escape import safe_text
from reproductions.cli.flags import add_json, add_out
from reproductions.jobs.inventory import Inventory, existing_store
from reproductions.jobs.removal import prunable, prune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--yes", action="store_true", help="delete them, instead of listing them")
    add_out(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    store = existing_store(args.out)
    removals = prune(store) if args.yes else prunable(Inventory(store))
    total = sum(removal.bytes for removal in removals)
    if args.json:
        jobs = [
            {"name": removal.name, "label": removal.label, "bytes": removal.bytes} for removal in removals
        ]
        print(json.dumps({"format": 1, "deleted": args.yes, "jobs": jobs, "bytes": total}, indent=1))
        return
    for removal in removals:
        left = f" (other files stay in {removal.folder})" if args.yes and removal.folder.exists() else ""
        print(safe_text(f"{removal.name:<26} {decimal(removal.bytes):>10}  {removal.label}{left}"))
    amount = f"{len(removals):,} {'job' if len(removals) == 1 else 'jobs'} ({decimal(total)})"
    if not removals:
        print("There is nothing to prune.")
    else:
        print(f"Deleted {amount}." if args.yes else f"No run uses {amount}. Add --yes to delete them.")
