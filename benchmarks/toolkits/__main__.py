"""Times seqrepro beside OpenNMT-py on Multi30k, and prints a Markdown table.

Each cell is stored as it ends, and a later run measures only what is missing. Run it on an idle machine.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import psutil

from benchmarks.toolkits.rounds import ROOT
from benchmarks.toolkits.session import Session, all_cells
from benchmarks.toolkits.table import TOOLKITS, markdown
from datamodules.errors import DataError
from lightning_modules.precision import cpu_has_bfloat16
from reproductions.errors import RunError, UsageError


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if min(options.rounds, options.threads, options.sentences, *options.widths) < 1:
        parser.error("--rounds, --threads, --sentences and --widths must be at least 1")
    cells = all_cells(options.widths)
    for part in options.only:
        if not any(part in str(cell) for cell in cells):
            parser.error(f"--only {part} matches none of: {', '.join(map(str, cells))}")
    try:
        session = Session(options)
        for cell in cells:
            if not options.only or any(part in str(cell) for part in options.only):
                session.complete(cell, options.toolkits, options.fresh)
    except (UsageError, DataError, RunError, subprocess.CalledProcessError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ValueError) else 1
    except KeyboardInterrupt:
        print("Interrupted. Finished cells are stored, and the same command continues.", file=sys.stderr)
        return 130
    print(markdown(session.stored))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.toolkits", description=__doc__)
    add = parser.add_argument
    usable = [name for name in TOOLKITS if cpu_has_bfloat16() or not name.endswith("-bf16")]
    add("--data", type=Path, metavar="DIR", help="Multi30k's folder or its parent (default: as reproduce.py)")
    add(
        "--only",
        nargs="+",
        default=[],
        metavar="PART",
        help="cells named so, such as joined, decode or throughput-lstm-128",
    )
    add("--toolkits", nargs="+", choices=list(TOOLKITS), default=usable, help="default: all that can run")
    add("--widths", nargs="+", type=int, default=[128, 512], metavar="N", help="default: 128 512")
    add(
        "--threads",
        type=int,
        default=psutil.cpu_count(logical=False) or 1,
        metavar="N",
        help="default: all cores",
    )
    add("--rounds", type=int, default=3, metavar="N", help="turns of each toolkit (default: %(default)s)")
    add(
        "--round-seconds", type=float, default=3.0, metavar="S", help="a training turn (default: %(default)s)"
    )
    add("--target-bleu", type=float, default=45.0, metavar="BLEU", help="default: %(default)s")
    add(
        "--time-limit",
        type=float,
        default=240.0,
        metavar="S",
        help="to reach that BLEU (default: %(default)s)",
    )
    add("--sentences", type=int, default=384, metavar="N", help="decoded in a turn (default: %(default)s)")
    add("--fresh", action="store_true", help="measure the chosen cells again")
    add("--home", type=Path, default=ROOT / ".bench", metavar="DIR", help="for environments, models and logs")
    add("--out", type=Path, metavar="FILE", help="the stored results (default: results.json in --home)")
    return parser


if __name__ == "__main__":
    sys.exit(main())
