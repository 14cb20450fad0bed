"""The files that jobs leave for each other and for the results."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

MODEL = "model"
CHECKPOINTS = "checkpoints"  # the store deletes this folder when the job is done
METRICS = "metrics.jsonl"
WANDB_ID = "wandb-id.txt"
ITEMS = "items.jsonl"
HYPOTHESES = "hypotheses.txt"
ALIGNMENTS = "alignments.jsonl"
COPIES = "copies.jsonl"  # for each output that is a training target: {item, source, target} of that pair
SUBMISSION = "submission.json"
# Any other file in a job's folder is a user's, even one that came while the job ran, and is never deleted.
OUTPUTS = re.compile(
    rf"{MODEL}/[^.].*|{METRICS}|{WANDB_ID}|{ITEMS}|{ALIGNMENTS}|{COPIES}|{SUBMISSION}"
    r"|hypotheses(-joined-\d+)?\.txt|statistics(-\w+)?\.npy|(alpha-[-\d.e]+-)?lists\.json\.gz"
    r"|(train|valid|test)\.(arrow|tsv|jsonl|npy|nbest|images\.json)|(source|target)\.(spm|vocab\.json)"
    r"|(corpus|info|location|scoring|source-words)\.json|images/[0-9a-f]{24}(\.\w+)?"
)


def statistics_file(metric: str) -> str:
    """It has a row for each test item: BLEU's counts, or a numerator and a denominator."""
    return "statistics.npy" if metric in ("bleu", "cider") else f"statistics-{metric}.npy"


def write_statistics(folder: Path, statistics: Mapping[str, np.ndarray]) -> None:
    for metric, rows in statistics.items():
        np.save(folder / statistics_file(metric), rows)


def shares(numerators: np.ndarray, denominators: np.ndarray | int = 1) -> np.ndarray:
    """Statistics [N, 2] whose score is the percentage that the sum of one is of the other's."""
    return np.stack(np.broadcast_arrays(100.0 * numerators, denominators), 1)


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(line + "\n" for line in lines)


def stored_lines(path: Path) -> list[str]:
    return path.read_bytes().decode().split("\n")[:-1]


def model_folders(inputs: dict[str, Path]) -> list[Path]:
    """The folders of the inputs model-0, model-1 and so on."""
    count = sum(name.startswith("model-") for name in inputs)
    return [inputs[f"model-{index}"] / MODEL for index in range(count)]
