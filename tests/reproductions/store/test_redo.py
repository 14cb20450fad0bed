import itertools
import json
import shutil
from pathlib import Path

import pytest

from reproductions.errors import RunError
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.filled_store import begin, chain, contents, run
from tests.support.toy_jobs import toy

DATA, TRAIN, DECODE = chain()
HALF_TRAINED = {"checkpoints/step-1.ckpt": "state", "model/weights": "half"}


def redoing(store, *kinds):
    return Store(store.path, redo=kinds)


def weights(store):
    return (store.folder(TRAIN) / "model" / "weights").read_text()


def test_each_job_is_redone_once_in_a_command(store):
    command = redoing(store, "decode")
    assert run(command, [DECODE]) == ["prepare", "train", "decode"] and run(command, [DECODE]) == []
    command, other_node = redoing(store, "decode"), redoing(store, "decode")
    assert other_node.unfinished([DECODE]) == [DECODE]
    assert run(command, [DECODE], seconds=2.0) == ["decode"] and run(command, [DECODE]) == []
    assert other_node.unfinished([DECODE]) == [] and store.seconds(DECODE) == 2.0


@pytest.mark.parametrize("first_format", [False, True])
def test_dependants_run_again_only_after_another_outcome(store, first_format):
    run(store, [DATA])
    begin(store, TRAIN, {"model/weights": "weights", "metrics.jsonl": "1.0"})
    store.finish(TRAIN, {"valid_bleu": 12.5, "seconds": 1.0}, 1.0)
    run(store, [DECODE])
    if first_format:
        done = json.loads((path := store.folder(TRAIN) / "done.json").read_text())
        path.write_text(json.dumps(done | {"seal": None, "checksums": None, "code": None}))
        assert store.outdated([DECODE]) == []
    assert run(redoing(store, "train"), [DECODE], seconds=2.0) == ["train"]
    assert run(redoing(store, "train"), [DECODE], weights="other") == ["train", "decode"]
    assert weights(store) == "other" and not (store.folder(TRAIN) / "redo").exists()


def test_the_old_result_serves_while_a_redo_is_interrupted_which_then_resumes(store):
    other = chain(seed=2)[1]
    run(store, [other, DECODE])
    before, command = contents(store.folder(TRAIN)), redoing(store, "train")
    run(command, [other])
    begin(command, TRAIN, HALF_TRAINED)
    assert store.is_done(DECODE) and contents(store.folder(TRAIN)).items() > before.items()

    again = redoing(store, "train")
    assert again.unfinished([other, TRAIN]) == [TRAIN] and again.resumed_threads(TRAIN) == 1
    assert (begin(again, TRAIN, {}) / "checkpoints" / "step-1.ckpt").exists()
    assert run(again, [other, DECODE], weights="new") == ["train", "decode"]
    assert redoing(store, "train").unfinished([other, TRAIN]) == [other, TRAIN]


def test_an_interrupted_redo_does_not_excuse_jobs_from_a_redo_of_other_kinds(store):
    run(store, [DECODE])
    begin(redoing(store, "train"), TRAIN, HALF_TRAINED)
    assert [run(redoing(store, "decode"), [DECODE]) for _ in range(2)] == [["decode"], ["decode"]]


def test_a_kill_at_any_move_leaves_the_old_result_or_the_new(store, tmp_path, monkeypatch):
    class Killed(BaseException):
        pass

    def dying(real):
        def move(*args):
            if next(moves) == last:
                raise Killed
            return real(*args)

        return move

    run(store, [TRAIN])
    found = []
    for last in itertools.count():  # noqa: B007
        copy = Store(shutil.copytree(store.path, tmp_path / f"copy-{len(found)}"))
        command, moves = redoing(copy, "train"), itertools.count()
        begin(command, TRAIN, {"model/weights": "new", "extra.txt": ""})
        with monkeypatch.context() as patch:
            patch.setattr(Path, "rename", dying(Path.rename))
            patch.setattr(Path, "replace", dying(Path.replace))
            try:
                command.finish(TRAIN, {}, 1.0)
                break
            except Killed:
                pass
        assert copy.is_done(TRAIN)
        found.append(weights(copy))
        assert (copy.folder(TRAIN) / "metrics.jsonl").exists() == (found[-1] == "weights")
    assert found[0] == "weights" and set(found[1:]) == {"new"} and len(found) > 8


@pytest.mark.parametrize("how", ["RunError", "killed"])
def test_a_redo_whose_worker_fails_keeps_the_old_result(store, how):
    first = toy("a", extras={"timeless": True})
    run_jobs([first], store, Resources())
    before = contents(store.folder(first))
    with pytest.raises(RunError):
        run_jobs([toy("a", function="fail", extras={"how": how})], redoing(store, "toy"), Resources())
    assert store.is_done(first) and contents(store.folder(first)).items() > before.items()
    run_jobs([toy("a", extras={"text": "new"})], redoing(store, "toy"), Resources())
    assert (store.folder(first) / "out.txt").read_text() == "new" and store.is_done(first)
    assert not (store.folder(first) / "redo").exists()
