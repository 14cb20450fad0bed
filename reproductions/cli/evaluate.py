"""`evaluate`: scores stored translators on a test set, and compares them. It trains nothing."""

import argparse
import hashlib
import itertools
import os
from pathlib import Path

from datamodules import corpora
from datamodules.storage.stored import DamagedError
from datamodules.text.languages import language_of
from lightning_modules.description import describe_model
from lightning_modules.locating import locate_model
from lightning_modules.systems import system_named
from reports.schema import EvaluationSet, Results
from reproductions.api import run_design, write_report
from reproductions.cli.evaluation_sets import choose_test_set, training_corpus
from reproductions.cli.flags import ALPHA, BEAM, add_job_options, add_json, add_out, bounded
from reproductions.cli.outputs import print_json, show_results
from reproductions.design.design import Claim, Design, Row, Table, better, each
from reproductions.design.lab import numbered
from reproductions.design.plan.costs import PROCESS_BYTES
from reproductions.errors import UsageError
from reproductions.jobs.files import ITEMS
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.models import find_model
from reproductions.jobs.resources import detect_resources
from reproductions.jobs.store import Store
from reproductions.jobs.uses import recorded_use
from reproductions.run import check_redo
from reproductions.tasks.translation.given import given_items, taken_in
from reproductions.tasks.translation.lab import cap_warnings
from reproductions.tasks.translation.scoring import Items
from reproductions.verdicts.notices import note
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.reproduction import Reproduction
from reproductions.verdicts.tables import keep, tabulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="later ones are tested against the first")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument(
        "--test",
        nargs="+",
        metavar="FILE",
        help="a source and its references, or the name of one of sacreBLEU's sets, such as wmt14/full",
    )
    choice.add_argument("--split", choices=["train", "valid", "test"], help="of the first model's own corpus")
    add("--beams", type=BEAM, nargs="+", default=[12], metavar="K", help="default: 12")
    add(
        "--alphas",
        type=ALPHA,
        nargs="+",
        default=[1.0],
        metavar="A",
        help="length normalisations (default: 1)",
    )
    add("--max-length", type=bounded(int, 1, 10_000), metavar="N", help="the most tokens of an output")
    add("--ensemble", action="store_true", help="also score the models as one ensemble")
    add_out(parser)
    add_job_options(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    command = Command(
        args.command_line, Store(args.out, args.redo), detect_resources(None, 1, args.jobs, args.accelerator)
    )
    folders = {name: locate_model(find_model(name, args.out)) for name in args.models}
    langs = _common_languages(folders, args.ensemble)
    data, items = choose_test_set(args.test, args.split, next(iter(folders.values())), langs)
    items_job = given_items(items)
    design = _design(args, folders, items_job)
    check_redo(args.redo, design.jobs())
    identity = " ".join(f"{row.label} {job.key}" for row in design.rows for job in each(row.jobs))
    folder = command.store.path / f"evaluate-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"
    warnings = _warnings(folders, items, langs, own_split=bool(args.split))
    for warning in warnings:
        note(f"warning: {warning}")
    with recorded_use(command.store, folder.name, design.jobs(), command.line, folders.values()):
        warnings += run_design(design, command, _warnings_of_job)
        results = Results(
            paper="evaluate",
            title=f"Stored models on {data.name}",
            citation="",
            task="translation",
            scale="stored",
            dir=str(folder),
            data=data,
            **tabulate(design, Outcome(command.store, "translation", items_job), folder),
            warnings=warnings,
            test=EvaluationSet(
                items=keep((command.store.folder(items_job) / ITEMS).read_bytes(), folder, ITEMS)
            ),
            provenance=command.provenance(
                with_dependencies(design.jobs()),
                {"evaluation": {"models": args.models, "beams": args.beams, "alphas": args.alphas}},
                {data.name: items_job.settings["content"]},
            ),
        )
        write_report(results, folder)
    answer = show_results(Reproduction(results), quiet=args.json)
    if args.json:
        print_json(answer)


def _warnings(folders: dict[str, Path], items: Items, langs: list[str], own_split: bool) -> list[str]:
    """Of the test set, and of each model's code. A split of the first model's corpus is no news to it."""
    warnings = []
    for place, (name, folder) in enumerate(folders.items()):
        if changed_code := describe_model(folder).code_warning():
            warnings.append(changed_code)
        if own_split and place == 0:
            continue
        try:
            corpus = training_corpus(folder)
        except DamagedError:  # the model can be scored without it
            corpus = None
        warnings += corpora.test_set_warnings(
            items.sources, items.references, langs, model=folder, corpus=corpus, name=name
        )
    return list(dict.fromkeys(warnings))


def _warnings_of_job(job: Job, store: Store) -> list[str]:
    return cap_warnings(job, store, "--max-length N") if job.kind == "decode" else []


def _common_languages(folders: dict[str, Path], ensemble: bool) -> list[str]:
    models = {name: describe_model(folder) for name, folder in folders.items()}
    first_name, first = next(iter(models.items()))
    if ensemble and len(models) < 2:
        raise UsageError("--ensemble needs at least two models.")
    for name, model in models.items():
        if system_named(model.system).task != "translation":
            raise UsageError(f"{name} is a {model.system} model, and `evaluate` scores translators.")
        if [language_of(tag) for tag in model.langs] != [language_of(tag) for tag in first.langs]:
            raise UsageError(
                f"{name} is for {'-'.join(model.langs)}, and {first_name} for {'-'.join(first.langs)}."
            )
        if ensemble and model.vocabularies != first.vocabularies:
            raise UsageError(f"{first_name} and {name} cannot form an ensemble: their vocabularies differ.")
    return first.langs


def _design(args: argparse.Namespace, folders: dict[str, Path], items: Job) -> Design:
    models = {name: taken_in(folder, name) for name, folder in folders.items()}
    systems = {f"model{number}": (name, [model]) for number, (name, model) in enumerate(models.items(), 1)}
    if args.ensemble:
        systems["ensemble"] = f"Ensemble of {len(models)}", list(models.values())
    alphas, rows, claims = sorted(set(args.alphas)), [], []
    for alpha, beam in itertools.product(alphas, sorted(set(args.beams))):
        # Normalisation ranks finished hypotheses, and greedy search has only one.
        search = {"width": beam, "alpha": alpha if beam > 1 else 0.0}
        if args.max_length:
            search["max_length"] = args.max_length
        id_ending, label_ending = f"-beam{beam}", f", beam {beam}"
        if len(alphas) > 1:
            id_ending += f"-alpha{alpha:g}"
            label_ending += f", alpha {alpha:g}"
        first, *others = (
            Row(
                key + id_ending,
                name + label_ending,
                _decoding(name + label_ending, members, items, search),
                alpha=alpha,
            )
            for key, (name, members) in systems.items()
        )
        rows += [first, *others]
        claims += [
            Claim(
                f"{row.id}-beats-first",
                f"{row.label} beats {first.label}.",
                better(row.jobs, first.jobs),
                [row.id, first.id],
                metric="bleu",
                ours=True,
            )
            for row in others
        ]
    return Design(rows, [Table("scores", "Scores", [row.id for row in rows])], claims)


def _decoding(label: str, models: list[Job], items: Job, search: dict[str, float]) -> Job:
    return Job(
        "decode",
        f"decode {label}",
        "reproductions.tasks.translation.jobs:translate",
        {"search": search},
        {"items": items, **numbered("model", models)},
        {"systems": [model.extras["systems"][0] for model in models]},
        needs="device",
        memory=PROCESS_BYTES + 2 * sum(model.extras["bytes"] for model in models),
    )
