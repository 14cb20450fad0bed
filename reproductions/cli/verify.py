"""`verify` recomputes a run's numbers from its folder, with no model. `rerun` repeats its experiment."""

import argparse
import shlex
from collections.abc import Iterator
from dataclasses import MISSING, asdict, fields
from pathlib import Path
from typing import Any

from reports.files import RESULTS_NAME
from reports.schema import Results
from reports.words import metric_name
from reproductions.cli.flags import add_json, add_machine_options, add_out, answer, machine_options
from reproductions.cli.outputs import show_plan, show_results
from reproductions.design.config import setting_names
from reproductions.design.lab import Lab
from reproductions.design.request import Request, as_text, stored_options
from reproductions.errors import RunError, UsageError, note
from reproductions.run import open_lab, reproduce
from reproductions.verdicts.reproduction import load_results
from reproductions.verify import verify_run

_CHECKED = (
    "Outputs scored again from their text: {outputs}. "
    "Recomputed from the per-item counts: rows {rows}, claims {claims}, curves {curves}."
)


def add_verify_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN_FOLDER", help="in a store, a bundle or an export")
    add_json(parser)


def run_verify(args: argparse.Namespace) -> None:
    folder = args.folder.expanduser()
    if folder.name == RESULTS_NAME:
        folder = folder.parent
    found = verify_run(folder)
    lines = []
    if found.checked:
        lines += [_CHECKED.format(**found.checked), "This folder cannot show:"]
        lines += [f"  - {limit}" for limit in found.unchecked]
    if found.ok:
        lines.append("Verified: no number differs, of those that it can show.")
    answer(args, {"folder": str(folder), "ok": found.ok, **asdict(found)}, lines)
    if not found.ok:
        raise RunError("\n".join([f"{folder} does not verify.", *found.problems, *found.differences]))


def add_rerun_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, metavar="RESULTS_JSON", help="a run's results.json, or its folder")
    add("--data", type=Path, nargs="+", metavar="PATH", help="where that run's own data lies on this machine")
    add_out(parser)
    add_machine_options(parser)
    add("--dry-run", action="store_true", help="print the plan and stop")
    add_json(parser)


def run_rerun(args: argparse.Namespace) -> None:
    before = load_results(args.results).results
    paper, options = _same_experiment(before, args.data)
    options |= machine_options(args) | {"folder_suffix": "-rerun"}  # so that it never replaces the original
    if args.dry_run:
        return answer(args, show_plan(Request.of(paper, options), quiet=args.json))
    again = reproduce(paper, **options)
    differences = differences_between(before, again.results)
    lines = [f"Against {args.results}:", *(f"  {line}" for line in _in_words(differences))]
    return answer(args, show_results(again, quiet=args.json) | {"differences": differences}, lines)


def _same_experiment(before: Results, data: list[Path] | None) -> tuple[str, dict[str, Any]]:
    """The options that the run had, and whatever else it takes to get its settings from today's defaults."""
    stored = before.provenance.request
    if stored is None:
        command = shlex.join(before.provenance.command)
        raise UsageError(f"These results hold no request to repeat. Their command was: {command}")
    paper, options = str(stored.get("paper")), stored_options(stored) | {"scale": before.scale}
    if data:
        options["data"] = data
    request = Request.of(paper, options)
    if absent := [path for path in request.data if not path.expanduser().exists()]:
        raise UsageError(f"That run read {absent[0]}, which is not here. Say where it lies with --data.")
    restored: dict[str, str] = {}
    while True:  # a restored setting may move others' defaults, and even the recipe's
        settings = [f"{name}={value}" for name, value in restored.items()]
        options["settings"] = [*request.settings, *settings]
        lab = open_lab(Request.of(paper, options))
        changed = _changed_settings(before.provenance.settings, lab, {*restored, *request.vary})
        if before.recipe not in (None, "mixed", lab.recipe):
            options["recipe"] = before.recipe
        elif "data.corpus" in changed:  # alone, since it brings settings of its own
            restored["data.corpus"] = changed["data.corpus"]
        elif changed:
            restored |= changed
        else:
            break
    if restored:
        note(f"note: That run's settings differ from today's defaults, and are kept: {' '.join(settings)}")
    return paper, options


def _changed_settings(stored: dict[str, Any], lab: Lab, skipped: set[str]) -> dict[str, str]:
    """The run's values, as --set takes them. A setting that is newer than the run had its default there."""
    changed = {}
    for name in (name for name in setting_names(lab.paper) if name not in skipped):
        section, key = name.split(".")
        today = getattr(lab.settings, section)
        (declared,) = (field for field in fields(today) if field.name == key)
        then = stored.get(section, {}).get(key, declared.default)
        then = tuple(then) if isinstance(then, list) else then
        if then not in (MISSING, getattr(today, key)) and not declared.metadata.get("mechanical"):
            changed[name] = as_text(then)
    return changed


def differences_between(before: Results, after: Results) -> dict[str, Any]:
    """Only a mean over seeds has an interval, so only such a row can fall outside one."""
    new_rows, new_claims = {row.id: row for row in after.rows}, {claim.id: claim for claim in after.claims}
    scores, missing = [], []
    for row in before.rows:
        new_scores = new_rows[row.id].scores if row.id in new_rows else None
        if row.scores and not new_scores:
            missing.append(row.id)
        for measure, old in (row.scores or {}).items():
            if new_scores and measure in new_scores:
                new, interval = new_scores[measure], row.intervals.get(measure)
                outside = not interval[0] - 1e-6 <= new <= interval[1] + 1e-6 if interval else None
                facts = {"before": old, "after": new, "interval": interval, "outside": outside}
                scores.append({"row": row.id, "measure": measure, **facts})
    verdicts = []
    for claim in before.claims:
        verdict = new_claims[claim.id].verdict if claim.id in new_claims else None
        if verdict != claim.verdict:
            verdicts.append({"id": claim.id, "before": claim.verdict, "after": verdict})
    trained_then = {model.wandb_id for model in before.training}  # drawn afresh whenever a model is trained
    return {
        "same_data": before.data.sha256 == after.data.sha256,
        "reused_models": sum(model.wandb_id in trained_then for model in after.training),
        "scores": scores,
        "missing_rows": missing,
        "verdicts": verdicts,
    }


def _in_words(differences: dict[str, Any]) -> Iterator[str]:
    if not differences["same_data"]:
        yield "The prepared data differs, so the scores need not agree."
    if reused := differences["reused_models"]:
        yield f"{reused} of its own models were reused. For an independent repeat, name an empty --out."
    judged = [score for score in differences["scores"] if score["interval"]]
    outside = [score for score in judged if score["outside"]]
    if judged:
        yield f"{len(outside)} of {len(judged)} means over seeds fall outside their 95% intervals."
    else:
        yield "No row has an interval, since none has several seeds. --json lists every score."
    for score in outside:
        was = "{:.2f} ({:.2f} to {:.2f})".format(score["before"], *score["interval"])
        yield f"  {score['row']}, {metric_name(score['measure'])}: {score['after']:.2f}, where it was {was}"
    if missing := differences["missing_rows"]:
        yield f"These rows were not made again: {', '.join(missing)}."
    yield f"Verdicts that changed: {len(differences['verdicts']) or 'none'}."
    for claim in differences["verdicts"]:
        yield f"  {claim['id']}: {claim['after'] or 'no such claim'}, where it was {claim['before']}"
