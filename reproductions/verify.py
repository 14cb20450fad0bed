"""Recomputes a run's numbers from its folder: the counts from the text, and all else from the counts."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from datamodules.errors import DataError
from reports.build import edited_renderings
from reports.files import RESULTS_NAME, load_results, read_items, stored_path
from reports.schema import LineFigure, Results
from reproductions.jobs.files import HYPOTHESES, ITEMS, stored_lines
from reproductions.scoring import captions
from reproductions.scoring.bleu import reference_sets, score_with_statistics
from reproductions.scoring.evidence import (
    EVIDENCE_NAME,
    Evidence,
    Output,
    agree,
    checksum,
    load_evidence,
    score_of,
)
from reproductions.tasks import reverse_copy
from reproductions.tasks.grid import complete_cells
from reproductions.tasks.translation import scoring as translation
from reproductions.tasks.translation.lengths import joined_statistics
from reproductions.verdicts.figures import curve_numbers, figure_checksum
from reproductions.verdicts.judge import weigh, wrong_by_chance
from reproductions.verdicts.tables import row_numbers

_CLAIM_FIELDS = {
    *("verdict", "reason", "metric", "margin", "either_way", "compared", "effect", "interval"),
    *("seeds", "sides", "seed_spread", "seed_effects", "bounds", "level"),
}
_OLDER_RESULTS = (
    f"{RESULTS_NAME} is from an earlier release, and lacks the per-item counts. Its command adds them "
    "without training, if it is run again on its store."
)
_OLDER_PAGES = "The pages and tables, which an earlier release laid out. `report` renders them anew."
_NEVER_CHECKED = (
    "That the models wrote these outputs, and the trained models' curves, timings and validation scores.",
    "Published values, pictures, and all words, such as labels and the claims' statements.",
)


@dataclass
class Verification:
    differences: list[str] = field(default_factory=list)  # each number that does not follow
    problems: list[str] = field(default_factory=list)  # each file that is missing, damaged or changed
    # How many "outputs" were scored again, and how many "rows", "claims" and "curves" were recomputed.
    checked: dict[str, int] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)  # what the folder cannot show

    @property
    def ok(self) -> bool:
        return not self.differences and not self.problems

    def compare(self, subject: str, stored: BaseModel | None, expected: dict[str, Any]) -> None:
        """`expected` has some of the stored record's fields."""
        if stored is None:
            self.differences.append(f"{subject} is missing from {RESULTS_NAME}.")
        else:
            found = _differences("", stored.model_dump(include=set(expected)), expected)
            self.differences += [f"{subject}: {difference}." for difference in found]


def verify_run(folder: str | Path, rescore: bool = True, renderings: bool = True) -> Verification:
    """Without `rescore`, text is only compared with its checksum, which is much quicker.

    `renderings` are the pages and tables that were made from the results.
    """
    folder, found = Path(folder), Verification()
    results = load_results(folder)
    if results.evidence is None:
        return Verification(problems=[_OLDER_RESULTS])
    try:
        evidence = load_evidence(folder)
        found.checked = dict.fromkeys(("outputs", "rows", "claims", "curves"), 0)
        found.problems += _changed_files(folder, evidence)
        for check in (_check_rows, _check_claims, _check_figures):
            check(found, results, evidence)
        from_text = _check_texts(found, results, evidence) if rescore and not found.problems else set()
        found.unchecked = [*_unchecked(evidence, from_text), *_NEVER_CHECKED]
    except DataError as error:
        found.problems.append(str(error))
    except (LookupError, ValueError) as error:
        found.problems.append(f"{folder / EVIDENCE_NAME} does not fit the files beside it ({error!r}).")
    if renderings and (edited := edited_renderings(folder)) is not None:
        found.differences += [f"{name} does not say what {RESULTS_NAME} says." for name in edited]
    elif renderings:
        found.unchecked.insert(0, _OLDER_PAGES)
    return found


def _changed_files(folder: Path, evidence: Evidence) -> Iterator[str]:
    for name, expected in evidence.checksums.items():
        if not stored_path(folder, name).is_file():
            yield f"{folder / name} is missing."
        elif checksum(content := stored_path(folder, name).read_bytes()) != expected:
            yield f"{folder / name} has changed since the run wrote it."
        elif content.decode(errors="replace").encode() != content:
            yield f"{folder / name} is not valid UTF-8."


def _check_rows(found: Verification, results: Results, evidence: Evidence) -> None:
    rows, expected = {row.id: row for row in results.rows}, dict[str, dict[str, Any]]()
    for name in evidence.rows:
        expected |= row_numbers(name, evidence)
    choice = complete_cells(expected, evidence)
    found.compare("The grid", results, {"choice": choice and choice.model_dump()})
    found.compare("The data", results.data, {"sizes": evidence.sizes or _scored_sizes(results, evidence)})
    found.checked["rows"] = len(expected)
    for name, basis in evidence.rows.items():
        expected[name] |= basis.facts
        own = evidence.outputs[basis.outputs[0]].texts.get(HYPOTHESES)
        shown = rows[name].hypotheses if name in rows else None
        # Two rows of one job each have a copy of its text.
        if evidence.checksums.get(shown or "") != evidence.checksums.get(own or ""):
            expected[name]["hypotheses"] = own
    not_run: dict[str, Any] = {"scores": None, "intervals": {}, "seed_scores": []}
    for name in rows | expected:
        found.compare(f"Row {name}", rows.get(name), expected.get(name, not_run))


def _scored_sizes(results: Results, evidence: Evidence) -> dict[str, int]:
    """Evidence that has no sizes still shows how many items were scored."""
    sizes, split = results.data.sizes, results.provenance.settings.get("decoding", {}).get("split", "test")
    scored = [output.items for name, output in evidence.outputs.items() if evidence.has_counts(name, "bleu")]
    return sizes | {split: scored[0]} if scored and split in sizes else sizes


def _check_claims(found: Verification, results: Results, evidence: Evidence) -> None:
    claims = {claim.id: claim for claim in results.claims}
    for name in dict.fromkeys([*claims, *evidence.claims]):
        expected = {"verdict": "unresolved", "compared": None, "effect": None, "interval": None}
        if name in evidence.claims:
            expected = weigh(evidence.claims[name], evidence).model_dump(include=_CLAIM_FIELDS)
        found.compare(f"Claim {name}", claims.get(name), expected)
    found.compare("The claims", results, {"wrong_by_chance": wrong_by_chance(results.claims)})
    found.checked["claims"] = len(evidence.claims)


def _check_figures(found: Verification, results: Results, evidence: Evidence) -> None:
    figures = {figure.id: figure for figure in results.figures}
    for name in dict.fromkeys([*figures, *evidence.figures]):
        figure, basis, before = figures.get(name), evidence.figures.get(name), len(found.differences)
        found.compare(f"Figure {name}", figure, {})
        for place, series in enumerate(figure.series if isinstance(figure, LineFigure) else ()):
            if basis and place in basis.curves:
                expected = curve_numbers(basis.curves[place], evidence)
                found.compare(f"Figure {name}, series {series.label}", series, expected)
                found.checked["curves"] += 1
        is_named = len(found.differences) > before
        if figure and not is_named and not (basis and basis.checksum == figure_checksum(figure)):
            found.differences.append(f"Figure {name}: its numbers are not those of the run.")


def _check_texts(found: Verification, results: Results, evidence: Evidence) -> set[str]:
    """Returns each OUTPUT/METRIC that a text gave."""
    folder, from_text = Path(results.dir), set[str]()
    references = [item.references for item in read_items(results, folder)]
    with_text = {name: output for name, output in evidence.outputs.items() if output.texts}
    for name, output in with_text.items():
        # The folder has the items of one test set, which is that of the first row.
        on_those_items = references and output.test_set == next(iter(with_text.values())).test_set
        if not output.items or not (on_those_items or evidence.task == "reverse-copy"):
            continue
        texts = {file: stored_lines(stored_path(folder, copy)) for file, copy in output.texts.items()}
        subject = " and ".join(output.texts.values())
        if {max(map(len, texts.values())), len(references) or output.items} != {output.items}:
            raise DataError(f"In {folder}, {subject} and {ITEMS} should each have {output.items:,} lines.")
        scores, counts = _rescore(texts, references, output, results)
        for metric, rows in counts.items():
            differing = np.flatnonzero(~np.isclose(evidence.arrays[f"{name}/{metric}"], rows).all(1))
            if len(differing):
                found.differences.append(
                    f"{subject}: the counts of {metric} differ on {len(differing):,} of its lines, first on "
                    f"line {differing[0] + 1}."
                )
            scores.setdefault(metric, float(score_of(rows.sum(0), metric)))
        expected = {metric: scores.get(metric, recorded) for metric, recorded in output.scores.items()}
        found.compare(subject, output, {"scores": expected})
        from_text.update(f"{name}/{metric}" for metric in scores)
        found.checked["outputs"] += 1
    return from_text


def _rescore(
    texts: dict[str, list[str]], references: list[Any], output: Output, results: Results
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The scores and the counts of an output, by the code that its job used."""
    if results.task == "reverse-copy":
        split, digits = output.test_set["split"], output.test_set["digits"]
        return {}, reverse_copy.item_statistics(texts[HYPOTHESES], split, digits)
    if results.task == "captioning":
        lines = texts[HYPOTHESES]
        return captions.score_captions(lines, references), captions.item_statistics(lines, references)
    tokenizer = re.search(r"\btok:([^|]+)", results.provenance.signatures.get("bleu", ""))
    items = translation.Items(
        sources=[],
        references=reference_sets(references),
        lang=results.data.langs[-1] if results.data.langs else "",
        tokenize=tokenizer[1] if tokenizer else None,
    )
    if HYPOTHESES not in texts:
        joined = {int(Path(name).stem.rpartition("-")[2]): lines for name, lines in texts.items()}
        return {}, joined_statistics(joined, items)
    found, counts = score_with_statistics(texts[HYPOTHESES], items.references, items.lang, items.tokenize)
    return {name: score for name, score in asdict(found).items() if name != "signature"}, counts


def _unchecked(evidence: Evidence, from_text: set[str]) -> Iterator[str]:
    summed, recorded = set[str](), set[str]()
    for basis in evidence.rows.values():
        recorded.update(basis.recorded)
        for key, measure in evidence.measures_of(basis).items():
            for output in measure.outputs[:1]:
                if evidence.array_name(output, measure.metric) not in from_text:
                    (summed if evidence.has_counts(output, measure.metric) else recorded).add(key)
    if not evidence.checksums:
        yield "The per-item counts themselves, since the folder holds no text."
    elif summed:
        yield f"Per-item counts that were summed, but that no text gives: {', '.join(sorted(summed))}."
    if recorded:
        yield f"Scores that in some rows were only compared with a record: {', '.join(sorted(recorded))}."
    if not all(basis.facts for basis in evidence.rows.values()):
        yield "Each row's beam and ensemble, and the training set's size, which it records only once."
    if drawn := [name for name, basis in evidence.figures.items() if not basis.curves]:
        yield f"Figures that were only compared with their checksums: {', '.join(drawn)}."


def _differences(place: str, stored: Any, expected: Any) -> Iterator[str]:
    """Where two JSON values differ by more than rounding."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        for key in stored | expected:
            yield from _differences(f"{place}.{key}" if place else key, stored.get(key), expected.get(key))
    elif isinstance(stored, list | tuple) and isinstance(expected, list | tuple):
        yield from _differences(f"the length of {place}", len(stored), len(expected))
        for index, pair in enumerate(zip(stored, expected, strict=False)):
            yield from _differences(f"{place}[{index}]", *pair)
    elif isinstance(stored, int | float) and isinstance(expected, int | float):
        if not agree(stored, expected):
            yield f"{place} is {stored:.8g}, and should be {expected:.8g}"
    elif stored != expected:
        was, should_be = ("absent" if value is None else value for value in (stored, expected))
        yield f"{place} is {was}, and should be {should_be}"
