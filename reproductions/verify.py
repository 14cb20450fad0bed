"""Recomputes a run's numbers from its folder: the counts from the text, and all else from the counts."""

import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.errors import DataError
from reports.build import edited_renderings
from reports.files import RESULTS_NAME, load_results, read_items, stored_path
from reports.schema import LineFigure, Results
from reproductions.jobs.files import HYPOTHESES, stored_lines
from reproductions.scoring.bleu import reference_sets, score_translations
from reproductions.scoring.captions import item_statistics as caption_statistics
from reproductions.scoring.captions import score_captions
from reproductions.scoring.evidence import (
    COUNTS_NAME,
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
from reproductions.verdicts.tables import row_measure, row_numbers

_CLAIM_FIELDS = {
    *("verdict", "reason", "metric", "margin", "either_way", "compared", "effect", "interval"),
    *("seeds", "sides", "seed_spread", "seed_effects", "bounds", "level"),
}
_OLDER_RESULTS = (
    f"{RESULTS_NAME} is from an earlier release. It lacks {EVIDENCE_NAME} and {COUNTS_NAME}: every seed's "
    "outputs, the per-item counts and the claims' terms. Its command adds them without training, if it is "
    "run again on its store."
)
_OLDER_PAGES = (
    "The pages and tables, which an earlier release laid out. `report` renders them from the results."
)
_NEVER_CHECKED = (
    "That the models wrote these outputs, and the trained models' curves, timings and validation scores.",
    "Published values, and all words, such as labels and the claims' statements.",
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


def verify_run(folder: str | Path, rescore: bool = True, renderings: bool = True) -> Verification:
    """Without `rescore`, text is only compared with its checksum, which is much quicker.

    `renderings` are the pages and tables that were made from the results.
    """
    folder = Path(folder)
    results = load_results(folder)
    if results.evidence is None:
        return Verification(problems=[_OLDER_RESULTS])
    try:
        evidence = load_evidence(folder)
    except DataError as error:
        return Verification(problems=[str(error)])
    check = _Check(folder, results, evidence)
    try:
        check.run(rescore)
    except (LookupError, ValueError) as error:
        check.found.problems.append(
            f"{folder / EVIDENCE_NAME} does not fit {COUNTS_NAME} and the outputs beside it ({error!r})."
        )
    if renderings and (edited := edited_renderings(folder)) is not None:
        check.found.differences += [f"{name} does not say what {RESULTS_NAME} says." for name in edited]
    elif renderings:
        check.found.unchecked.insert(0, _OLDER_PAGES)
    return check.found


class _Check:
    def __init__(self, folder: Path, results: Results, evidence: Evidence) -> None:
        self.folder, self.results, self.evidence = folder, results, evidence
        self.found = Verification(checked=dict.fromkeys(("outputs", "rows", "claims", "curves"), 0))
        self._from_text: set[str] = set()  # OUTPUT/METRIC

    def run(self, rescore: bool) -> None:
        self._check_files()
        self._check_sizes()
        if rescore:
            self._check_texts()
        self._check_rows()
        self._check_claims()
        self._check_figures()
        self.found.unchecked = [*self._unchecked(), *_NEVER_CHECKED]

    def _compare(self, subject: str, stored: Any, recomputed: Any) -> None:
        for place, was, should_be in _differences("", stored, recomputed):
            self.found.differences.append(
                f"{subject}: {place} is {_shown(was)}, and should be {_shown(should_be)}."
            )

    def _check_files(self) -> None:
        for name, expected in self.evidence.checksums.items():
            path = stored_path(self.folder, name)
            if not path.is_file():
                self.found.problems.append(f"{self.folder / name} is missing.")
            elif checksum(path.read_bytes()) != expected:
                self.found.problems.append(f"{self.folder / name} has changed since the run wrote it.")
            elif path.read_bytes().decode(errors="replace").encode() != path.read_bytes():
                self.found.problems.append(f"{self.folder / name} is not valid UTF-8.")

    def _check_sizes(self) -> None:
        sizes, outputs = self.evidence.sizes, self.evidence.outputs
        if not sizes:  # all that such evidence shows is how many items were scored
            split = self.results.provenance.settings.get("decoding", {}).get("split", "test")
            scored = [
                output.items for name, output in outputs.items() if f"{name}/bleu" in self.evidence.arrays
            ]
            stored = self.results.data.sizes
            sizes = stored | ({split: scored[0]} if scored and split in stored else {})
        self._compare("The data", {"sizes": self.results.data.sizes}, {"sizes": sizes})

    def _check_texts(self) -> None:
        with_text = {name: output for name, output in self.evidence.outputs.items() if output.texts}
        try:
            references = [item.references for item in read_items(self.results, self.folder)]
        except DataError as error:
            self.found.problems.append(f"In {self.folder}: {error}.")
            return
        for name, output in with_text.items():
            # The folder has the items of one test set, which is that of the first row.
            on_those_items = references and output.test_set == next(iter(with_text.values())).test_set
            if output.items and (on_those_items or self.evidence.task == "reverse-copy"):
                self._check_text(name, output, references)

    def _check_text(self, name: str, output: Output, references: list[Any]) -> None:
        try:
            texts = {
                file: stored_lines(stored_path(self.folder, copy)) for file, copy in output.texts.items()
            }
        except (OSError, UnicodeDecodeError):
            return  # the check of the files has named it
        subject = " and ".join(output.texts.values())
        lines = max(len(lines) for lines in texts.values())
        if lines != output.items:
            self.found.problems.append(f"{subject} has {lines:,} lines, and should have {output.items:,}.")
            return
        if references and len(references) != lines:
            assert self.results.test is not None
            problem = f"{self.results.test.items} has {len(references):,} items, and should have {lines:,}."
            if problem not in self.found.problems:
                self.found.problems.append(problem)
            return
        scores, counts = _rescore(texts, references, output, self.results)
        for metric, rows in counts.items():
            stored = self.evidence.arrays[f"{name}/{metric}"]
            differing = np.flatnonzero(~np.isclose(stored, rows).all(1))
            if len(differing):
                self.found.differences.append(
                    f"{subject}: the counts of {metric} differ on {len(differing):,} of its lines, first on "
                    f"line {differing[0] + 1}."
                )
            scores.setdefault(metric, float(score_of(rows.sum(0), metric)))
        scores = {metric: score for metric, score in scores.items() if metric in output.scores}
        self._compare(subject, {metric: output.scores[metric] for metric in scores}, scores)
        self._from_text.update(f"{name}/{metric}" for metric in [*scores, *counts])
        self.found.checked["outputs"] += 1

    def _check_rows(self) -> None:
        expected: dict[str, dict[str, Any]] = {}
        for row_id in self.evidence.rows:
            expected |= row_numbers(row_id, self.evidence)
        choice = complete_cells(expected, self.evidence)
        self._compare(
            "The grid",
            self.results.model_dump(include={"choice"}),
            {"choice": choice and choice.model_dump()},
        )
        self.found.checked["rows"] = len(expected)
        self._check_present("row", expected, [row.id for row in self.results.rows])
        for row in self.results.rows:
            numbers = expected.get(row.id, {"scores": None, "intervals": {}, "seed_scores": []})
            self._compare(f"Row {row.id}", row.model_dump(include=set(numbers)), numbers)
            if basis := self.evidence.rows.get(row.id):
                self._compare(f"Row {row.id}", row.model_dump(include=set(basis.facts)), basis.facts)
                own = self.evidence.outputs[basis.outputs[0]].texts.get(HYPOTHESES)
                # Two rows of one job each have a copy of its text.
                if self.evidence.checksums.get(row.hypotheses or "") != self.evidence.checksums.get(
                    own or ""
                ):
                    self._compare(f"Row {row.id}", {"hypotheses": row.hypotheses}, {"hypotheses": own})

    def _check_claims(self) -> None:
        self._check_present("claim", self.evidence.claims, [claim.id for claim in self.results.claims])
        for claim in self.results.claims:
            if claim.id in self.evidence.claims:
                judged = weigh(self.evidence.claims[claim.id], self.evidence)
                numbers = judged.model_dump(include=_CLAIM_FIELDS)
                self.found.checked["claims"] += 1
            else:
                numbers = {"verdict": "unresolved", "compared": None, "effect": None, "interval": None}
            self._compare(f"Claim {claim.id}", claim.model_dump(include=set(numbers)), numbers)
        self._compare(
            "The claims",
            {"wrong_by_chance": self.results.wrong_by_chance},
            {"wrong_by_chance": wrong_by_chance(self.results.claims)},
        )

    def _check_figures(self) -> None:
        self._check_present("figure", self.evidence.figures, [figure.id for figure in self.results.figures])
        for figure in self.results.figures:
            basis, before = self.evidence.figures.get(figure.id), len(self.found.differences)
            if basis and isinstance(figure, LineFigure):
                for place, series in enumerate(figure.series):
                    if place in basis.curves:
                        numbers = curve_numbers(basis.curves[place], self.evidence)
                        stored = series.model_dump(include=set(numbers))
                        self._compare(f"Figure {figure.id}, series {series.label}", stored, numbers)
                        self.found.checked["curves"] += 1
            is_named = len(self.found.differences) > before
            if not is_named and (basis is None or basis.checksum != figure_checksum(figure)):
                self.found.differences.append(f"Figure {figure.id}: its numbers are not those of the run.")

    def _check_present(self, kind: str, expected: dict[str, Any], stored: list[str]) -> None:
        for name in expected:
            if name not in stored:
                self.found.differences.append(f"The {kind} {name} is missing from {RESULTS_NAME}.")

    def _unchecked(self) -> Iterator[str]:
        from_counts, from_record = set[str](), set[str]()
        for basis in self.evidence.rows.values():
            from_record.update(basis.recorded)
            for key in [*self.evidence.outputs[basis.outputs[0]].scores, *basis.measures]:
                measure = row_measure(basis, key)
                for output in measure.outputs[:1]:
                    if self.evidence.array_name(output, measure.metric) in self._from_text:
                        continue
                    if self.evidence.has_counts(output, measure.metric):
                        from_counts.add(key)
                    elif measure.metric in self.evidence.outputs[output].scores:
                        from_record.add(key)
        if not self.evidence.checksums:
            yield "The per-item counts themselves, since the folder holds no text."
        elif from_counts:
            yield f"Per-item counts that were summed, but that no text gives: {_listed(from_counts)}."
        if from_record:
            yield f"Scores that in some rows were only compared with a record: {_listed(from_record)}."
        if not all(basis.facts for basis in self.evidence.rows.values()):
            yield "Each row's beam and ensemble, and the training set's size, which it records only once."
        drawn = {name for name, basis in self.evidence.figures.items() if not basis.curves}
        if drawn:
            yield f"Figures that were only compared with their checksums: {_listed(drawn)}."


def _rescore(
    texts: dict[str, list[str]], references: list[Any], output: Output, results: Results
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """The scores and the counts of an output, by the code that its job used."""
    if results.task == "reverse-copy":
        split, digits = output.test_set["split"], output.test_set["digits"]
        return {}, reverse_copy.item_statistics(texts[HYPOTHESES], split, digits)
    if results.task == "captioning":
        captions = texts[HYPOTHESES]
        return score_captions(captions, references), caption_statistics(captions, references)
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
    scores = asdict(score_translations(texts[HYPOTHESES], items.references, items.lang, items.tokenize))
    del scores["signature"]
    return scores, translation.item_statistics(texts[HYPOTHESES], items)


def _differences(place: str, stored: Any, expected: Any) -> Iterator[tuple[str, Any, Any]]:
    """Where two JSON values differ by more than rounding, with what each has there."""
    if isinstance(stored, dict) and isinstance(expected, dict):
        for key in stored | expected:
            yield from _differences(f"{place}.{key}" if place else key, stored.get(key), expected.get(key))
    elif isinstance(stored, list | tuple) and isinstance(expected, list | tuple):
        if len(stored) != len(expected):
            yield f"the length of {place}", len(stored), len(expected)
        for index, pair in enumerate(zip(stored, expected, strict=False)):
            yield from _differences(f"{place}[{index}]", *pair)
    elif isinstance(stored, int | float) and isinstance(expected, int | float):
        if not agree(stored, expected):
            yield place, stored, expected
    elif stored != expected:
        yield place, stored, expected


def _shown(value: Any) -> str:
    if value is None:
        return "absent"
    return f"{value:.8g}" if isinstance(value, float) else str(value)


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(names))
