"""What sets a run apart from the other runs of its paper, scale and recipe in the same store."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from reports.files import RESULTS_NAME, load_results, run_folders
from reports.schema import Results

_MOST_IN_A_TITLE = 3


def flat_settings(results: Results) -> dict[str, str]:
    """Each setting under the name that --set gives it, and the seeds."""
    seeds = {"seeds": ",".join(map(str, results.provenance.seeds))} if results.provenance.seeds else {}
    return _flattened(results.provenance.settings) | seeds


def differences(results: Results) -> list[str]:
    """NAME=VALUE for each setting that has another value in a peer."""
    folder = Path(results.dir)
    stored = [
        _stored(other, (other / RESULTS_NAME).stat().st_mtime_ns) for other in run_folders(folder.parent)
    ]
    peers = [settings for kind, settings in filter(None, stored) if kind == _kind(results)]
    return [
        f"{name}={value}"
        for name, value in flat_settings(results).items()
        if any(peer.get(name, value) != value for peer in peers)
    ]


def differences_sentence(differing: list[str]) -> str:
    return f"Unlike other runs in its store, this one has {', '.join(differing)}." if differing else ""


def run_title(results: Results) -> str:
    """The differences come first, since a browser's tab shows only the beginning."""
    differing = differences(results)
    named = ", ".join(differing[:_MOST_IN_A_TITLE] + ["…"] * (len(differing) > _MOST_IN_A_TITLE))
    return " · ".join(
        filter(None, [named, Path(results.dir).name, results.recipe and f"{results.recipe} recipe"])
    )


def _kind(results: Results) -> tuple[str | None, ...]:
    return results.paper, results.scale, results.recipe


@lru_cache(maxsize=1000)
def _stored(folder: Path, modified: int) -> tuple[tuple[str | None, ...], dict[str, str]] | None:
    try:
        results = load_results(folder)
    except DataError:
        return None
    return _kind(results), flat_settings(results)


def _flattened(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= _flattened(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = (
                value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            )
    return flat
