"""The Trainer and its callbacks on a toy module, in real worker processes."""

import json

import pytest
import torch

from reproductions.errors import RunError, UsageError
from reproductions.jobs.job import Interrupted
from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import toy, toy_training


def train(store, *events, ranks=1, cores=1, extras=None, **settings):
    job = toy_training(ranks=ranks, extras={"events": events, **(extras or {})}, **settings)
    run_jobs([job], store, Resources(devices=ranks, cores=cores))
    return store.result(job)


def folder(store):
    (only,) = (store.path / "jobs").glob("train-*")
    return only


def history(store, name="metrics.jsonl"):
    return [json.loads(line) for line in (folder(store) / name).read_text().splitlines()]


def validations(store):
    return {row["step"]: row["valid/loss"] for row in history(store) if "valid/loss" in row}


def saved_steps(store):
    return sorted(int(path.stem[5:]) for path in folder(store).glob("checkpoints/*.ckpt"))


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    stores = {}

    def run(ranks=1, **settings):
        key = repr((ranks, settings))
        store = stores.setdefault(key, Store(tmp_path_factory.mktemp("uninterrupted")))
        return train(store, ranks=ranks, **settings), store

    return run


def assert_same_run(result, store, expected, expected_store):
    assert result["digest"] == expected["digest"]
    assert validations(store) == validations(expected_store)
    steps = [row["step"] for row in history(store)]
    assert steps == sorted(set(steps)) and set(steps) >= {row["step"] for row in history(expected_store)}


def test_trains_logs_validates_and_prunes(uninterrupted):
    result, store = uninterrupted()
    assert result["steps_taken"] == list(range(1, 13))
    assert result["tokens"] == 12 * 24
    assert 0 < result["tokens"] / result["tokens_per_second"] < result["seconds"]
    assert [row["step"] for row in history(store)] == [2, 4, 6, 8, 10, 12]
    assert history(store, "logged.jsonl") == history(store)
    assert set(history(store)[0]) == {"step", "train/loss", "train/tokens_per_second"}
    assert list(validations(store)) == [4, 8, 12]
    assert (result["validation"]["valid/loss"], result["validation"]["valid/rows"]) == (
        validations(store)[12],
        5,
    )
    assert history(store)[-1]["train/loss"] < history(store)[0]["train/loss"]
    assert result["saved"] == [9, 12]
    assert (folder(store) / "log.txt").read_text() == ""


def test_validates_at_a_last_step_that_is_off_the_interval(store):
    train(store, steps=5)
    assert list(validations(store)) == [4, 5]


def test_validation_does_not_count_as_training_time(store):
    result = train(store, ["validate", 4, 0, "pause"], ["validate", 8, 0, "pause"])
    assert result["seconds"] - result["tokens"] / result["tokens_per_second"] > 1


@pytest.mark.parametrize(("ranks", "accumulate"), [(1, 4), (2, 3)])
def test_ranks_and_accumulation_are_the_same_optimisation(uninterrupted, ranks, accumulate):
    expected, _ = uninterrupted(dropout=0)
    result, store = uninterrupted(ranks, dropout=0, accumulate=accumulate)
    assert result["weights"] == pytest.approx(expected["weights"], abs=2e-5)
    assert result["tokens"] == expected["tokens"]
    assert result["validation"] == pytest.approx(expected["validation"], rel=1e-4)
    assert history(store, "logged.jsonl") == history(store)
    assert len({value for rank in result["noise"] for value in rank}) == 12 * ranks * accumulate
    log = (folder(store) / "log.txt").read_text().splitlines()
    assert [line for line in log if "find_unused_parameters" not in line] == []


def test_the_seed_decides_the_dropout(uninterrupted):
    assert uninterrupted(seed=2)[0]["digest"] != uninterrupted()[0]["digest"]


@pytest.mark.parametrize(
    ("where", "step"),
    [("train", 1), ("train", 5), ("train", 8), ("train", 12), ("validate", 8), ("validate", 12)],
)
def test_sigterm_saves_and_resumes_exactly(store, uninterrupted, where, step):
    with pytest.raises(Interrupted) as stopped:
        train(store, [where, step, 0, "SIGTERM"])
    assert stopped.value.status == 143
    result = train(store)
    assert result["steps_taken"] == list(range(step + 1, 13))
    assert_same_run(result, store, *uninterrupted())
    assert history(store, "logged.jsonl") == history(store)


@pytest.mark.parametrize(
    ("where", "step", "resumed"), [("train", 2, 0), ("train", 8, 6), ("validate", 12, 12)]
)
def test_a_kill_resumes_exactly_from_the_last_checkpoint(store, uninterrupted, where, step, resumed):
    with pytest.raises(RunError, match="was killed"):
        train(store, [where, step, 0, "SIGKILL"])
    with (folder(store) / "metrics.jsonl").open("a") as stream:
        stream.write('{"step": 1, "train/lo')
    result = train(store)
    assert result["steps_taken"] == list(range(resumed + 1, 13))
    assert_same_run(result, store, *uninterrupted())


def test_three_ranks_resume_exactly_whichever_is_signalled(store, uninterrupted):
    """Two ranks would hide a change in the order of the gradients' sum."""
    for step, ranks in [(2, [0]), (5, [1]), (7, [0, 1, 2])]:
        with pytest.raises(Interrupted):
            train(store, *(["train", step, rank, "SIGTERM"] for rank in ranks), ranks=3, accumulate=2)
        assert saved_steps(store)[-1] == step - 1  # the step was half done
    with pytest.raises(Interrupted):
        train(store, ["validate", 8, 0, "SIGTERM"], ranks=3, accumulate=2)
    assert saved_steps(store)[-1] == 8
    assert history(store, "logged.jsonl") == history(store)
    with pytest.raises(RunError, match="was killed"):
        train(store, ["train", 11, 2, "SIGKILL"], ranks=3, accumulate=2)
    result = train(store, ranks=3, accumulate=2)
    assert result["steps_taken"] == [10, 10, 11, 11, 12, 12]
    assert_same_run(result, store, *uninterrupted(3, accumulate=2))


@pytest.mark.parametrize(("where", "step"), [("start", 0), ("validate", 12), ("end", 0)])
def test_sigterm_to_rank_1_outside_the_steps_ends_every_rank(store, uninterrupted, where, step):
    with pytest.raises(Interrupted):
        train(store, [where, step, 1, "SIGTERM"], ranks=2)
    assert_same_run(train(store, ranks=2), store, *uninterrupted(2))


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_to_the_command_reaches_the_training(store, uninterrupted, name, status):
    with pytest.raises(Interrupted) as stopped:
        train(store, ["train", 5, 0, f"command:{name}"])
    assert stopped.value.status == status
    assert saved_steps(store)[-1] == 5
    assert_same_run(train(store), store, *uninterrupted())


def test_another_jobs_failure_saves_the_training(store):
    training = toy_training(checkpoint_steps=0, extras={"events": [["train", 5, 0, "await-stop"]]})
    extras = {"how": "UsageError", "wait_for": str(store.folder(training) / "waiting")}
    with pytest.raises(UsageError):
        run_jobs([training, toy("bad", function="fail", extras=extras)], store, Resources(cores=2))
    assert saved_steps(store)[-1] == 5


def test_resumes_on_other_ranks_with_another_accumulation(store, uninterrupted):
    with pytest.raises(Interrupted):
        train(store, ["train", 5, 0, "SIGTERM"], ranks=2, dropout=0)
    result = train(store, dropout=0, extras={"accumulate": 3})
    assert result["steps_taken"][:4] == [6, 6, 6, 7]
    assert result["weights"] == pytest.approx(uninterrupted(dropout=0)[0]["weights"], abs=2e-5)


def test_a_resumed_job_keeps_its_thread_count_and_its_time(store):
    with pytest.raises(Interrupted):
        train(store, ["train", 2, 0, "pause"], ["train", 5, 0, "SIGTERM"], cores=1)
    result = train(store, cores=4)
    assert result["threads"] == 1
    assert result["seconds"] > 0.5 and store.seconds(toy_training()) > 0.5


def test_the_clock_saves_in_the_middle_of_a_step_and_no_validation_counts_twice(store, uninterrupted):
    options = {
        "accumulate": 2,
        "patience": 2,
        "validate_every": 2,
        "perplexities": [0, 5, 0, 6, 0, 4] + [7] * 6,
    }
    timed = {"extras": {"checkpoint_steps": 0, "checkpoint_minutes": 59}}
    with pytest.raises(RunError, match="was killed"):
        train(store, ["train", 5, 0, "an-hour-passes"], ["train", 6, 0, "SIGKILL"], **timed, **options)
    (_, newest) = sorted(folder(store).glob("checkpoints/*.ckpt"))
    assert not torch.load(newest)["callbacks"]["History"]["awaiting_validation"]
    result = train(store, **timed, **options)
    assert (result["steps_taken"][0], result["steps"], result["best_step"]) == (5, 10, 6)
    assert_same_run(result, store, *uninterrupted(**options))


@pytest.mark.parametrize("damage", ["truncated", "changed"])
def test_a_damaged_checkpoint_falls_back_to_the_older(store, uninterrupted, damage):
    with pytest.raises(RunError):
        train(store, ["train", 11, 0, "SIGKILL"])
    newest = folder(store) / "checkpoints" / "step-000000009.ckpt"
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content if damage == "changed" else content[:1000])
    result = train(store)
    assert result["steps_taken"][0] == 9
    assert_same_run(result, store, *uninterrupted())


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(store):
    with pytest.raises(Interrupted):
        train(store, ["train", 1, 0, "SIGTERM"])
    (path,) = folder(store).glob("checkpoints/*")
    torch.save({"seqrepro_format": 3}, path)
    with pytest.raises(UsageError, match="has format 3"):
        train(store)
    assert path.exists()


@pytest.mark.parametrize(("where", "step", "ranks"), [("train", 5, 1), ("gradient", 6, 1), ("train", 5, 2)])
def test_divergence_is_one_error_and_poisons_no_checkpoint(store, where, step, ranks):
    with pytest.raises(RunError, match=r"^Training diverged: by step 6 .*not finite"):
        train(store, [where, step, ranks - 1, "nan"], ranks=ranks)
    assert saved_steps(store) == [3, 4]


def test_a_validation_that_is_not_finite_is_divergence(store):
    with pytest.raises(
        RunError, match=r"^Training diverged: by step 12 the validation perplexity is not finite"
    ):
        train(store, validate_every=0, perplexities=["inf"] * 12)


def test_a_stop_does_not_wait_for_an_endless_accumulation(store, uninterrupted):
    with pytest.raises(Interrupted):
        train(store, ["train", 4, 0, "SIGTERM"])
    with pytest.raises(Interrupted):
        train(store, ["train", 5, 0, "SIGTERM"], extras={"accumulate": 10**9})
    assert_same_run(train(store), store, *uninterrupted())


@pytest.mark.parametrize("step", [1, 5, 6])
def test_a_stop_in_the_middle_of_a_step_keeps_the_one_before(store, uninterrupted, step):
    with pytest.raises(Interrupted):
        train(store, ["train", step, 0, "SIGTERM"], accumulate=2)
    assert saved_steps(store)[-1] == step - 1
    assert_same_run(train(store, accumulate=2), store, *uninterrupted(accumulate=2))
    assert history(store, "logged.jsonl") == history(store)


def test_patience_ends_the_training_at_the_same_step_after_a_resume(store, uninterrupted):
    options = {"ranks": 2, "validate_every": 1, "patience": 3, "perplexities": [9, 8, 8, 7, 7, 8, 9, 1, 1, 1]}
    for event in (["validate", 5, 0, "SIGTERM"], ["end", 0, 0, "SIGKILL"]):
        with pytest.raises((Interrupted, RunError)):
            train(store, event, **options)
    result = train(store, **options)
    assert (result["steps"], result["best_step"], result["steps_taken"]) == (7, 4, [])
    assert_same_run(result, store, *uninterrupted(**options))


@pytest.mark.parametrize(("steps", "taken"), [(12, 4), (3, 3)])
def test_patience_keeps_the_best_weights_and_their_scores_across_a_kill(store, uninterrupted, steps, taken):
    """Whether patience runs out, or the steps do."""
    options = {"validate_every": 1, "perplexities": [9, 7, 8, 8, 1]}
    with pytest.raises(RunError, match="was killed"):  # the checkpoint of step 3 must hold step 2's weights
        train(store, ["validate", 3, 0, "SIGKILL"], steps=steps, patience=2, **options)
    result, (best, _) = train(store, steps=steps, patience=2, **options), uninterrupted(steps=2, **options)
    assert (result["steps"], result["best_step"]) == (taken, 2)
    assert (result["digest"], result["validation"]) == (best["digest"], best["validation"])


def test_without_patience_the_last_weights_are_kept(store):
    result = train(store, steps=3, validate_every=1, perplexities=[9, 7, 8])
    assert (result["best_step"], result["validation"]["valid/perplexity"]) == (3, 8)


def test_a_limit_on_the_size_of_files_is_named(store, uninterrupted):
    with pytest.raises(RunError, match=r"larger than this system allows.*ulimit -f"):
        train(store, extras={"largest_file": 30_000})
    assert train(store)["digest"] == uninterrupted()[0]["digest"]


def test_the_precision_that_was_used_is_recorded(uninterrupted):
    result, _ = uninterrupted(precision="auto")
    assert (result["precision"], result["dtype"]) in [
        ("32", "torch.float32"),
        ("bf16-mixed", "torch.bfloat16"),
    ]
