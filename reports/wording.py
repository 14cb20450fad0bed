"""The sentences and numbers that every renderer shows, written once so that no two can disagree."""

import math
import shlex

from reports.measures import metric_name
from reports.schema import Results

_SYNTHETIC = "Synthetic data: these scores show that the code works and say nothing about real data."


def number(value: float | None, digits: int = 2) -> str:
    """Empty for what was not measured."""
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:z.{min(max(digits, 0), 12)}f}"


def signed(value: float | None) -> str:
    return "" if value is None else f"{value:+z.2f}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def data_name(results: Results) -> str:
    data = results.data
    spelt_out = data.langs == ["en", "fr"] and "English-French" in data.name
    name = data.name if spelt_out else f"{data.name} {'-'.join(data.langs)}".strip()
    return f"{name} (synthetic)" if data.synthetic and "synthetic" not in name.lower() else name


def data_sizes(results: Results) -> str:
    return ", ".join(f"{size:,} {split}" for split, size in results.data.sizes.items())


def has_paper(results: Results) -> bool:
    """The reverse-copy study follows the lecture, which states no recipe, so both recipes are ours."""
    return results.paper != "bottleneck"


def conditions(results: Results) -> list[str]:
    """What every score depends on besides its data."""
    named = {"scale": results.scale, "recipe": results.recipe if has_paper(results) else None}
    return [f"{value} {name}" for name, value in named.items() if value]


def departures_title(results: Results) -> str:
    return f"Departures from the {'paper' if has_paper(results) else 'lecture'}"


def origin(results: Results) -> str:
    return ", ".join([data_name(results), *conditions(results)])


def setting(results: Results) -> str:
    sizes = data_sizes(results)
    parts = [f"Data: {data_name(results)}{'; ' + sizes if sizes else ''}", ", ".join(conditions(results))]
    return " ".join(f"{part[0].upper()}{part[1:]}." for part in parts if part)


def warnings(results: Results) -> list[str]:
    return [*results.warnings, _SYNTHETIC] if results.data.synthetic else list(results.warnings)


def listed(parts: list[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def paragraph(*sentences: str) -> str:
    """Leaves out the empty ones."""
    return " ".join(sentence for sentence in sentences if sentence)


def command(results: Results) -> str:
    return shlex.join(results.provenance.command)


def provenance_facts(results: Results) -> list[tuple[str, str]]:
    provenance = results.provenance
    spent = f"{duration(provenance.seconds)} for this command; {duration(provenance.job_seconds)}"
    facts = [
        ("Hardware", provenance.hardware),
        ("Time", f"{spent} summed over the jobs behind the results"),
        ("Finished", provenance.finished),
        ("Seeds", ", ".join(map(str, provenance.seeds))),
        ("Commit", provenance.commit or ""),
        ("Versions", ", ".join(f"{name} {version}" for name, version in provenance.versions.items())),
        *((f"Signature, {metric_name(key)}", value) for key, value in provenance.signatures.items()),
        *((f"Checksum, {name}", value) for name, value in provenance.data_checksums.items()),
    ]
    return [(name, value) for name, value in facts if value]
