"""The sentences and numbers that every renderer shows, written once so that no two can disagree."""

import math
import shlex

from reports.schema import Claim, Results

SYNTHETIC_WARNING = "Synthetic data: these scores show that the code works and say nothing about real data."
CLAIMS_EXPLAINED = (
    "Each effect is a difference that is positive when the paper's finding holds. Intervals are 95% paired "
    "bootstraps over test items. A verdict is about this data and scale only. Published effects are on the "
    "paper's own data and, for translation, in its tokenised BLEU."
)
_METRIC_NAMES = {
    "bleu": "BLEU",
    "bleu_tokenized": "tokenised BLEU",
    "bleu_no_unk": "BLEU without unknown words",
    "chrf": "chrF",
    "cider": "CIDEr",
    "rouge_l": "ROUGE-L",
    "meteor": "METEOR",
} | {f"bleu{order}": f"BLEU-{order}" for order in range(1, 5)}


def metric_name(key: str) -> str:
    return _METRIC_NAMES.get(key, key.replace("_", " "))


def number(value: float | None, digits: int = 2) -> str:
    """Empty for what was not measured."""
    if value is None or not math.isfinite(value):
        return ""
    return f"{value:.{min(max(digits, 0), 12)}f}"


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


def setting(results: Results) -> str:
    sizes = data_sizes(results)
    return f"Data: {data_name(results)}{'; ' + sizes if sizes else ''}. Scale: {results.scale}."


def interval(claim: Claim) -> str:
    return f"{signed(claim.interval[0])} to {signed(claim.interval[1])}" if claim.interval else ""


def our_effect(claim: Claim) -> str:
    if claim.effect is None:
        return "not run"
    within = f" (95% interval {interval(claim)})" if claim.interval else ""
    return f"{signed(claim.effect)} {metric_name(claim.metric)}{within}"


def seed_support(claim: Claim) -> str:
    if claim.effect is None:
        return ""
    spread = ""
    if len(claim.seed_effects) > 1:
        spread = f"{signed(min(claim.seed_effects))} to {signed(max(claim.seed_effects))}"
    if claim.seeds > 1:
        return f"{claim.seeds} seeds{': ' + spread if spread else ''}."
    if spread:
        return f"Rests on one seed on one side; over the other's {len(claim.seed_effects)}: {spread}."
    return "Rests on one seed."


def evidence(claim: Claim) -> str:
    published = "" if claim.published_effect is None else f"; published: {signed(claim.published_effect)}"
    parts = [f"Ours: {our_effect(claim)}{published}.", seed_support(claim), claim.note]
    return " ".join(filter(None, parts))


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
