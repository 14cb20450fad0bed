"""`report`: rebuild every page and table in a store from its stored results, and copy or publish them."""

import argparse
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from datamodules.errors import DataError
from reports.build import SCOREBOARD_FILES, build_index, build_report, export_scoreboard
from reports.files import INDEX_FILES, check_free, check_run, load_results, run_folders
from reports.wandb import publish
from reports.words import safe_text
from reproductions.cli.flags import add_json, add_out, answer
from reproductions.errors import UsageError, note
from reproductions.jobs.inventory import superseded_runs
from reproductions.verdicts.copies import bundle_run, export_run
from reproductions.verify import verify_run

_FINDINGS_SHOWN = 3


@dataclass
class _Done:
    """What --json prints. The last three hold a sentence for each run's name."""

    index: str | None = None
    pages: list[str] = field(default_factory=list)
    exports: list[str] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)
    published: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    superseded: dict[str, str] = field(default_factory=dict)
    unverified: dict[str, str] = field(default_factory=dict)


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    add_out(parser)
    add = parser.add_argument
    add("--publish", action="store_true", help="send the runs to W&B, and save a Report for each")
    add("--export", type=Path, metavar="DIR", help="write summaries and counts there, without corpus text")
    add("--bundle", type=Path, metavar="DIR", help="copy the runs there without weights, and render there")
    add_json(parser)


def run_report(args: argparse.Namespace) -> None:
    """Does all that can be done and prints it. Then one error names whatever could not be."""
    _check_targets(args.out, [target for target in (args.export, args.bundle) if target])
    done, problems = _Done(), []
    try:
        if run_folders(args.out) or not args.publish:  # models from `train` have curves, but no page
            _write(args.out, args.bundle, args.export, done)
        if args.publish:
            done.published = publish(args.out, done.skipped)
    except DataError as error:
        problems.append(str(error))
    except OSError as error:
        problems.append(f"cannot write {error.filename or args.out}: {error.strerror}")
    if done.index or done.exports or done.published or not problems:
        answer(args, asdict(done), _lines(done))
    for name, warning in done.superseded.items():
        note(safe_text(f"warning: {name}: {warning}"))
    problems += [f"{name}: {finding}" for name, finding in done.unverified.items()]
    problems += [f"{name} was left out: {problem}" for name, problem in done.skipped.items()]
    if problems:
        raise UsageError("\n".join(safe_text(problem) for problem in problems))


def _check_targets(store: Path, targets: list[Path]) -> None:
    """A copy has its run's name, so in a store it would replace the run."""
    folders = [folder.resolve() for folder in (store, *targets)]
    for target in targets:
        if folders.count(target.resolve()) > 1 or (target / "jobs").is_dir():
            raise UsageError(f"{target} is a store or is named twice. A copy needs a folder of its own.")


def _write(store: Path, bundle: Path | None, export: Path | None, done: _Done) -> None:
    if not run_folders(store):
        raise DataError(f"{store} holds no results: run a paper first, or name the store with --out")
    check_free(bundle or store, INDEX_FILES)
    for name in (folder.name for folder in run_folders(store)):
        if bundle:
            check_run(bundle / name)
        if export:
            check_free(export, SCOREBOARD_FILES)
            check_free(export / name, ["README.md", "results.json", "evidence.json", "counts.npz.xz"])
    done.superseded, done.unverified = superseded_runs(store), _unverified_runs(store)
    warnings, rendered = done.superseded | done.unverified, bundle or store

    def each_run(store: Path, write: Callable[[Path], Path]) -> list[str]:
        """One unusable run must not hide the others."""
        written = []
        for folder in (folder for folder in run_folders(store) if folder.name not in done.skipped):
            try:
                written.append(str(write(folder)))
            except (DataError, OSError) as error:
                done.skipped[folder.name] = str(error)
        return written

    if bundle:
        done.bundles = each_run(store, lambda run: bundle_run(run, bundle / run.name))
    if done.bundles if bundle else not export or os.access(store, os.W_OK):
        done.pages = each_run(rendered, lambda run: build_report(run, warnings.get(run.name, "")))
        done.index = str(build_index(rendered, done.skipped, warnings))
    if export:
        done.skipped |= dict.fromkeys(done.unverified, "only a run that verifies is exported.")
        done.exports = each_run(store, lambda run: export_run(run, export / run.name))
        if done.exports:
            export_scoreboard(export)


def _unverified_runs(store: Path) -> dict[str, str]:
    """Older results have nothing to be compared with. Those that cannot be read are named later."""
    unverified = {}
    for folder in run_folders(store):
        with suppress(DataError):
            found = load_results(folder).evidence and verify_run(folder, rescore=False, renderings=False)
            if found and not found.ok:
                findings = " ".join([*found.problems, *found.differences][:_FINDINGS_SHOWN])
                unverified[folder.name] = f"This run does not verify. {findings} `verify` lists all."
    return unverified


def _lines(done: _Done) -> list[str]:
    lines = [f"Bundled    {folder}" for folder in done.bundles]
    lines += [f"Page       {page}" for page in done.pages]
    if done.index:
        lines.append(f"Index      {done.index}")
    lines += [f"Exported   {path}" for path in done.exports]
    return lines + [f"Published  {address}" for address in done.published]
