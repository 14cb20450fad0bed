"""The training logger, with the real wandb client against a loopback server."""

import os
import threading

import psutil
import pytest
from lightning.pytorch.utilities import rank_zero_only

from reports.wandb_sync import client, log_model, publish
from reports.wandb_sync.history import model_identity
from reproductions.training import tracking
from reproductions.training.supervisor import History
from tests.support.sample_results import ARABIC

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:wandb_workspaces")


@pytest.fixture
def job(tmp_path):
    folder = tmp_path / "store" / "jobs" / "train-0"
    folder.mkdir(parents=True)
    return folder


SETTINGS = {"system": "sutskever", "seed": 0}
EXTRAS = {
    "name": "reversed, seed 0",
    "about": {"paper": "paper", "scale": "demo", "recipe": "modern", "data": "ara.txt"},
}
RESULT = {"wandb_id": "model0", "valid_perplexity": 9.5, "valid_bleu": 1.5}
TEST = {"split": "test", "scores": {"bleu": 20.0}}


def logger_of(job):
    return tracking.TrainingLogger(job, model_identity("model0", SETTINGS, EXTRAS))


def train(job, steps, midway=None):
    """Logs as a training job does, resuming at the first of `steps`."""
    logger = logger_of(job)
    history = History(job / "metrics.jsonl", logger)
    history.rewind(steps[0])
    for step in steps:
        if step % 5 == 0:
            logger.log_samples(step, [("<b>source</b>", ARABIC, f"output {step}")])
        history.add(step, {"train/loss": 1 / step})
        if midway and step == steps[len(steps) // 2]:
            midway()
    logger.close()


def curve(last):
    return [(step, 1 / step) for step in range(1, last + 1)]


def services():
    alive = [child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in alive if child.name().startswith("wandb")]


def test_a_resumed_run_continues_its_curve_online(server, job, capfd):
    environment = dict(os.environ)
    train(job, range(1, 8))
    train(job, range(6, 11))
    (run,) = server.runs.values()
    assert (run.name, run.group) == (
        "reversed, seed 0, modern recipe, ara.txt",
        "paper-demo-modern on ara.txt",
    )
    assert [run.config[key] for key in ("seed", "data", "recipe")] == [0, "ara.txt", "modern"]
    assert run.tags == ["ara.txt", "demo", "modern", "paper", "sutskever"]
    assert run.curve("train/loss") == curve(10)
    assert [step for step, _ in run.curve("samples")] == [5, 10]
    page = run.files[run.summary["samples"]["path"]].decode()
    assert "&lt;b&gt;source" in page and ARABIC in page and "output 10" in page
    assert (capfd.readouterr(), dict(os.environ), services()) == (("", ""), environment, [])


def test_the_user_names_the_run_and_it_gets_the_kept_weights_scores_and_the_tests(server, job, monkeypatch):
    for name, value in {"NAME": "mine", "RUN_GROUP": "thesis", "TAGS": "draft"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    logger = logger_of(job)
    History(job / "metrics.jsonl", logger).add(1, {"valid/perplexity": 12.0})
    logger.summary = {"valid/perplexity": 9.5}
    logger.close()
    assert server.runs["model0"].summary["valid/perplexity"] == 9.5
    log_model(job, SETTINGS, EXTRAS, RESULT, TEST)
    (run,) = server.runs.values()
    assert (run.name, run.group) == ("mine", "thesis") and {"draft", "ara.txt"} < set(run.tags)
    assert (run.summary["test/bleu"], run.curve("valid/perplexity")) == (20, [(1, 12)])


def test_test_scores_from_an_offline_command_are_published_later(server, job, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    History(job / "metrics.jsonl", None).add(1, {"train/loss": 1.0})
    log_model(job, SETTINGS, EXTRAS, RESULT, TEST)
    assert server.operations == []
    publish(job.parents[1])
    assert server.runs["model0"].summary["test/bleu"] == 20


def test_a_run_interrupted_twice_offline_covers_every_step_once(server, job, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for steps in range(1, 8), range(5, 13), range(12, 16):
        train(job, steps)
    assert server.operations == []
    assert len(list(job.glob("wandb/offline-run-*/*.wandb"))) == 1
    for _ in range(2):
        publish(job.parents[1])
    (run,) = server.runs.values()
    assert run.curve("train/loss") == curve(15)
    assert [step for step, _ in run.curve("samples")] == [5, 10, 15]


def test_a_stop_between_a_steps_samples_and_its_metrics_loses_neither(server, job):
    train(job, range(1, 5))
    logger = logger_of(job)
    logger.log_samples(5, [("source", "reference", "output")])
    logger.close()
    publish(job.parents[1])
    train(job, range(5, 6))
    run = server.runs["model0"]
    assert (run.curve("train/loss"), [step for step, _ in run.curve("samples")]) == (curve(5), [5])


def test_every_step_is_logged_while_wandb_is_still_starting(server, job, monkeypatch):
    """W&B cannot start until the last step is logged, so a step that waited for it would never end."""
    trained, start_run = threading.Event(), client.start_run
    monkeypatch.setattr(client, "start_run", lambda *a, **k: trained.wait() and start_run(*a, **k))
    logger = logger_of(job)
    for step in range(1, 6):
        logger.log_metrics({"train/loss": 1 / step}, step)
    assert server.runs == {}
    trained.set()
    logger.close()
    assert server.runs["model0"].curve("train/loss") == curve(5)


def test_without_a_login_it_logs_offline_and_asks_nothing(server, job, monkeypatch, capfd):
    monkeypatch.delenv("WANDB_API_KEY")
    train(job, range(1, 3))
    (log,) = job.glob("wandb/offline-run-*/*.wandb")
    assert b"train/loss" in log.read_bytes()
    assert (server.operations, capfd.readouterr()) == ([], ("", ""))


@pytest.mark.parametrize("state", ["down", "refusing", "silent"])
def test_a_server_that_is_away_leaves_an_offline_run(server, job, state, capfd):
    server.state = state
    train(job, range(1, 7))
    (log,) = job.glob("wandb/offline-run-*/*.wandb")
    assert b"train/loss" in log.read_bytes()
    assert (capfd.readouterr(), services()) == (("", ""), [])


@pytest.mark.parametrize("fault", ["the server falls silent", "the service is killed"])
def test_a_fault_in_mid_run_leaves_no_process_and_publishing_fills_the_gap(server, job, monkeypatch, fault):
    def fail():
        server.has_run.wait()
        monkeypatch.setattr(client, "TRAINING_SECONDS", 1)
        if fault == "the server falls silent":
            server.state = "silent"
        else:
            services()[0].kill()

    train(job, range(1, 11), midway=fail)
    assert services() == []
    server.state = "up"
    publish(job.parents[1])
    assert server.runs["model0"].curve("train/loss") == curve(10)


def test_only_rank_zero_logs_and_disabled_means_nothing_is_kept(server, job, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(rank_zero_only, "rank", 1)
        train(job, range(1, 6))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    train(job, range(1, 6))
    assert (server.operations, [path.name for path in job.iterdir()]) == ([], ["metrics.jsonl"])
