from reproductions.jobs.store import Store
from tests.support.cli import cli
from tests.support.filled_store import begin, chain, contents, run

DATA, TRAIN, DECODE = chain()


def redoing(store, *kinds):
    return Store(store.path, redo=kinds)


def test_each_job_is_redone_once_in_a_command(store):
    run(store, [DECODE])
    command = redoing(store, "decode")
    assert run(command, [DECODE], seconds=2.0) == ["decode"] and run(command, [DECODE]) == []
    assert store.seconds(DECODE) == 2.0


def test_dependants_run_again_only_after_another_outcome(store):
    run(store, [DECODE])
    assert run(redoing(store, "train"), [DECODE], seconds=2.0) == ["train"]
    assert run(redoing(store, "train"), [DECODE], weights="other") == ["train", "decode"]


def test_the_old_folder_is_kept_whole_until_a_prune_which_leaves_the_users_files(store):
    run(store, [TRAIN])
    (store.folder(TRAIN) / "notes.txt").write_text("mine")
    before = contents(store.folder(TRAIN))
    for weights in ("second", "third"):
        run(redoing(store, "train"), [TRAIN], weights=weights)
    aside = store.path / "set-aside"
    assert contents(aside / "1" / TRAIN.name) == before
    assert (aside / "2" / TRAIN.name / "model" / "weights").read_text() == "second"
    assert cli("prune", "--yes", "--out", store.path).status == 0
    assert contents(aside) == {f"1/{TRAIN.name}/notes.txt": b"mine"}


def test_a_finished_job_deletes_its_checkpoints_and_not_the_users_copy(store):
    run(store, [DATA])
    folder = begin(store, TRAIN, {"checkpoints/step-1.ckpt": "state", "checkpoints/mine.ckpt": "state"})
    run(store, [TRAIN])
    assert list(contents(folder / "checkpoints")) == ["mine.ckpt"]


def test_an_interrupted_redo_goes_on_without_the_flag_or_after_a_requeue(store, monkeypatch):
    run(store, [DECODE])
    (command := redoing(store, "train", "decode")).start_redo([TRAIN, DECODE])
    checkpoint = begin(command, TRAIN, {"checkpoints/step-1.ckpt": "state"}) / "checkpoints" / "step-1.ckpt"
    assert store.unfinished([DECODE]) == [TRAIN, DECODE]
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    (command := redoing(store, "train", "decode")).start_redo([TRAIN, DECODE])
    begin(command, TRAIN, {})
    assert checkpoint.exists()
    monkeypatch.delenv("SLURM_RESTART_COUNT")
    redoing(store, "train").start_redo([TRAIN])
    assert not checkpoint.exists()
