"""What sets a run apart from the other runs of its paper, scale and recipe in the same store."""

import json
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from reports.files import RESULTS_NAME, load_results, run_folders
from reports.schema import Results
from reports.wording import has_paper

_MOST_IN_A_TITLE = 3


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Each setting under the name that --set gives it."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def flat_settings(results: Results) -> dict[str, str]:
    """The settings as text, with the data and the seeds."""
    flat = {
        name: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        for name, value in flattened(results.provenance.settings).items()
    }
    flat.pop("data.corpus", None)  # under --data it still names the scale's corpus, which was not read
    flat["data"] = results.data.name
    if results.provenance.seeds:
        flat["seeds"] = ",".join(str(seed) for seed in results.provenance.seeds)
    return flat


def differences(results: Results) -> list[str]:
    """NAME=VALUE for each setting that has another value in a peer."""
    folder = Path(results.dir)
    peers = []
    for other in run_folders(folder.parent):
        kind, settings = _stored(other, (other / RESULTS_NAME).stat().st_mtime_ns)
        if kind == _kind(results):
            peers.append(settings)
    return [
        f"{name}={value}"
        for name, value in flat_settings(results).items()
        if any(peer.get(name, value) != value for peer in peers)
    ]


def differences_sentence(differing: list[str]) -> str:
    return f"Unlike other runs in its store, this one has {', '.join(differing)}." if differing else ""


def chief_differences(results: Results) -> str:
    differing = differences(results)
    if len(differing) > _MOST_IN_A_TITLE:
        differing = [*differing[:_MOST_IN_A_TITLE], "…"]
    return ", ".join(differing)


def run_title(results: Results) -> str:
    """The differences come first, since a browser's tab shows only the beginning."""
    parts = [chief_differences(results), Path(results.dir).name]
    if results.recipe and has_paper(results):
        parts.append(f"{results.recipe} recipe")
    return " · ".join(part for part in parts if part)


def _kind(results: Results) -> tuple[str | None, ...]:
    return results.paper, results.scale, results.recipe


@lru_cache(maxsize=1000)
def _stored(folder: Path, modified: int) -> tuple[tuple[str | None, ...], dict[str, str]]:
    try:
        results = load_results(folder)
    except DataError:
        return (), {}
    return _kind(results), flat_settings(results)
