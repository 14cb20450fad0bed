"""The files that jobs leave for each other and for the results."""

from collections.abc import Iterable
from pathlib import Path

MODEL = "model"
ITEMS = "items.jsonl"
HYPOTHESES = "hypotheses.txt"
ALIGNMENTS = "alignments.jsonl"
SUBMISSION = "submission.json"
# A row for each test item: sacreBLEU's counts, or a score and a 1, so that sums of rows can be scored.
STATISTICS = "statistics.npy"


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", newline="\n") as stream:
        stream.writelines(line + "\n" for line in lines)


def stored_lines(path: Path) -> list[str]:
    return path.read_bytes().decode().split("\n")[:-1]


def model_folders(inputs: dict[str, Path]) -> list[Path]:
    """The folders of the inputs model-0, model-1 and so on."""
    count = sum(name.startswith("model-") for name in inputs)
    return [inputs[f"model-{index}"] / MODEL for index in range(count)]
