"""Two "nodes": two commands on loopback, which share a store."""

import socket
import sys

import pytest

from reproductions.jobs.resources import Resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.store import Store
from tests.support.toy_jobs import toy, toy_training


def by_hand(node):
    return {"NODE_RANK": str(node), "MASTER_ADDR": "127.0.0.1"}


def by_srun(node):
    slurm = {"JOB_ID": 7, "STEP_ID": 0, "NTASKS": 2, "STEP_NUM_NODES": 2, "NODEID": node, "LOCALID": 0}
    return {f"SLURM_{name}": str(value) for name, value in slurm.items()} | {"MASTER_ADDR": "127.0.0.1"}


@pytest.fixture
def start_both(start):
    def start_both(*stages, **options):
        return [start(*stages, environment=by_hand(node), nodes=2, **options) for node in (0, 1)]

    return start_both


def test_two_nodes_survive_losing_one_and_match_four_ranks_on_one(start, store, tmp_path):
    """Started as srun does it, and resumed by torchrun."""
    held = toy_training(ranks=4, extras={"events": [["train", 8, 3, "await-stop"]]})
    nodes = [start([held], torch=True, environment=by_srun(node), nodes=2, devices=2) for node in (0, 1)]
    for node in nodes:
        node.until((store.folder(held) / "waiting").exists)
    nodes[1].process.kill()
    assert [node.end() for node in nodes] == [1, -9]

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1"]
    job, census = toy_training(ranks=4), toy("census", function="gather", needs="device", ranks=4)
    nodes = [
        start([job], [census], torch=True, launcher=launcher, environment={"TOY": name}, nodes=2, devices=2)
        for name in "01"
        for launcher in [[*torchrun, f"--master-port={port}", f"--node-rank={name}"]]
    ]
    assert [node.end() for node in nodes] == [0, 0], nodes[0].output + nodes[1].output
    assert not store.result(census)["met_at_torchrun"]
    ranks, local_ranks, hosts = zip(*store.result(census)["places"], strict=True)
    assert (ranks, local_ranks) == ((0, 1, 2, 3), (0, 1, 0, 1))
    assert hosts == ("0", "0", "1", "1")

    alone = Store(tmp_path / "alone")
    run_jobs([job], alone, Resources(devices=4))
    assert store.result(job)["steps_taken"] == list(range(7, 13))
    assert store.result(job)["digest"] == alone.result(job)["digest"]


def test_sigterm_to_the_second_node_saves_and_ends_both(start_both, store):
    held = toy_training(ranks=2, extras={"events": [["train", 5, 1, "await-stop"]]})
    nodes = start_both([held], torch=True)
    for node in nodes:
        node.until((store.folder(held) / "waiting").exists)
    nodes[1].process.terminate()
    assert [node.end() for node in nodes] == [143, 143]
    assert (store.folder(held) / "checkpoints" / "step-000000005.ckpt").exists()


def test_single_process_jobs_run_once_and_both_nodes_end(start_both, store, tmp_path):
    extras = {"journal": str(tmp_path / "journal")}
    stages = [toy("a", extras=extras)], [toy("b", extras=extras)]
    for _ in range(2):
        assert [node.end() for node in start_both(*stages)] == [0, 0]
    assert (tmp_path / "journal").read_text() == "a\nb\n"


@pytest.mark.parametrize("node", [0, 1])
def test_a_node_does_not_wait_for_ever(start, node):
    environment = by_hand(node) | {"SEQREPRO_JOIN_SECONDS": "1"}
    command = start([toy("a", needs="device", ranks=2)], torch=not node, environment=environment, nodes=2)
    assert command.end() == 1 and "same command" in command.output


def test_a_node_with_other_devices_is_refused(start, store):
    store.create()
    store.begin(job := toy("a", needs="device", ranks=2), 1)
    with store.try_lock(job):
        command = start([toy("a", needs="device", ranks=4)], environment=by_hand(1), nodes=2, devices=2)
        assert command.end() == 1 and "--devices" in command.output
