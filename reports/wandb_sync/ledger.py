"""What a store has already sent to W&B: wandb/published.json."""

import json
import threading
from pathlib import Path

from reports.files import ReportError, read_versioned, write_atomically

LEDGER_FORMAT = 1


class Ledger:
    """Kept apart for each `target` (server, entity and project). The caller holds the store's W&B lock."""

    def __init__(self, store: Path, target: str) -> None:
        self._path = store / "wandb" / "published.json"
        self._target = target
        self._lock = threading.Lock()
        stored = read_versioned(self._path, LEDGER_FORMAT) if self._path.exists() else {"targets": {}}
        targets = stored.get("targets")
        if not isinstance(targets, dict) or not all(isinstance(sent, dict) for sent in targets.values()):
            raise ReportError(f"{self._path} is damaged: delete it, and publishing makes new reports")
        self._targets: dict[str, dict[str, str]] = targets

    def get(self, name: str) -> str:
        return self._targets.get(self._target, {}).get(name, "")

    def put(self, name: str, value: str) -> None:
        with self._lock:
            self._targets.setdefault(self._target, {})[name] = value
            write_atomically(
                self._path, json.dumps({"format": LEDGER_FORMAT, "targets": self._targets}, indent=1)
            )
