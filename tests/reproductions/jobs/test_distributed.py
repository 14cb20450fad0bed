"""The real systems and DataModules: any split of a batch is one optimisation, and resumes exactly."""

import json
from collections import Counter

import pytest

from reproductions.errors import RunError
from reproductions.jobs.job import Interrupted, Job
from reproductions.jobs.resources import Resources, detect_resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store

PAIRS = 26
DATA = Job("prepare", "data", "tests.reproductions.jobs.real_training:prepare", {"pairs": PAIRS})
# The papers' optimisers. SGD shows an error in the loss's scale, to which Adam and Muon are blind.
RECIPES = {
    "sutskever": {
        "optimizer": "sgd",
        "learning_rate": 0.7,
        "loss_per": "sentence",
        "clip_norm": 2,
        "schedule": "halving",
        "first_halving": 1,
    },
    "cho": {"optimizer": "adadelta", "learning_rate": 1, "loss_per": "sentence", "clip_norm": 1000},
    "bahdanau": {"optimizer": "muon"},
    "show-and-tell": {"optimizer": "sgd", "learning_rate": 0.5, "clip_norm": 1000},
    "copier": {"optimizer": "adam", "learning_rate": 0.03},
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all tests, which so share the data and the single-process runs."""
    return Store(tmp_path_factory.mktemp("distributed"))


def model(system, ranks=1, extras=None, **changes):
    settings = {"system": system, "ranks": ranks, "recipe": RECIPES[system], "batch_size": 12, "steps": 6}
    settings |= {"accumulate": 1, "dropout": 0, "double": True, "validate_every": 3} | changes
    function = "tests.reproductions.jobs.real_training:train"
    return Job("train", system, function, settings, {"data": DATA}, extras or {}, "device", ranks)


def train(store, job, resources=None):
    run_jobs([job], store, resources or Resources(devices=job.ranks))
    rows = [json.loads(line) for line in (store.folder(job) / "metrics.jsonl").read_text().splitlines()]
    for row in rows:
        row.pop("train/tokens_per_second")
    return store.result(job) | {"history": rows}


def batches(result):
    """Each step's source sentences, over all ranks and passes."""
    by_step = {}
    for rank in result["ranks"]:
        for step, sources in rank["sources"]:
            by_step.setdefault(step, Counter()).update(sources)
    return by_step


def validated(result):
    return sorted(reference for rank in result["ranks"] for reference in rank["validated"])


def assert_same_optimisation(result, expected):
    assert max(map(abs, expected["change"])) > 1e-3
    assert result["change"] == pytest.approx(expected["change"], abs=1e-8)
    assert result["tokens"] == expected["tokens"] > 0
    assert batches(result) == batches(expected)
    assert validated(result) == validated(expected)
    assert result["history"] == [pytest.approx(row, rel=1e-5) for row in expected["history"]]


@pytest.mark.parametrize(
    ("system", "ranks", "accumulate"),
    [
        ("sutskever", 8, 1),
        ("sutskever", 1, 8),
        ("cho", 2, 2),
        ("bahdanau", 3, 1),
        ("show-and-tell", 2, 3),
    ],
)
def test_ranks_and_accumulation_match_one_process(store, system, ranks, accumulate):
    result = train(store, model(system, ranks, accumulate=accumulate))
    assert_same_optimisation(result, train(store, model(system)))


def test_the_comparison_covers_clipped_and_unclipped_steps_and_a_halving(store):
    history = train(store, model("sutskever"))["history"]
    assert max(row["train/gradient_norm"] for row in history) > RECIPES["sutskever"]["clip_norm"]
    assert history[-1]["train/learning_rate"] < history[0]["train/learning_rate"] == 0.7
    assert max(row["train/gradient_norm"] for row in train(store, model("cho"))["history"]) < 100


@pytest.mark.parametrize(("ranks", "batch_size", "per_epoch"), [(2, 4, 7), (8, 12, 3)])
def test_every_rank_takes_every_step_and_every_pair_is_seen_once_an_epoch(
    store, ranks, batch_size, per_epoch
):
    result = train(store, model("sutskever", ranks, batch_size=batch_size, steps=2 * per_epoch))
    for rank in result["ranks"]:
        assert [step for step, _ in rank["sources"]] == list(range(1, 2 * per_epoch + 1))
    in_order = [batch for _, batch in sorted(batches(result).items())]
    first, second = in_order[:per_epoch], in_order[per_epoch:]
    assert first != second
    assert sum(first, Counter()) == sum(second, Counter())
    assert list(sum(first, Counter()).values()) == [1] * PAIRS
    assert len(set(validated(result))) == len(validated(result)) == 5


def test_ranks_exchange_only_the_embedding_rows_that_a_batch_touched(store):
    result = train(store, model("sutskever", 2, batch_size=4, steps=14))
    (source_rows, width), (target_rows, _) = result["tables"]
    dense = result["parameters"] - (source_rows + target_rows) * width
    rows = (result["reduced"] - 14 * dense) / width
    words = [{word for source in batch for word in json.loads(source)} for batch in batches(result).values()]
    in_sources = sum(map(len, words))
    assert in_sources < rows <= in_sources + result["tokens"]
    assert rows < 14 * (source_rows + target_rows) / 2


def test_plain_ddp_does_without_the_hook_and_is_the_same_optimisation(store):
    result = train(store, model("sutskever", 2, exchange="plain"))
    assert result["reduced"] == 0  # DDP's own reduction does not pass through Python
    assert_same_optimisation(result, train(store, model("sutskever")))


def test_validation_bleu_over_unequal_shards_is_that_of_one_process(store):
    options = {"batch_size": 64, "steps": 24, "validate_every": 0}
    result, expected = (train(store, model("copier", ranks, **options)) for ranks in (3, 1))
    assert [len(rank["validated"]) for rank in result["ranks"]] == [86, 85, 85]
    assert 1 < expected["validation"]["valid/bleu"] < 99
    assert_same_optimisation(result, expected)


@pytest.mark.parametrize(("system", "ranks"), [("sutskever", 1), ("bahdanau", 3)])
def test_resumes_exactly_with_dropout_and_a_loader_process(store, system, ranks):
    options = {"dropout": 0.3, "double": False, "steps": 10, "validate_every": 4}

    def attempt(*events):
        return train(store, model(system, ranks, {"events": events, "workers": 1}, **options, stopped=True))

    with pytest.raises(Interrupted):  # on an epoch's last batch, and signalled as SLURM does it
        attempt(["train", 3, ranks - 1, "loaders-too:SIGTERM"])
    with pytest.raises(Interrupted):
        attempt(["validate", 4, 0, "SIGTERM"])
    with pytest.raises(RunError, match="was killed"):  # goes back to step 8, in the middle of the third epoch
        attempt(["train", 10, ranks - 1, "SIGKILL"])
    result, expected = attempt(), train(store, model(system, ranks, **options))
    assert result["digest"] == expected["digest"]
    assert batches(result) == {step: batches(expected)[step] for step in (9, 10)}
    assert [row.get("valid/perplexity") for row in result["history"]] == [
        row.get("valid/perplexity") for row in expected["history"]
    ]


def test_a_loss_that_overflows_is_one_error(store):
    recipe = {"optimizer": "sgd", "learning_rate": 1e38, "schedule": "constant", "clip_norm": 1e30}
    with pytest.raises(RunError, match=r"^Training diverged: by step \d .*Try a lower learning rate"):
        train(store, model("sutskever", 2, recipe=recipe, double=False))


@pytest.mark.gpu
@pytest.mark.parametrize("system", ["sutskever", "cho", "bahdanau", "show-and-tell"])
def test_every_gpu_together_matches_the_cpu_across_a_resume(store, system):
    resources = detect_resources()
    if resources.accelerator != "cuda":
        pytest.skip("needs a CUDA device")
    options = {"ranks": resources.devices, "double": False, "on": "cuda"}
    with pytest.raises(RunError, match="was killed"):
        train(store, model(system, extras={"events": [["train", 6, 0, "SIGKILL"]]}, **options), resources)
    result, expected = train(store, model(system, **options), resources), train(store, model(system))
    assert result["change"] == pytest.approx(expected["change"], abs=2e-3)
    assert validated(result) == validated(expected)


@pytest.mark.gpu
@pytest.mark.parametrize("system", ["sutskever", "cho"])
def test_on_gpus_the_touched_rows_give_the_weights_of_plain_ddp(store, system):
    resources = detect_resources()
    if len(resources.gpus) < 2:
        pytest.skip("needs 2 CUDA devices")
    options = {"ranks": resources.devices, "steps": 30, "validate_every": 0, "on": "cuda"}
    touched, plain = (
        train(store, model(system, exchange=exchange, **options), resources)
        for exchange in ("touched-rows", "plain")
    )
    assert touched["reduced"] > plain["reduced"] == 0
    assert touched["change"] == pytest.approx(plain["change"], abs=1e-6)
