"""`ls`, `rm` and `prune`."""

import shutil
import threading
from pathlib import Path

import pytest

from reproductions.errors import UsageError
from reproductions.jobs import inventory
from reproductions.jobs.inventory import superseded_runs
from reproductions.jobs.records import find_model, rebuilt
from reproductions.jobs.store import Store, recorded_use
from tests.support.cli import cli
from tests.support.filled_store import FORMAT_1, begin, chain, contents, job, old_store, run

DATA, TRAIN, DECODE = chain(hidden=6)
OLD_RUN = "cho2014-demo-compare-fb63c59d"
SHORT = f"cho-{TRAIN.key[:6]}"


def experiment(store, name, *jobs, **options):
    with recorded_use(store, name, jobs, **options):
        run(store, jobs, weights=str(jobs))


def pruned(path):
    return {one["name"] for one in cli("prune", "--yes", "--out", path, "--json").json["jobs"]}


def refusal(*words):
    (answer := cli(*words)).refuses()
    return answer.err


def test_ls_tells_models_apart_by_names_that_find_them(store):
    wider = chain(hidden=8)[1]
    experiment(store, "paper", DECODE)
    experiment(store, wider.name, wider)
    found = cli("ls", "--out", store.path, "--json").json
    models = {model["name"]: model for model in found["models"]}
    assert models[SHORT]["differences"] == {"model.hidden": 6} and models[SHORT]["runs"] == ["paper"]
    assert models[SHORT]["settings"]["data.max_words"] == 9 and models[SHORT]["scores"] == {
        "valid_bleu": 12.5
    }
    assert models[SHORT]["bytes"] == sum(map(len, contents(store.folder(TRAIN)).values()))
    assert [model["kept"] for model in models.values() if model["name"] != SHORT] == [True]
    assert [(run["name"], run["models"]) for run in found["runs"]] == [("paper", [SHORT])]
    for name, model in models.items():
        assert find_model(name, store.path) == Path(model["folder"])
    (line,) = [line for line in cli("ls", "--out", store.path).lines if line.startswith(SHORT)]
    assert "12.50" in line and line.endswith("model.hidden=6")


def test_names_grow_until_they_differ_and_other_names_pass_through(store, tmp_path, monkeypatch):
    run(store, [TRAIN])
    twin = shutil.copytree(store.folder(TRAIN), store.path / "jobs" / f"train-{TRAIN.key[:7]}{'0' * 9}")
    names = [model["name"] for model in cli("ls", "--out", store.path, "--json").json["models"]]
    assert {find_model(name, store.path).parent for name in names} == {twin, store.folder(TRAIN)}
    with pytest.raises(UsageError, match="could be"):
        find_model(SHORT, store.path)
    with pytest.raises(UsageError, match="neither a folder nor a model"):
        find_model(f"bahdanau-{TRAIN.key}", store.path)
    monkeypatch.chdir(tmp_path)
    Path(SHORT).mkdir()
    for name in (SHORT, "hf://user/cho-123456", "builtin:en-fr", Path("some/folder")):
        assert find_model(name, store.path) == name


def test_prune_deletes_only_with_yes_and_only_what_the_last_run_left(store):
    other = job("decode", DECODE.inputs, beam=2)
    experiment(store, "paper", DECODE)
    experiment(store, "grid", other)
    assert pruned(store.path) == set()
    cli("rm", "grid", "--out", store.path)
    before = contents(store.path)
    assert other.name in cli("prune", "--out", store.path).out and contents(store.path) == before
    assert pruned(store.path) == {other.name} and store.is_done(DECODE) and not store.folder(other).exists()
    experiment(store, "paper", chain(hidden=8)[2])
    assert pruned(store.path) == {TRAIN.name, DECODE.name}


def test_a_running_experiment_loses_nothing_even_to_a_second_of_its_name(store):
    run(store, [DECODE])  # finished, and as yet nobody's
    with recorded_use(store, "paper", [DECODE]):
        experiment(store, "paper", DATA)
        assert pruned(store.path) == set() and "is running" in refusal("rm", "paper", "--out", store.path)
        assert cli("ls", "--out", store.path, "--json").json["runs"][0]["state"] == "running"
    cli("rm", "paper", "--out", store.path)
    assert pruned(store.path) == {DATA.name, TRAIN.name, DECODE.name}


def test_a_command_that_starts_during_a_prune_waits_for_its_end(store, monkeypatch):
    run(store, [DECODE])
    starting = threading.Thread(target=experiment, args=(store, "paper", DECODE))
    prunable = inventory.Inventory.prunable

    def slowly(self):
        removals = prunable(self)
        starting.start()
        starting.join(0.3)
        return removals

    monkeypatch.setattr(inventory.Inventory, "prunable", slowly)
    assert len(inventory.prune(store.path)) == 3
    starting.join()
    assert store.is_done(DECODE)


def test_running_and_resumable_jobs_stay_with_their_inputs(store):
    run(store, [DATA])
    begin(store, TRAIN, {"log.txt": ""})
    lock = store.try_lock(TRAIN)
    assert [one["name"] for one in cli("ls", "--out", store.path, "--json").json["running"]] == [TRAIN.name]
    assert pruned(store.path) == set()
    lock.close()
    begin(store, TRAIN, {"checkpoints/step-1.ckpt": ""})
    assert pruned(store.path) == set()


HALF_TRAINED = {"checkpoints/step-1.ckpt": "state" * 200, "metrics.jsonl": "{}", "wandb-id.txt": "0"}


def stopped_experiment(store, name):
    with recorded_use(store, name, [DECODE]):
        run(store, [DATA])
        begin(store, TRAIN, HALF_TRAINED)


def test_a_stopped_runs_checkpoints_are_listed_and_go_by_name_once_no_run_wants_them(store):
    for name in ("paper", "grid"):
        stopped_experiment(store, name)
    cli("rm", "paper", "--out", store.path)
    (stopped,) = cli("ls", "--out", store.path, "--json").json["stopped"]
    assert (stopped["name"], stopped["runs"]) == (TRAIN.name, ["grid"]) and stopped["bytes"] > 1000
    assert "used by grid" in refusal("rm", TRAIN.name, "--out", store.path) and pruned(store.path) == set()
    cli("rm", "grid", "--out", store.path)
    (line,) = [line for line in cli("ls", "--out", store.path).lines if line.startswith(TRAIN.name)]
    assert line.endswith("nothing")
    cli("rm", TRAIN.name, "--out", store.path)
    assert pruned(store.path) == {DATA.name}
    assert set(contents(store.path)) == {"store.json", ".lock"}


def test_a_stopped_train_goes_by_its_jobs_name_and_leaves_the_users_file(store):
    stopped_experiment(store, TRAIN.name)
    (store.folder(TRAIN) / "notes.txt").write_text("mine")
    assert pruned(store.path) == set()
    cli("rm", TRAIN.name, "--out", store.path)
    assert set(contents(store.folder(TRAIN))) == {"notes.txt"}
    assert cli("ls", "--out", store.path, "--json").json["stopped"] == []
    assert pruned(store.path) == {DATA.name}


def test_a_redo_supersedes_the_other_runs_of_a_model_until_they_are_repeated(store):
    def finished(store, name, weights):
        with recorded_use(store, name, [DECODE]):
            run(store, [DECODE], weights=weights)
            (store.path / name).mkdir(exist_ok=True)
            shutil.copy(FORMAT_1 / OLD_RUN / "results.json", store.path / name)

    def states():
        return {run["name"]: run["state"] for run in cli("ls", "--out", store.path, "--json").json["runs"]}

    for name in ("grid", "paper"):
        finished(store, name, "first")
    finished(Store(store.path, redo=["train"]), "paper", "first")
    assert states() == {"grid": "finished", "paper": "finished"}
    finished(Store(store.path, redo=["train"]), "paper", "second")
    assert states() == {"grid": "superseded", "paper": "finished"}
    assert "(train)" in superseded_runs(store.path)["grid"]
    finished(store, "grid", "unused")
    assert superseded_runs(store.path) == {}


def test_a_model_from_train_goes_only_by_name(store):
    experiment(store, TRAIN.name, DECODE)
    experiment(store, TRAIN.name, TRAIN)
    experiment(store, "evaluation", models=[store.folder(TRAIN) / "model", "hf://user/repo"])
    assert "used by evaluation" in refusal("rm", SHORT, "--out", store.path)
    cli("rm", "evaluation", "--out", store.path)
    assert pruned(store.path) == set()
    cli("rm", SHORT, "--out", store.path)
    assert not store.folder(TRAIN).exists() and pruned(store.path) == {DATA.name, DECODE.name}


def test_the_first_format_loses_only_what_a_removed_run_alone_used(tmp_path):
    path = old_store(tmp_path)
    assert len(cli("ls", "--out", path, "--json").json["models"]) == 4 and contents(path) == contents(
        FORMAT_1
    )
    assert pruned(path) == set()
    cli("report", "--out", path)
    cli("rm", f"{path / OLD_RUN}/", "--out", path)
    assert not (path / OLD_RUN).exists() and OLD_RUN not in (path / "index.html").read_text()
    assert pruned(path) == {"decode-b08f2d5c9a1e8cc5"}


@pytest.mark.parametrize("damaged", [f"{OLD_RUN}/results.json", f"uses/{OLD_RUN}.json"])
def test_prune_refuses_to_guess_what_a_damaged_run_uses(tmp_path, damaged):
    path = old_store(tmp_path)
    (path / damaged).parent.mkdir(exist_ok=True)
    (path / damaged).write_text("[" * 100_000)
    assert f"which jobs the run {OLD_RUN} uses" in refusal("prune", "--yes", "--out", path)
    assert "is damaged" in cli("ls", "--out", path).out
    if damaged.endswith("results.json"):  # which nothing tells from a file of the user's
        assert damaged in refusal("rm", OLD_RUN, "--out", path)
        (path / OLD_RUN).rename(tmp_path / "elsewhere")
    else:
        cli("rm", OLD_RUN, "--out", path)
    assert len(pruned(path)) == 1


def test_a_file_that_came_before_its_job_ended_is_no_output(store):
    run(store, [DATA])
    own = {"notes.txt": "mine", "step-1.ckpt": "mine"}
    begin(store, TRAIN, own)
    run(store, [TRAIN])
    (store.folder(TRAIN) / "notes.txt").write_text("edited")
    assert store.is_done(TRAIN)
    assert TRAIN.name in pruned(store.path) and set(contents(store.folder(TRAIN))) == set(own)


def test_the_users_files_stay(store):
    experiment(store, "paper", DECODE)
    own = ["paper/notes.txt", "jobs/notes/a", f"jobs/{DECODE.name}/a", f"jobs/{TRAIN.name}/model/README.md"]
    for name in own:
        (store.path / name).parent.mkdir(exist_ok=True)
        (store.path / name).write_text("mine")
    cli("rm", "paper", "--out", store.path)
    assert len(pruned(store.path)) == 3 and pruned(store.path) == set()
    assert set(contents(store.path)) == {*own, "store.json", ".lock"}


@pytest.mark.parametrize("release", ["old", "today's"])
def test_rm_leaves_the_users_files_in_a_runs_own_folders(tmp_path, release):
    path = shutil.copytree(FORMAT_1.parents[1] / "format-1-own-data" / "runs", tmp_path / "runs")
    (folder,) = path.glob("cho2014-*")
    own = {"figures/my-plot.png": b"mine", "hypotheses/deepl.txt": b"mine", "tables/mine.csv": b"mine"}
    for name, content in own.items():
        (folder / name).write_bytes(content)
    if release == "today's":
        assert cli("report", "--out", path).status == 0
    else:
        (path / "index.html").write_text("mine")
    assert cli("rm", folder.name, "--out", path, "--json").json["removed"] == [folder.name]
    assert contents(folder) == own and ((path / "index.html").read_text() == "mine") == (release == "old")


def test_a_stored_job_is_rebuilt_with_its_key(store):
    twin = job("prepare", options={"max_words": 10})  # with the same outcome
    run(store, [twin, DECODE])
    assert rebuilt(store.folder(DECODE)) == DECODE
    shutil.rmtree(store.folder(DATA))
    assert rebuilt(store.folder(DECODE)) is None


def test_no_name_or_link_leads_out_of_the_store(store, tmp_path):
    outside = old_store(tmp_path)
    experiment(store, "paper", DECODE)
    (store.path / "linked").symlink_to(outside / OLD_RUN)
    (store.path / "paper").mkdir()
    (store.path / "paper" / "hypotheses").symlink_to(outside / OLD_RUN / "hypotheses")
    for one, inner in [(DECODE, ""), (TRAIN, "model")]:
        (store.folder(one) / inner).rename(outside / one.name)
        (store.folder(one) / inner).symlink_to(outside / one.name)
    before = contents(outside)
    for name in ("linked", f"../old/{OLD_RUN}", outside / OLD_RUN, "..", ".", "", "jobs", store.path):
        refusal("rm", "paper", name, "--out", store.path)
    cli("rm", "paper", "--out", store.path)
    assert pruned(store.path) == {DATA.name, TRAIN.name} and contents(outside) == before


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    assert cli("ls", "--out", tmp_path / "none", "--json").json["models"] == []
    assert "holds no runs" in refusal("prune", "--yes", "--out", tmp_path) and not any(tmp_path.iterdir())
