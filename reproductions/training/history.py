"""metrics.jsonl, and the same rows for the logger."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path

from lightning.pytorch.loggers import Logger

from datamodules.stored import write_atomically


class History:
    """One JSON object a line, such as {"step": 50, "train/loss": 3.2}, in order and each step once."""

    def __init__(self, path: Path, logger: Logger | None) -> None:
        self._path, self._logger = path, logger

    def rewind(self, step: int) -> None:
        """Forgets `step` and all later ones, which a resumed run is about to write."""
        write_atomically(self._path, b"".join(self._lines_before(step)))

    def add(self, step: int, metrics: dict[str, float]) -> None:
        row = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        with self._path.open("a") as stream:
            stream.write(json.dumps({"step": step, **row}) + "\n")
        if self._logger is not None:
            try:
                self._logger.log_metrics(metrics, step)
            except Exception as error:
                print(f"The logger failed, and training goes on without it: {error!r}", file=sys.stderr)
                self._logger = None

    def _lines_before(self, step: int) -> Iterator[bytes]:
        for line in self._path.read_bytes().splitlines() if self._path.exists() else []:
            try:
                if json.loads(line)["step"] < step:
                    yield line + b"\n"
            except (ValueError, KeyError, TypeError):
                continue  # cut short by a kill
