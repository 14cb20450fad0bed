"""Results and folders that older releases wrote, converted as they are read."""

import json
import re
from contextlib import suppress
from pathlib import Path

from reports.schema import RESULTS_NAME, Claim, Results, file_stem

FRONT_PAGES = ("index.html", "compare.html", "scoreboard.md", "README.md")
# What shows a file to be ours, whichever release wrote it.
_MARKS = {
    RESULTS_NAME: rb'\A\{\s*"format": \d+,\s*"paper"',
    "index.html": rb"<title>seqrepro results</title>",
    "compare.html": rb"<title>Two runs side by side</title>",
    "scoreboard.md": rb"(?s)\A# Scoreboard\r?\n.*/README\.md\)",
    "README.md": rb"\n## Provenance\s+```",
    "report.md": rb"\n## Provenance\s+```",
    "report.html": rb'<section id="provenance">',
}
_PNG_MARK = rb"tEXtComment\0[0-9a-f]{64}"


def upgraded(results: Results) -> Results:
    """Fills the fields that were not stored yet."""
    if "own" not in results.data.model_fields_set:
        named = (results.provenance.request or {}).get("data") or "--data" in results.provenance.command
        results.data.own = bool(named) or results.paper == "evaluate"
    if "varied" not in results.model_fields_set:
        results.varied = (results.provenance.request or {}).get("vary") or {}
    if "no_choice" not in results.model_fields_set and any(table.id == "grid" for table in results.tables):
        results.no_choice = "These results are older than the choice on validation data."
    training = results.provenance.settings.get("training")
    for model in results.training:
        if "precision" not in model.model_fields_set and isinstance(training, dict):
            model.precision = str(training.get("precision", ""))
    for table in results.tables:  # a mean now stands in for its first seed
        table.note = table.note.replace("A single model is the first seed's.", "").strip()
    for column in (column for table in results.tables for column in table.columns):
        if column.key == "length_drop" and "%" not in column.label:  # it was in BLEU points at first
            column.key = "length_drop_points"
            for scores in (row.scores for row in results.rows if row.scores and "length_drop" in row.scores):
                scores[column.key] = scores.pop("length_drop")
    for claim in results.claims:
        if "bounds" not in claim.model_fields_set:
            _upgrade_claim(claim)
            if results.paper == "bottleneck":
                claim.source = "lecture"
    return results


def _upgrade_claim(claim: Claim) -> None:
    if claim.verdict == "unresolved" and not claim.reason:
        if claim.effect is None:
            claim.reason = "not-testable" if claim.note.startswith("The evaluation set has") else "not-run"
        else:
            claim.reason = "seeds-disagree" if claim.note.startswith("The seeds disagree") else "within-noise"
    if claim.reason in ("within-noise", "seeds-disagree"):
        claim.remedy = ""  # it was a forecast
    if claim.interval and claim.seed_spread is None:
        claim.note = f"{claim.note} The interval may cover test items only, and not seeds.".strip()
    claim.bounds = -claim.margin or 0, claim.margin if claim.either_way else None


def is_marked(folder: Path, name: str) -> bool:
    path = folder / name
    return path.is_file() and bool(re.search(_MARKS.get(name, _PNG_MARK), path.read_bytes()))


def unlisted_files(folder: Path) -> set[str]:
    """The files that we wrote into a folder before folders listed them."""
    names = {name for name in [*_MARKS, "scoreboard.png", "headlines.png"] if is_marked(folder, name)}
    if RESULTS_NAME not in names:
        return names
    names |= {"items.jsonl", "evidence.json", "counts.npz.xz", "references.bib"}
    with suppress(OSError, ValueError, LookupError, TypeError):  # what is damaged names no more files
        names |= set(json.loads((folder / "evidence.json").read_bytes())["checksums"])
    with suppress(OSError, ValueError):
        results = Results.model_validate_json((folder / RESULTS_NAME).read_bytes())
        for row in results.rows:
            names.update(filter(None, (row.hypotheses, row.alignments, row.copies, row.submission)))
        for table in results.tables:
            names |= {f"tables/{file_stem(table.id)}.{kind}" for kind in ("md", "tex", "csv")}
        curves = {f"training-{key}" for model in results.training for key in model.curves}
        for stem in map(file_stem, ["claims", *curves, *(figure.id for figure in results.figures)]):
            names |= {f"{stem}.png"} if is_marked(folder, f"{stem}.png") else set()
            if is_marked(folder, f"figures/{stem}.png"):
                names |= {f"figures/{stem}.png", f"figures/{stem}.pdf"}
        items = (folder / "items.jsonl").read_text("utf-8")
        names |= set(re.findall(r'"image": "(images/\d+\.jpg)"', items))  # a bundle's photographs
    return {name for name in names if ".." not in name.split("/") and (folder / name).is_file()}
