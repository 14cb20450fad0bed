"""Settings, plans and usage errors: all that happens before a job runs."""

import os
import runpy
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from importlib import metadata
from unittest.mock import Mock

import pytest

from reproductions.design.config import load_settings
from reproductions.design.machine import time_steps
from reproductions.design.papers import PAPERS, load_paper
from reproductions.jobs.job import with_dependencies
from reproductions.jobs.resources import Resources
from reproductions.verdicts.results import departures
from tests.support.cli import PROGRAM, ROOT, cli
from tests.support.labs import jobs_of, lab_of

pytestmark = pytest.mark.usefixtures("no_data")


def keys(name, kind, *overrides):
    return {job.key for job in jobs_of(name, kind, *overrides, recipe="modern")}


def leave_unfinished(monkeypatch, *kinds):
    monkeypatch.setattr(
        "reproductions.jobs.store.Store.unfinished",
        lambda _, jobs: [job for job in with_dependencies(jobs) if job.kind in kinds],
    )


@pytest.mark.parametrize("scale", ["demo", "laptop", "workstation", "paper"])
@pytest.mark.parametrize("name", PAPERS)
def test_every_paper_plans_at_every_scale_without_data_or_a_trace(name, scale, tmp_path):
    plan = cli(name, "--scale", scale, "--dry-run", "--json").json
    assert any(job["kind"] == "train" for job in plan["jobs"]) and plan["seconds"] > 0
    assert (plan["download_bytes"] > 0) == (scale != "demo" and name != "bottleneck")
    assert not list(tmp_path.iterdir())
    lab = lab_of(name, scale)
    design = lab.paper.design(lab)
    ids = [row.id for row in design.rows]
    assert len(set(ids)) == len(ids)
    assert {row for part in (*design.tables, *design.claims) for row in part.rows} == set(ids)


def test_the_plan_of_sutskever_on_eight_gpus():
    plan = cli("sutskever2014", "--scale", "paper", "--devices", 8, "--dry-run", "--json").json
    assert Counter(job["kind"] for job in plan["jobs"])["train"] == 6
    assert plan["weights"] == 384_000_000 and 4 * 144e6 < plan["reduced_bytes_per_step"] < 0.65e9
    assert plan["data"]["pairs"] == 12_000_000 and plan["ranks_per_model"] == 8
    text = cli("sutskever2014", "--scale", "paper", "--devices", 8, "--dry-run").out
    assert all(word in text for word in ("Download", "Disk", "per device", "FLOP", "8 GPUs"))


@pytest.mark.parametrize(
    ("arguments", "ranks"),
    [
        ("sutskever2014 --scale paper --gpus 8", 4),  # six models, two at a time
        ("sutskever2014 --scale paper --gpus 6", 1),
        ("sutskever2014 --scale paper --gpus 8 --set experiment.seeds=1", 4),
        ("sutskever2014 --scale paper --gpus 8 --devices 2", 2),
        ("train sutskever --scale paper --gpus 8", 8),
        ("train sutskever --scale laptop --gpus 8", 1),
    ],
)
def test_ranks_are_chosen_so_that_no_gpu_idles(arguments, ranks):
    plan = cli(*arguments.split(), "--dry-run", "--json").json
    assert plan["ranks_per_model"] == ranks and (plan["reduced_bytes_per_step"] > 0) == (ranks > 1)


def test_a_plan_counts_the_named_card():
    def plan(*options):
        return cli("sutskever2014", "--scale", "paper", *options, "--dry-run", "--json").json

    assert plan("--gpus", 1)["seconds"] > 4 * plan("--gpus", 8)["seconds"]
    assert (
        plan("--gpu", "t4")["seconds"] > plan("--gpu", "a100")["seconds"] > plan("--gpu", "h100")["seconds"]
    )
    assert "GPU memory" in " ".join(plan("--gpu", "t4", "--set", "model.hidden=6000")["obstacles"])
    assert "NO GPU" in cli("cho2014", "--scale", "paper", "--accelerator", "cpu", "--dry-run").err


def test_hours_fit_the_steps_and_stretch_a_schedule_of_epochs():
    short, long = (
        cli(
            "sutskever2014", "--scale", "workstation", "--gpu", "t4", "--hours", hours, "--dry-run", "--json"
        ).json
        for hours in (2, 8)
    )
    hours = short["seconds"] / 3600, long["seconds"] / 3600
    assert hours == pytest.approx((0.85 * 2, 0.85 * 8), rel=0.01)  # the rest is a margin
    short, long = (plan["settings"]["training"] for plan in (short, long))
    assert long["first_halving"] / short["first_halving"] == pytest.approx(
        long["steps"] / short["steps"], 0.02
    )
    cli("train", "cho", "--steps", 5, "--hours", 1, "--dry-run").refuses("--hours chooses")


def test_the_plan_of_rescoring_trained_models_counts_their_memory_and_no_training(tmp_path, monkeypatch):
    (tmp_path / "test.nbest").write_text("0 ||| un chat ||| LM0= -1 ||| -1\n")
    leave_unfinished(monkeypatch, "lists", "choose")
    command = ("sutskever2014", "--scale", "paper", "--set", "experiment.nbest=test.nbest", "--dry-run")
    plan = cli(*command, "--json").json
    assert plan["memory_per_device_bytes"] > 5 * 4 * plan["weights"]
    text = cli(*command).out
    assert "FLOP of training" not in text and " 0.0 MB" not in text


def test_the_plan_counts_the_blocks_that_the_allocator_keeps():
    measured = 1.74e9  # the peak resident size of the job that trains RNNencdec on 50 words
    planned = cli("bahdanau2015", "--dry-run", "--json").json["memory_per_device_bytes"]
    assert measured <= planned <= 1.25 * measured


def test_a_job_without_a_model_still_takes_a_processs_memory(monkeypatch):
    leave_unfinished(monkeypatch, "items")
    assert cli("cho2014", "--scale", "demo", "--dry-run", "--json").json["memory_per_device_bytes"] > 1e8


def test_the_plans_time_follows_the_steps_that_were_timed(monkeypatch):
    def seconds(step):
        monkeypatch.setattr(
            "reproductions.design.planning.time_steps", lambda trials, _: dict.fromkeys(trials, step)
        )
        return cli("sutskever2014", "--jobs", 1, "--set", "training.steps=500", "--dry-run", "--json").json[
            "seconds"
        ]

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert seconds(2.0) - seconds(1.0) == pytest.approx(8 * 500)


def test_a_gpu_that_is_here_is_timed_and_one_that_is_only_named_is_not(monkeypatch):
    def plan(step, *options):
        monkeypatch.setattr(
            "reproductions.design.planning.time_steps", lambda steps, _: dict.fromkeys(steps, step)
        )
        command = ["train", "cho", "--scale", "workstation", "--steps", 10_000, *options]
        return cli(*command, "--dry-run", "--json").json["seconds"]

    here = Resources("cuda", gpus=("0",), gpu_memory=16 << 30, cores=4)
    monkeypatch.setattr("reproductions.design.machine.detect_resources", lambda *asked: here)
    assert plan(0.3) - plan(0.1) == pytest.approx(0.2 * 10_000)
    assert plan(0.3, "--gpu", "t4") == plan(0.1, "--gpu", "t4")
    assert plan(0.3, "--gpus", 4) == plan(0.1, "--gpus", 4)


def test_only_sutskevers_own_command_trains_on_tatoeba():
    def data_and_alpha(*command):
        settings = cli(*command, "--dry-run", "--json").json["settings"]
        return settings["data"]["corpus"], settings["decoding"]["alpha"]

    assert data_and_alpha("sutskever2014") == data_and_alpha("compare", "sutskever2014") == ("tatoeba", 0)
    for command in ("sutskever2014 --set data.corpus=multi30k", "train sutskever", "reversal"):
        assert data_and_alpha(*command.split()) == ("multi30k", 1)


def test_the_default_runs_folder_has_no_hash_although_its_halving_is_stretched(monkeypatch):
    names = []
    monkeypatch.setattr(
        "reproductions.design.planning.Run.describe", lambda run: names.append(run.name) or ""
    )
    for options in ([], ["--set", "training.steps=5"]):
        cli("sutskever2014", "--gpu", "t4", *options, "--dry-run")
    assert names[0] == "sutskever2014-laptop-tatoeba-paper-recipe" and names[1].startswith(f"{names[0]}-")


def test_without_its_corpus_the_default_command_tells_one_plan_of_a_short_demo(monkeypatch):
    runs = []
    monkeypatch.setattr("reproductions.run.carry_out", lambda design, *rest: runs.append(design))
    monkeypatch.setattr("reproductions.cli.paper.show_results", lambda *shown, quiet: {})
    told = cli("sutskever2014").err
    assert told.count("Plan:") == 1 and "at demo scale" in told
    models = [job for job in with_dependencies(runs[0].jobs()) if job.kind == "train"]
    assert {job.settings["training"]["steps"] for job in models} == {800}


def test_the_phrase_based_systems_time_grows_with_the_sentences_that_it_translates():
    def seconds(scale):
        lab = replace(lab_of("cho2014", scale, "data.max_pairs=1000"), with_baseline=True)
        return lab.phrase_based().inputs["lists"].seconds

    pytest.importorskip("thot", reason="needs the baseline extra")
    assert seconds("workstation") > 3 * seconds("laptop")  # three times as many, of twice the length


def test_a_damaged_budget_says_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "reproductions.design.planning.budget_path", lambda store, identity: tmp_path / "budget.json"
    )
    (tmp_path / "budget.json").write_text('{"format": 1, "ste')
    refused = cli("cho2014", "--scale", "demo", "--hours", 1, "--dry-run")
    refused.refuses("budget.json is damaged", "Delete it", "training.steps=N")


def test_a_dry_run_gives_each_claim_the_cost_that_it_has_alone():
    command = ["sutskever2014", "--scale", "demo", "--dry-run"]
    whole = cli(*command, "--json").json
    claims = {claim["id"]: claim for claim in whole["claims"]}
    alone = cli(*command, "--claim", "beam-helps", "--json").json
    assert Counter(job["kind"] for job in alone["jobs"]) == {
        "prepare": 1,
        "items": 1,
        "train": 5,
        "decode": 2,
    }
    assert (claims["beam-helps"]["jobs"], claims["beam-helps"]["seconds"]) == (9, alone["seconds"])
    assert alone["seconds"] < whole["seconds"] and claims["beats-phrase-based"]["seconds"] is None
    assert "5 train, 2 decode" in cli(*command).out


def test_a_step_of_each_task_is_timed():
    trials = []
    for name in ("cho2014", "bengio2015", "bottleneck"):
        lab = lab_of(name)
        trials.append(lab.models[lab.train(name)].step)
    timed = time_steps(trials, Resources())
    assert list(timed) == trials and all(seconds > 0 for seconds in timed.values())


def test_a_run_that_cannot_fit_says_so_before_it_starts(tmp_path):
    cli("train", "sutskever", "--scale", "demo", "--set", "model.hidden=900000").refuses(
        "cannot fit", "memory"
    )
    assert not list(tmp_path.iterdir())


def test_only_what_decides_a_model_retrains_it():
    models = keys("sutskever2014", "train")
    for same in (
        "decoding.alpha=0.3",
        "training.checkpoint_steps=7",
        "training.accumulate=2",
        "training.clip_norm=1.0",
    ):
        assert keys("sutskever2014", "train", same) == models
    for other in ("training.clip_norm=2", "model.layers=2", "data.max_pairs=99"):
        assert not keys("sutskever2014", "train", other) & models


def test_papers_share_the_models_that_both_need():
    assert keys("koehn2017", "train") < keys("bahdanau2015", "train")
    assert len(keys("bengio2015", "train") & keys("vinyals2015", "train")) == 3


def test_departures_follow_the_settings():
    def listed(scale, *overrides):
        lab = lab_of("sutskever2014", scale, *overrides, recipe="paper" if scale == "paper" else "modern")
        return departures(lab.paper, lab.settings, lab.corpus)

    assert listed("paper", "training.accumulate=4") == []
    assert "cannot be compared" in listed("paper", "data.max_pairs=5000")[0]
    assert listed("paper", "data.selection=random") == ["Data: selection random (paper: cross-entropy)."]
    assert "selection" not in " ".join(listed("laptop"))
    assert "matrix_rate 0.025 (paper: unset)" in " ".join(listed("laptop"))
    assert listed("paper", "model.layers=2") == ["Model: layers 2 (paper: 4)."]
    assert listed("paper", "data.max_words=9") == ["Data: max_words 9 (ours at paper scale: 150)."]
    assert "Tatoeba" in listed("laptop")[0] and "optimizer muon (paper: sgd)" in " ".join(listed("laptop"))


def test_set_reads_numbers_lists_switches_and_text():
    overrides = ["training.learning_rate=1e-3", "experiment.beams=[1, 3]", "training.max_steps=null"]
    settings = load_settings(load_paper("koehn2017"), "laptop", "modern", overrides)
    assert (settings.training.learning_rate, settings.experiment.beams, settings.training.max_steps) == (
        0.001,
        (1, 3),
        None,
    )
    settings = load_settings(
        load_paper("sutskever2014"),
        "demo",
        "paper",
        ["model.reverse_source=false", "experiment.nbest=a #1: b=c"],
    )
    assert (settings.model.reverse_source, settings.experiment.nbest) == (False, "a #1: b=c")


@pytest.mark.parametrize(
    ("arguments", "phrase"),
    [
        ("sutskever2015", "Did you mean sutskever2014?"),
        ("train bahdanua", "Did you mean bahdanau?"),
        ("cho2014 --scale lapto", "Did you mean laptop?"),
        ("cho2014 --dryrun", "Did you mean --dry-run?"),
        ("cho2014 --set model.hiden=3", "Did you mean model.hidden?"),
        ("cho2014 --set epochs=3", "Did you mean training.epochs?"),
        ("all --set model.hiden=3", "Did you mean model.hidden?"),
        ("cho2014 --set model.hidden", "KEY=VALUE"),
        ("cho2014 --set model.hidden=wide", "model.hidden cannot be 'wide'"),
        ("cho2014 --set model.dropout=1", "less than 1"),
        ("cho2014 --set training.learning_rate=-1", "greater than 0"),
        ("cho2014 --set training.learning_rate=nan", "finite"),
        ("cho2014 --set training.optimizer=adamw", "'adadelta'"),
        ("cho2014 --devices 0", "not a whole number from 1"),
        ("cho2014 --data missing.tsv", "missing.tsv"),
        ("cho2014 --scale laptop", "Multi30k"),
        ("cho2014 --scale paper --with-baseline", "experiment.nbest"),
        ("cho2014 --scale demo --set experiment.nbest=missing", "missing"),
        ("sutskever2014 --set decoding.beam=3", "sutskever2014 sets decoding.beam itself"),
        ("train cho --set training.finetune_steps=3", "does not apply"),
        ("koehn2017 --with-baseline", "no phrase-based rows"),
        ("study bahdanau --vary model.hidden=8,16 --with-baseline", "sutskever or cho"),
        (
            "study cho --scale demo --vary model.hidden=8,16 --with-baseline --set experiment.nbest=x",
            "its own",
        ),
        ("bottleneck --data .", "takes no --data"),
        ("cho2014 --set training.accumulate=1000000000", "1024"),
        ("cho2014 --set training.loader_workers=1000000000", "64"),
        ("cho2014 --devices 1000000000", "128"),
        ("cho2014 --out ~nouser-at-all/x", "does not exist"),
        ("cho2014 --scale demo --redo trian", "Did you mean train?"),
        ("cho2014 --scale demo --claim reader-reversed-help", "Did you mean reader-reversed-helps?"),
        ("cho2014 --scale demo --claim rescoring-helps", "add --with-baseline"),
        ("all --claim beam-helps", "for one paper"),
        ("bahdanau2015 --scale demo --add luong", "--plugin FILE"),
        ("bahdanau2015 --scale demo --add bahdanau", "is the main model"),
        ("bahdanau2015 --scale demo --add show-and-tell", "is for captioning"),
        ("vinyals2015 --scale demo --add cho", "for the translation papers"),
        ("rerun nowhere", "results.json is missing"),
        ("translate nowhere", "not a model folder"),
        ("translate nowhere --beam 2 --nbest 3", "at least as wide"),
    ],
)
def test_a_mistake_gets_one_message(arguments, phrase):
    cli(*arguments.split()).refuses(phrase)


def test_the_baseline_names_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "thot", None)
    cli("sutskever2014", "--scale", "demo", "--with-baseline").refuses("pip install", "sil-machine[thot]")


def test_help_needs_no_library_and_a_run_without_them_names_the_command():
    bare = [sys.executable, "-S", "-E", PROGRAM[1]]
    assert (
        "sutskever2014"
        in subprocess.run([*bare, "--help"], capture_output=True, text=True, check=True).stdout
    )
    failed = subprocess.run([*bare, "sutskever2014"], capture_output=True, text=True)
    assert failed.returncode == 2 and "make install" in failed.stderr and "Traceback" not in failed.stderr


def test_the_version_is_the_packages():
    assert cli("--version").lines[0].startswith(f"seqrepro {metadata.version('seqrepro')}")


def test_one_flag_takes_several_settings_and_leaves_the_system_alone():
    plan = cli("train", "--set", "model.hidden=9", "training.steps=3", "cho", "--dry-run", "--json").json
    assert (plan["settings"]["model"]["hidden"], plan["settings"]["training"]["steps"]) == (9, 3)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("DefaultCPUAllocator: can't allocate memory")])
def test_running_out_of_memory_is_one_line(error, monkeypatch):
    monkeypatch.setattr("reproductions.cli.store.run_ls", Mock(side_effect=error))
    cli("ls").refuses("ran out of memory", status=1)


def test_planning_imports_no_torch():
    script = (
        "import sys, reproductions as r; sys.exit(r.main('all --scale paper --gpus 8 --dry-run'.split()) or "
    )
    script += "'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_the_page_of_settings_is_what_their_declarations_give():
    script = runpy.run_path(str(ROOT / "scripts" / "settings_tables.py"))
    assert script["PAGE"].read_text() == script["page"](), "run python scripts/settings_tables.py"
