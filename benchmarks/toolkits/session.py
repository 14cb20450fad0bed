"""Which cells there are, and measuring those that the results file still lacks."""

import json
import os
import platform
import re
import subprocess
import sys
from argparse import Namespace
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

from benchmarks.toolkits import data
from benchmarks.toolkits.environments import interpreter
from benchmarks.toolkits.protocol import Request
from benchmarks.toolkits.rounds import ROOT, Entrant, measure
from datamodules.storage.stored import write_atomically
from reproductions.errors import UsageError

FORMAT = 1
TRAINED_WIDTH = 128  # other widths would take too long to train, and decode a fixed number of pieces

_TRAINING_BATCH, _DECODING_BATCH = 64, 128
_FIXED_LENGTH = 16
_FIXED_LENGTH_SENTENCES = 64


class Cell(NamedTuple):
    task: Literal["throughput", "joined", "quality", "decode"]  # "joined" is throughput on long sentences
    model: Literal["attention", "lstm"]
    width: int

    def __str__(self) -> str:
        return f"{self.task}-{self.model}-{self.width}"

    @property
    def trained_by(self) -> "Cell":
        if self.task != "decode":
            return self
        return self._replace(task="quality" if self.width == TRAINED_WIDTH else "throughput")


def all_cells(widths: list[int]) -> list[Cell]:
    cells = []
    for width in widths:
        cells += [Cell("throughput", "attention", width), Cell("throughput", "lstm", width)]
        if width == TRAINED_WIDTH:
            cells += [Cell("joined", "attention", width), Cell("quality", "attention", width)]
        cells.append(Cell("decode", "attention", width))
    return cells


class Session:
    def __init__(self, options: Namespace) -> None:
        self._options = options
        self._home = options.home.resolve()
        self._data = data.prepare(options.data, self._home)
        self._file = options.out or self._home / "results.json"
        self.stored = _read(self._file, _machine(options.threads))

    def complete(self, cell: Cell, toolkits: list[str], fresh: bool = False) -> None:
        """Measures the cell unless the file has it under the same settings."""
        lacking = [name for name in toolkits if fresh or not self._has(cell, name)]
        if not lacking:
            print(f"{cell}: nothing to measure", file=sys.stderr)
        elif cell.task == "quality":  # a single long round each, stored as soon as it ends
            for name in lacking:
                self._measure(cell, [name])
        else:
            if cell.task == "decode" and (untrained := [n for n in toolkits if not self._has_model(cell, n)]):
                self.complete(cell.trained_by, untrained, fresh=True)
            self._measure(cell, toolkits)

    def _measure(self, cell: Cell, toolkits: list[str]) -> None:
        entrants = {}
        for name in toolkits:
            driver, _, rounded = name.partition("-")
            request = replace(self._request(cell, name), precision="bf16-mixed" if rounded else "32")
            entrants[name] = Entrant(
                interpreter(driver, self._home), f"benchmarks.toolkits.{driver}", request
            )
        shared: dict[str, Any] = {
            "measured": datetime.now(UTC).isoformat(timespec="seconds"),
            "request": self._settings(cell),
            "matmul_gflops": self._matmul_gflops,
            "source_tokens_per_target_token": data.source_tokens_per_target_token(self._data_of(cell)),
        }
        print(f"{cell}: measuring {', '.join(toolkits)}", file=sys.stderr)
        for name, result in measure(entrants, shared["request"]["rounds"]).items():
            self.stored["cells"].setdefault(str(cell), {})[name] = {**shared, **result}
            (self._folder(cell, name) / "finished").touch()
        write_atomically(self._file, json.dumps(self.stored, indent=1) + "\n")

    def _request(self, cell: Cell, toolkit: str) -> Request:
        options = self._options
        task = "throughput" if cell.task == "joined" else cell.task
        folders = str(self._data_of(cell)), str(self._folder(cell, toolkit))
        request = Request(task, cell.model, cell.width, _TRAINING_BATCH, options.threads, *folders)
        if task == "throughput":
            return replace(request, round_seconds=options.round_seconds)
        if cell.task == "quality":
            return replace(request, target_bleu=options.target_bleu, time_limit=options.time_limit)
        if cell.width == TRAINED_WIDTH:
            return replace(request, batch=_DECODING_BATCH, sentences=options.sentences)
        sentences = min(options.sentences, _FIXED_LENGTH_SENTENCES)
        return replace(request, batch=_DECODING_BATCH, sentences=sentences, output_length=_FIXED_LENGTH)

    def _data_of(self, cell: Cell) -> Path:
        return data.prepare_joined(self._data) if cell.task == "joined" else self._data

    def _settings(self, cell: Cell) -> dict[str, Any]:
        """What a stored result must share with this run to stand for it."""
        settings = asdict(self._request(cell, ""))
        del settings["folder"], settings["time_limit"], settings["precision"]
        rounds = 1 if cell.task == "quality" else self._options.rounds
        return {**settings, "data": self._data_of(cell).name, "rounds": rounds}

    def _has(self, cell: Cell, toolkit: str) -> bool:
        result = self.stored["cells"].get(str(cell), {}).get(toolkit)
        if result is None or result["request"] != self._settings(cell):
            return False
        run = result["rounds"][0]
        return cell.task != "quality" or run["reached"] or run["seconds"] >= self._options.time_limit

    def _has_model(self, cell: Cell, toolkit: str) -> bool:
        recorded = toolkit in self.stored["cells"].get(str(cell.trained_by), {})
        return recorded and (self._folder(cell, toolkit) / "finished").is_file()

    def _folder(self, cell: Cell, toolkit: str) -> Path:
        return self._home / "models" / str(cell.trained_by) / toolkit

    @cached_property
    def _matmul_gflops(self) -> float:
        # In another process: a child's peak memory would start from this one's.
        command = [sys.executable, "-m", "benchmarks.toolkits.matmul_peak", str(self._options.threads)]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), command[-1])
        return float(subprocess.check_output(command, cwd=ROOT, env={**os.environ, **threads}))


def _read(path: Path, machine: str) -> dict[str, Any]:
    if not path.exists():
        return {"format": FORMAT, "machine": machine, "cells": {}}
    try:
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format"] > FORMAT:
            raise UsageError(f"{path} has format {stored['format']}; this version reads up to {FORMAT}.")
        if stored["machine"] != machine:
            raise UsageError(
                f"{path} was measured on {stored['machine']}, not on {machine}. Give another --out."
            )
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise UsageError(f"{path} is not a results file of this benchmark. Give another --out.") from error
    return stored


def _machine(threads: int) -> str:
    """Stored results are matched by this very text. A virtual machine's name alone says little."""
    info = Path("/proc/cpuinfo")
    facts = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", facts)
    units = [unit for unit in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if unit in facts.split()]
    return ", ".join([name[1] if name else platform.machine(), *units, f"threads: {threads}"])
