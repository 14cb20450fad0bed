"""What a store has already sent to W&B: wandb/published.json."""

import threading
from pathlib import Path

from pydantic import BaseModel

from datamodules.errors import DataError
from datamodules.stored import DamagedError, read_record, write_atomically


class _Published(BaseModel):
    format: int = 1
    targets: dict[str, dict[str, str]]


class Ledger:
    """Kept apart for each `target` (server, entity and project). The caller holds the store's W&B lock."""

    def __init__(self, store: Path, target: str) -> None:
        self._path = store / "wandb" / "published.json"
        self._lock = threading.Lock()
        try:
            self._all = read_record(self._path, _Published) if self._path.exists() else _Published(targets={})
        except DamagedError as error:
            raise DataError(f"{error} Delete it, and publishing makes new reports.") from None
        self._sent = self._all.targets.setdefault(target, {})

    def get(self, name: str) -> str:
        return self._sent.get(name, "")

    def put(self, name: str, value: str) -> None:
        with self._lock:
            self._sent[name] = value
            write_atomically(self._path, self._all.model_dump_json(indent=1))

    def run_id(self, planned: str) -> str:
        """The id that a run has in W&B, which is another once its user has deleted it there."""
        return self.get(f"id {planned}") or planned
