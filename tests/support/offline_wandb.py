"""Reads the runs that the W&B client left in an offline folder."""

import json
import struct
from dataclasses import dataclass, field
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record


@dataclass
class OfflineRun:
    folder: Path
    id: str = ""
    job_type: str = ""
    exit_code: int | None = None
    config: dict = field(default_factory=dict)
    history: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    artifacts: dict = field(default_factory=dict)  # by type: the path of each file
    has_system_metrics: bool = False

    def curve(self, key, axis="trainer/global_step"):
        return [(row[axis], row[key]) for row in self.history if key in row]

    def table(self, key):
        """The rows of the latest table of that name, as dictionaries."""
        logged = [row for row in self.history if key in row][-1][key]
        table = json.loads((self.folder / "files" / logged["path"]).read_text())
        return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


def offline_runs(store, job_type):
    runs = [_read(log) for log in sorted(Path(store).glob("wandb/offline-run-*/*.wandb"))]
    return [run for run in runs if run.job_type == job_type]


def _read(log):
    run = OfflineRun(log.parent)
    for record in _records(log.read_bytes()):
        match record.WhichOneof("record_type"):
            case "run":
                run.id, run.job_type = record.run.run_id, record.run.job_type
                run.config |= _values(record.run.config.update)
            case "history":
                run.history.append(_values(record.history.item))
            case "summary":
                run.summary |= _values(record.summary.update)
            case "artifact":
                files = {entry.path: Path(entry.local_path) for entry in record.artifact.manifest.contents}
                run.artifacts[record.artifact.type] = files
            case "stats":
                run.has_system_metrics = True
            case "exit":
                run.exit_code = record.exit.exit_code
    return run


def _values(items):
    values = {}
    for item in items:
        *parents, name = item.nested_key or [item.key]
        inner = values
        for parent in parents:
            inner = inner.setdefault(parent, {})
        inner[name] = json.loads(item.value_json)
    return values


def _records(log):
    """The file is a LevelDB log: blocks of 32 KiB, of chunks with a checksum, a length and a kind."""
    place, record = 7, b""
    while place + 7 <= len(log):
        _, length, kind = struct.unpack_from("<IHB", log, place)
        record, place = record + log[place + 7 : place + 7 + length], place + 7 + length
        place += (left := -place % 2**15) * (left < 7)
        if kind in (1, 4):  # whole, or the last of several
            yield Record.FromString(record)
            record = b""
