"""Time and memory to prepare WMT'14-shaped text, and for the sampler to start an epoch.

python -m benchmarks.prepare corpus FOLDER [--copies 10] [--vocabulary pieces] [--workers N]
python -m benchmarks.prepare sampler [--pairs 12000000]
"""

import argparse
import json
import os
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.batching.sampler import BucketSampler
from datamodules.corpora import CorpusOptions, open_corpus, prepare_corpus

_VOCABULARY_SIZES = {"words": (160_000, 80_000), "pieces": (8000, 8000)}
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def measure_corpus(args: argparse.Namespace) -> dict[str, Any]:
    """Every training file is read `copies` times, so the text grows but its vocabulary does not."""
    source = open_corpus([args.folder])
    parts = [part for part in source.parts for _ in range(args.copies if part.split == "train" else 1)]
    options = CorpusOptions(args.vocabulary, *_VOCABULARY_SIZES[args.vocabulary], 80, args.max_pairs)
    with tempfile.TemporaryDirectory() as folder:
        with _measured() as cost:
            info = prepare_corpus(replace(source, parts=tuple(parts)), options, folder, args.workers)
        disk = sum(path.stat().st_size for path in Path(folder).iterdir())
    return {"pairs": info["sizes"]["train"], "dropped": info["dropped"], "disk_mb": disk // 10**6, **cost}


def measure_sampler(args: argparse.Namespace) -> dict[str, Any]:
    """Until the first batch, on lengths drawn to resemble WMT'14's."""
    random = np.random.default_rng(0)
    source = random.gamma(3.2, 8.5, args.pairs).clip(1, 80).astype(np.int32)
    target = (source * random.normal(1.15, 0.15, args.pairs)).clip(1, 80).astype(np.int32)
    sampler = BucketSampler(source, target, 128, window=args.window)
    with _measured() as cost:
        next(sampler.shares())
    return {"pairs": args.pairs, **cost, "padding_waste": round(sampler.padding_waste(), 4)}


@contextmanager
def _measured() -> Iterator[dict[str, float]]:
    """CPU time includes that of worker processes."""
    cost: dict[str, float] = {}
    wall, cpu = time.perf_counter(), sum(os.times()[:4])
    yield cost
    cost["wall_seconds"] = round(time.perf_counter() - wall, 1)
    cost["cpu_seconds"] = round(sum(os.times()[:4]) - cpu, 1)
    for name, who in {"peak_mb": resource.RUSAGE_SELF, "worker_peak_mb": resource.RUSAGE_CHILDREN}.items():
        cost[name] = resource.getrusage(who).ru_maxrss * _RSS_UNIT // 10**6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    corpus = commands.add_parser("corpus")
    corpus.add_argument("folder", type=Path)
    corpus.add_argument("--copies", type=int, default=1)
    corpus.add_argument("--vocabulary", choices=_VOCABULARY_SIZES, default="words")
    corpus.add_argument("--max-pairs", type=int)
    corpus.add_argument("--workers", type=int, default=1)
    corpus.set_defaults(measure=measure_corpus)
    sampler = commands.add_parser("sampler")
    sampler.add_argument("--pairs", type=int, default=12_000_000)
    sampler.add_argument("--window", type=int, help="batches sorted together (default: the whole epoch)")
    sampler.set_defaults(measure=measure_sampler)
    args = parser.parse_args()
    print(json.dumps(args.measure(args)))


if __name__ == "__main__":
    main()
