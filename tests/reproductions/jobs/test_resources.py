"""Finding the devices and the launcher, and sharing them out. GPUs are a stand-in torch's."""

import os
from dataclasses import replace

import pytest

from reproductions.design.machine import Hardware, choose_ranks
from reproductions.errors import UsageError
from reproductions.jobs import resources as resources_module
from reproductions.jobs.resources import Resources, detect_resources
from reproductions.jobs.runner import run_jobs
from reproductions.jobs.schedule import allocate, by_critical_path, jobs_at_once
from tests.support.toy_jobs import toy

SRUN = {"SLURM_JOB_ID": 7, "SLURM_STEP_ID": 0, "SLURM_NTASKS": 1, "SLURM_STEP_NUM_NODES": 1}


@pytest.fixture
def set_variables(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return set_variables


STAND_IN_TORCH = """
import os, types
visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1,2,3").split(",")
cards = [("A100 MIG 1g", 10) if "MIG" in name else ("A100", (80, 80, 40, 80)[int(name)]) for name in visible]
cuda = types.SimpleNamespace(
    init=lambda: None,
    device_count=lambda: len(cards),
    get_device_properties=lambda i: types.SimpleNamespace(name=cards[i][0], total_memory=cards[i][1]),
)
def ones(size, device):
    if "TOY" in os.environ:
        raise RuntimeError("CUDA error: no kernel image is available\\nFor debugging consider...")
    return types.SimpleNamespace(sum=lambda: types.SimpleNamespace(item=float))
"""


@pytest.fixture
def four_gpus(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text('#!/bin/sh\necho Default; echo "${COMPUTE_MODE:-Default}"\n')
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "torch.py").write_text(STAND_IN_TORCH)
    for name in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(name, str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(resources_module, "usable_gpus", resources_module.usable_gpus.__wrapped__)


@pytest.mark.parametrize(
    ("visible", "devices", "gpus", "memory"),
    [
        (None, None, ("0", "1", "2", "3"), 40),
        (None, 2, ("0", "1"), 80),
        ("3, 1", None, ("3", "1"), 80),
        ("MIG-a,MIG-b", None, ("MIG-a",), 10),
        ("", None, (), 0),
        ("-1", None, (), 0),
    ],
)
def test_finds_the_visible_gpus(four_gpus, set_variables, visible, devices, gpus, memory):
    set_variables({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible})
    found = detect_resources(devices)
    assert (found.gpus, found.devices, found.gpu_memory) == (gpus, len(gpus) or 1, memory)
    assert found.accelerator == ("cuda" if gpus else "cpu")
    assert bool(found.unused_gpus) == ("MIG" in str(visible))


def test_models_of_two_ranks_share_out_the_gpus(four_gpus):
    allocations = allocate(models(3, ranks=2), [], detect_resources(4), {})
    assert [allocation.gpus for allocation in allocations.values()] == [(0, 1), (2, 3)]


def test_a_driver_that_gives_a_gpu_to_one_process_is_noticed(four_gpus, set_variables):
    assert not detect_resources().exclusive_gpus
    set_variables({"COMPUTE_MODE": "Exclusive_Process"})
    assert detect_resources().exclusive_gpus


def test_gpus_that_run_no_kernel_go_unused_with_the_reason(four_gpus, set_variables):
    set_variables({"TOY": "too old a card"})
    found = detect_resources(8)
    assert found.accelerator == "cpu" and "no kernel image is available)." in found.unused_gpus
    with pytest.raises(UsageError, match=r"No GPU is usable.*no kernel image"):
        detect_resources(accelerator="cuda")


def test_too_few_gpus_under_slurm_names_the_setting_to_fix(four_gpus, set_variables):
    set_variables(SRUN)
    with pytest.raises(UsageError, match=r"more GPUs than the 4 visible.*--gpus-per-node"):
        detect_resources(8)


def test_one_slurm_task_starts_all_eight_ranks(set_variables, store):
    set_variables(SRUN)
    resources = detect_resources(8, accelerator="cpu")
    job = toy("census", function="gather", needs="device", ranks=resources.devices)
    run_jobs([job], store, resources)
    assert [rank for rank, *_ in store.result(job)["places"]] == list(range(8))
    assert not store.result(job)["met_at_torchrun"]  # whose server's lock a forked rank could inherit


@pytest.mark.parametrize("variables", [SRUN | {"SLURM_LOCALID": 3}, {"GROUP_RANK": 0, "LOCAL_RANK": 3}])
def test_a_launchers_further_tasks_on_a_node_step_aside(set_variables, variables):
    set_variables(variables)
    with pytest.raises(SystemExit) as left:
        detect_resources(accelerator="cpu")
    assert left.value.code == 0


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({}, {"nodes": 2}, "srun or torchrun"),
        ({"CUDA_VISIBLE_DEVICES": ""}, {"accelerator": "cuda"}, "No GPU"),
        ({"NODE_RANK": 0}, {"nodes": 2}, "MASTER_ADDR"),
        ({"NODE_RANK": 2, "MASTER_ADDR": "localhost"}, {"nodes": 2}, "NODE_RANK is 2"),
        ({"NODE_RANK": "one", "MASTER_ADDR": "localhost"}, {"nodes": 2}, "NODE_RANK is 'one'"),
        ({"GROUP_RANK": 0, "GROUP_WORLD_SIZE": 2}, {}, "2 nodes, but --nodes is 1"),
        (SRUN, {"nodes": 2}, "1 nodes, but --nodes is 2"),
        ({"SLURM_JOB_ID": 7, "ENVIRONMENT": "BATCH"}, {"nodes": 2}, "srun"),
    ],
)
def test_a_launch_that_cannot_work_names_the_setting_to_fix(set_variables, variables, options, message):
    set_variables(variables)
    with pytest.raises(UsageError, match=message):
        detect_resources(**options)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096"}),
        (
            "2:cpu,cpuacct:/a\n1:memory:/a",
            {
                "cpu/a/cpu.cfs_quota_us": "200000",
                "cpu/a/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "4096",
            },
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, membership, files):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources_module, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources_module, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)
    found = detect_resources(accelerator="cpu")
    assert (found.cores, found.memory) == (2, 4096)


def models(count, **fields):
    return [toy(f"model {number}", needs="device", **fields) for number in range(count)]


def test_the_longest_chain_starts_first():
    short, quick = toy("short", seconds=5), toy("quick", seconds=1)
    long = toy("long", [quick], seconds=9)
    assert by_critical_path([short, quick, long]) == [quick, long, short]


@pytest.mark.parametrize(("count", "threads"), [(1, [8]), (3, [2, 2, 2]), (9, [1] * 8)])
def test_spare_cores_become_threads(count, threads):
    allocations = allocate(models(count), [], Resources(cores=8), {})
    assert [allocation.threads for allocation in allocations.values()] == threads


@pytest.mark.parametrize(
    ("jobs", "limit", "gpus"),
    [
        (models(5), None, [(0,), (1,), (2,), (3,)]),
        (models(3, ranks=2), None, [(0, 1), (2, 3)]),
        (models(6), 6, [(0,), (1,), (2,), (3,), (0,), (1,)]),
        (models(6, memory=60), 6, [(0,), (1,), (2,), (3,)]),
    ],
)
def test_jobs_spread_over_the_gpus(jobs, limit, gpus):
    allocations = allocate(jobs, [], Resources("cuda", 4, jobs=limit, cores=16, gpu_memory=100), {})
    assert [allocation.gpus for allocation in allocations.values()] == gpus


GIB = 2**30
ONE_GPU = Resources("cuda", 1, cores=16, memory=64 * GIB, gpu_memory=40 * GIB)


@pytest.mark.parametrize(
    ("job", "machine", "count"),
    [
        ({"memory": GIB}, {}, 4),
        ({"memory": GIB}, {"devices": 2}, 8),
        ({"memory": 3 * GIB}, {"gpu_memory": 15 * GIB}, 2),  # within half of the memory
        ({"memory": GIB}, {"cores": 2}, 2),
        ({"memory": GIB}, {"memory": 10 * GIB}, 3),
        ({"memory": GIB}, {"jobs": 1}, 1),
        ({"memory": GIB}, {"jobs": 6}, 6),
        ({"memory": GIB}, {"exclusive_gpus": True}, 1),
        ({"memory": 5 * GIB}, {}, 1),
        ({"memory": 0}, {}, 1),  # unknown
        ({"memory": GIB, "ranks": 2}, {"devices": 2}, 1),
        ({"memory": GIB}, {"accelerator": "cpu"}, 16),
    ],
)
def test_small_jobs_share_a_gpu(job, machine, count):
    jobs, resources = models(20, **job), replace(ONE_GPU, **machine)
    assert len(allocate(jobs, [], resources, {})) == jobs_at_once(jobs[0], resources) == count


def test_a_large_job_keeps_its_gpu_to_itself():
    large = toy("large", needs="device", memory=5 * GIB)
    allocations = allocate([large, *models(2, memory=GIB)], [], replace(ONE_GPU, devices=2), {})
    assert [allocation.gpus for allocation in allocations.values()] == [(0,), (1,), (1,)]


def test_ranks_that_cannot_fit_are_refused_before_anything_starts(store):
    with pytest.raises(UsageError, match="needs 8 ranks"):
        run_jobs([toy("first"), *models(1, ranks=8)], store, Resources("cuda", 4))
    assert not store.path.exists()


@pytest.mark.parametrize(
    ("count", "least_to_fit", "ranks"),
    [(6, 1, 4), (5, 1, 8), (4, 1, 2), (1, 1, 8), (8, 1, 1), (8, 3, 4), (4, 9, 2)],
)
def test_no_gpu_idles_while_models_train(count, least_to_fit, ranks):
    resources = Resources("cuda", 8, cores=16)
    assert choose_ranks(Hardware(gpus=8), resources, count, True, lambda n: n >= least_to_fit) == ranks
    waiting = models(count, ranks=ranks)
    while waiting:
        wave = allocate(waiting, [], resources, {})
        assert sorted(gpu for allocation in wave.values() for gpu in allocation.gpus) == list(range(8))
        waiting = waiting[len(wave) :]
