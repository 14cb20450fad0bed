"""`compare`, the grid of ensemble sizes and beam widths, and `evaluate`, stored translators side by side."""

import argparse
import hashlib
import os
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

from datamodules.corpora import unknown_test_warnings
from datamodules.text.lines import clean_line
from reports.schema import Data, EvaluationSet, Results
from reports.words import safe_text
from reproductions.cli.flags import (
    ALPHA,
    BEAM,
    add_job_options,
    add_json,
    add_out,
    add_run_options,
    answer,
    bounded,
)
from reproductions.cli.outputs import show_results
from reproductions.cli.paper import experiment
from reproductions.design.design import Claim, Design, Row, Table, better, each
from reproductions.design.papers import STUDIES, paper_summaries
from reproductions.design.planning import check_redo
from reproductions.design.request import Grid
from reproductions.errors import UsageError, did_you_mean, note
from reproductions.jobs.files import ITEMS
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.resources import detect_resources
from reproductions.jobs.store import Store
from reproductions.run import carry_out
from reproductions.tasks.grid import Decode, add_grid, under_alphas
from reproductions.tasks.translation import presentation
from reproductions.tasks.translation.given import HeldOut, Model, alike_models, held_out, in_order
from reproductions.tasks.translation.lab import TextLab, cap_warnings
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.tables import keep, tabulate

_SET = "a source and its references, or the name of one of sacreBLEU's sets, such as wmt14/full"
_LENGTH = bounded(int, 1, 10_000)
_FOR_MODELS = ["test", "valid", "max_length"]
_FOR_PAPERS = [
    *("scale", "data", "recipe", "langs", "hours", "seed", "set", "with_baseline", "dry_run"),
    *("devices", "gpus", "gpu", "nodes"),
]


def add_compare_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="PAPER|MODEL", help=f"stored translators, or {', '.join(_papers())}")
    add("--ensembles", type=bounded(int, 1, 100), nargs="+", metavar="N", help="default: 1, 2 and all")
    add("--beams", type=BEAM, nargs="+", default=[1, 2, 12], metavar="K", help="default: 1 2 12")
    alphas = "length penalties (default: the paper's, or 1)"
    add("--alphas", type=ALPHA, nargs="+", default=[], metavar="A", help=alphas)
    ways, averaged = ["probability", "log-probability"], "what an ensemble averages (default: probability)"
    add("--combine", choices=ways, nargs="+", default=ways[:1], help=averaged)
    add("--test", nargs="+", metavar="FILE", help=f"{_SET} (default: the first model's own)")
    add("--valid", nargs="+", metavar="FILE", help="the same, to make the choice on")
    add("--max-length", type=_LENGTH, metavar="N", help="the most tokens of an output")
    add_run_options(parser)


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="later ones are tested against the first")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--test", nargs="+", metavar="FILE", help=_SET)
    choice.add_argument("--split", choices=["train", "valid", "test"], help="of the first model's own corpus")
    add("--beams", type=BEAM, nargs="+", default=[12], metavar="K", help="default: 12")
    add("--alphas", type=ALPHA, nargs="+", default=[1.0], metavar="A", help="length penalties (default: 1)")
    add("--max-length", type=_LENGTH, metavar="N", help="the most tokens of an output")
    add("--ensemble", action="store_true", help="also score the models as one ensemble")
    add_out(parser)
    add_job_options(parser)
    add_json(parser)


def run_compare(args: argparse.Namespace) -> None:
    first, *others = args.models
    axes = Grid(ensembles=args.ensembles, beams=args.beams, alphas=args.alphas, combine=args.combine)
    if first in _papers() and not others:
        _refuse(args, _FOR_MODELS, "stored models, and not for a paper")
        return answer(args, experiment(args, first, grid=axes))
    like_a_paper = first in paper_summaries() or (first.isalnum() and did_you_mean(first, _papers()))
    if like_a_paper and not Path(first).exists():
        raise UsageError(f"`compare` takes stored models, or else one of {', '.join(_papers())} alone.")
    _refuse(args, _FOR_PAPERS, "a paper, and not for stored models")
    store = Store(args.out, args.redo)
    args.alphas = axes.alphas = axes.alphas or [1.0]
    models = alike_models(args.models, store, as_ensemble=max(args.ensembles or [len(args.models)]) > 1)
    test = held_out(args.test, "test", models)
    members = sorted(models, key=lambda model: in_order(model.trained or model.copy))
    decode = partial(test.decode, max_length=args.max_length)
    design = add_grid(Design([], []), "translation", members, axes, decode, _validation(args, models, test))
    return _report(args, design, models, test)


def run_evaluate(args: argparse.Namespace) -> None:
    if args.ensemble and len(args.models) < 2:
        raise UsageError("--ensemble needs at least two models.")
    store = Store(args.out, args.redo)
    models = alike_models(args.models, store, as_ensemble=args.ensemble)
    test = held_out(args.test, args.split, models)
    design = _side_by_side(args, models, test)
    _report(args, design, models, test)
    for row in () if args.json else design.rows:
        for job in each(row.borrowed.get("copied")):
            examples = presentation.example_lines(store.result(job))
            print(*map(safe_text, ["", f"Examples from {row.label}", *examples]), sep="\n")


def _papers() -> list[str]:
    return [name for name in paper_summaries() if name not in ("bottleneck", *STUDIES)]


def _refuse(args: argparse.Namespace, names: list[str], purpose: str) -> None:
    for name in names:
        if getattr(args, name) != args.parser.get_default(name):
            raise UsageError(f"--{name.replace('_', '-')} is for {purpose}.")


def _validation(args: argparse.Namespace, models: list[Model], test: HeldOut) -> Decode | str:
    """Or else the reason that there is none."""
    if not args.valid and not models[0].corpus:
        return "There is no validation data, and the best test score would be partly luck. Add --valid."
    valid = held_out(args.valid, "valid", models)
    if args.test or args.valid:
        valid = valid.without(set(map(clean_line, test.items.sources)))
    if not valid.items.sources:
        return "Every validation sentence is also a test sentence, and no choice is made on those."
    return partial(valid.decode, max_length=args.max_length)


def _side_by_side(args: argparse.Namespace, models: list[Model], test: HeldOut) -> Design:
    """Each system is tested against the first, and each beam against the narrowest."""
    systems = {f"model{number}": (model.name, [model]) for number, model in enumerate(models, 1)}
    if args.ensemble:
        systems["ensemble"] = f"Ensemble of {len(models)}", models
    alphas, beams, claims = sorted(set(args.alphas)), sorted(set(args.beams)), []
    rows: dict[tuple[float, int, str], Row] = {}
    for alpha, beam, (key, (name, members)) in product(alphas, beams, systems.items()):
        row_id, label = f"{key}-beam{beam}", f"{name}, beam {beam}"
        if len(alphas) > 1:
            row_id, label = f"{row_id}-alpha{alpha:g}", f"{label}, alpha {alpha:g}"
        job = under_alphas(test.decode, members, beam, alphas, max_length=args.max_length)[alpha]
        rows[alpha, beam, key] = row = Row(row_id, label, job, alpha=alpha)
        rivals = {"first": rows[alpha, beam, "model1"], f"beam{beams[0]}": rows[alpha, beams[0], key]}
        for ending, rival in rivals.items():
            if rival is not row:
                claim = f"{row_id}-beats-{ending}", f"{label} beats {rival.label}.", better(job, rival.jobs)
                claims.append(Claim(*claim, [row_id, rival.id], metric="bleu", ours=True))
        has_training_data = len(members) == 1 and members[0].corpus and args.split != "train"
        if has_training_data and (alpha, beam) == (alphas[0], beams[-1]):
            recall = TextLab.memorisation(replace(job, extras={**job.extras, **members[0].training()}))
            rows[alpha, beam, key] = replace(row, borrowed=presentation.recalled(recall))
    tables = [Table("scores", "Scores", [row.id for row in rows.values()])]
    if recalled := [row.id for row in rows.values() if row.borrowed]:
        tables.append(presentation.memorisation_table(recalled))
    return Design(list(rows.values()), tables, claims)


def _report(args: argparse.Namespace, design: Design, models: list[Model], test: HeldOut) -> None:
    """Runs a design over stored models, and shows its results."""
    jobs, store = with_dependencies(design.jobs()), models[0].store
    check_redo(args.redo, jobs)
    command = Command(args.command_line, store, detect_resources(None, 1, args.jobs, args.accelerator))
    named = [f"{row.label} {job.key}" for row in design.rows for job in each(row.jobs)]
    identity = " ".join([*named, *(job.key for job in design.further_jobs)])
    folder = store.path / f"{args.command}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"
    sources, references, unsuited = test.items.sources, test.items.references[0], []
    for model in models if args.test else ():
        unsuited += unknown_test_warnings(sources, references, model.folder, model.name)
    for warning in unsuited:
        note(f"warning: {warning}")

    def gather(warnings: list[str]) -> Results:
        outcome, langs = Outcome(store, "translation", test.job), models[0].description.langs
        outcome.evidence.sizes = sizes = {getattr(args, "split", None) or "test": len(sources)}
        settings = {"evaluation": {"models": args.models, "beams": args.beams, "alphas": args.alphas}}
        return Results(
            paper=args.command,
            title=f"Stored models on {test.name}",
            citation="",
            task="translation",
            scale="stored",
            dir=str(folder),
            data=Data(name=test.name, synthetic=test.synthetic, own=True, langs=langs, sizes=sizes),
            **tabulate(design, outcome, folder),
            warnings=[*unsuited, *warnings],
            test=EvaluationSet(items=keep((store.folder(test.job) / ITEMS).read_bytes(), folder, ITEMS)),
            provenance=command.provenance(
                [job for job in jobs if job.function], settings, {test.name: test.checksum}
            ),
        )

    def warnings_of(job: Job, store: Store) -> list[str]:
        return cap_warnings(job, store, "--max-length N") if job.kind == "decode" else []

    done = carry_out(design, command, folder, warnings_of, gather, [model.folder for model in models])
    answer(args, show_results(done, quiet=args.json))
