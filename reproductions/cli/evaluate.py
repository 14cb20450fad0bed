"""`evaluate`: scores stored translators on a test set, and compares them. It trains nothing."""

import argparse
import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import product

from datamodules.corpora import unknown_test_warnings
from reports.schema import Data, EvaluationSet, Results
from reproductions.cli.flags import ALPHA, BEAM, add_job_options, add_json, add_out, bounded
from reproductions.cli.outputs import print_json, show_results
from reproductions.design.design import Claim, Design, Row, Table, better, each
from reproductions.design.planning import check_redo
from reproductions.errors import UsageError, note
from reproductions.jobs.files import ITEMS
from reproductions.jobs.job import Job, with_dependencies
from reproductions.jobs.records import StoredJob
from reproductions.jobs.resources import detect_resources
from reproductions.jobs.store import Store
from reproductions.run import carry_out
from reproductions.tasks.grid import under_alphas
from reproductions.tasks.translation import presentation
from reproductions.tasks.translation.given import HeldOut, Model, check_alike, given_set, own_split
from reproductions.tasks.translation.lab import cap_warnings
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.provenance import Command
from reproductions.verdicts.tables import keep, tabulate

SET_HELP = "a source and its references, or the name of one of sacreBLEU's sets, such as wmt14/full"
LENGTH = bounded(int, 1, 10_000)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="later ones are tested against the first")
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument("--test", nargs="+", metavar="FILE", help=SET_HELP)
    choice.add_argument("--split", choices=["train", "valid", "test"], help="of the first model's own corpus")
    add("--beams", type=BEAM, nargs="+", default=[12], metavar="K", help="default: 12")
    add("--alphas", type=ALPHA, nargs="+", default=[1.0], metavar="A", help="length penalties (default: 1)")
    add("--max-length", type=LENGTH, metavar="N", help="the most tokens of an output")
    add("--ensemble", action="store_true", help="also score the models as one ensemble")
    add_out(parser)
    add_job_options(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if args.ensemble and len(args.models) < 2:
        raise UsageError("--ensemble needs at least two models.")
    store = Store(args.out, args.redo)
    models = [Model(name, store) for name in args.models]
    check_alike(models, as_ensemble=args.ensemble)
    test = chosen_test_set(args.test, args.split, models, store)
    design = _design(args, models, test)
    report_on(args, design, store, models, test)
    for row in design.rows:
        for job in each(row.borrowed.get("copied")):
            if not args.json:
                print("", row.label, *presentation.memorisation_lines(store.result(job)), sep="\n")


def chosen_test_set(given: Sequence[str] | None, split: str, models: list[Model], store: Store) -> HeldOut:
    test = given_set(given, models) if given else own_split(split, models, store)
    if test is None:
        raise UsageError(
            f"{models[0].name} does not lie in its store, beside its corpus, so it has no {split} split. "
            "Use --test SOURCE REFERENCE."
        )
    return test


def report_on(
    args: argparse.Namespace, design: Design, store: Store, models: list[Model], test: HeldOut
) -> None:
    """Runs a design over stored models, for `compare` too, and shows its results."""
    jobs = with_dependencies(design.jobs())
    check_redo(args.redo, jobs)
    command = Command(args.command_line, store, detect_resources(None, 1, args.jobs, args.accelerator))
    named = [f"{row.label} {job.key}" for row in design.rows for job in each(row.jobs)]
    identity = " ".join([*named, *(job.key for job in design.further_jobs)])
    folder = store.path / f"{args.command}-{hashlib.sha256(os.fsencode(identity)).hexdigest()[:8]}"
    sources, references = test.items.sources, test.items.references[0]
    unsuited = [
        warning
        for model in (models if args.test else ())
        for warning in unknown_test_warnings(sources, references, model.folder, model.name)
    ]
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
    answer = show_results(done, quiet=args.json)
    if args.json:
        print_json(answer)


def _design(args: argparse.Namespace, models: list[Model], test: HeldOut) -> Design:
    systems = {f"model{number}": (model.name, [model]) for number, model in enumerate(models, 1)}
    if args.ensemble:
        systems["ensemble"] = f"Ensemble of {len(models)}", models
    alphas, beams = sorted(set(args.alphas)), sorted(set(args.beams))
    rows: dict[tuple[float, int, str], Row] = {}
    for alpha, beam, (key, (name, members)) in product(alphas, beams, systems.items()):
        row_id, label = f"{key}-beam{beam}", f"{name}, beam {beam}"
        if len(alphas) > 1:
            row_id, label = f"{row_id}-alpha{alpha:g}", f"{label}, alpha {alpha:g}"
        job = under_alphas(test.decode, members, beam, alphas, max_length=args.max_length)[alpha]
        row = Row(row_id, label, job, alpha=alpha)
        unseen_data = args.split != "train" and len(members) == 1 and members[0].corpus
        if unseen_data and (alpha, beam) == (alphas[0], beams[-1]):
            row = replace(row, borrowed=presentation.recalled(_memorisation(members[0], job)))
        rows[alpha, beam, key] = row

    def beats(row: Row, other: Row, ending: str) -> Claim:
        statement, terms = f"{row.label} beats {other.label}.", better(row.jobs, other.jobs)
        return Claim(
            f"{row.id}-beats-{ending}", statement, terms, [row.id, other.id], metric="bleu", ours=True
        )

    claims = [
        beats(row, rows[a, b, "model1"], "first") for (a, b, key), row in rows.items() if key != "model1"
    ]
    claims += [
        beats(row, rows[a, beams[0], key], f"beam{beams[0]}")
        for (a, b, key), row in rows.items()
        if b > beams[0]
    ]
    tables = [Table("scores", "Scores", [row.id for row in rows.values()])]
    if recalled := [row.id for row in rows.values() if row.borrowed]:
        tables.append(presentation.memorisation_table(recalled))
    return Design(list(rows.values()), tables, claims)


def _memorisation(model: Model, output: Job) -> Job:
    training = StoredJob(model.folder.resolve().parent).done
    assert model.corpus and training
    extras = {"corpus": str(model.corpus.folder), "max_words": training.result.get("max_words")}
    return replace(
        output,
        kind="analyse",
        label=f"decode training pairs with {model.name}",
        function="reproductions.tasks.translation.analyses:memorisation",
        settings={"memorisation": output.settings["search"]},
        inputs={**output.inputs, "output": output},
        extras={"systems": output.extras["systems"], **extras},
    )
