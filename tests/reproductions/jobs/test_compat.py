"""The private parts that compat.py uses are still there, and still do what it says.

test_fit.py resumes from edited counters, and test_busy_cores.py measures the effect of an OpenMP team.
"""

import importlib.util
import signal
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
from lightning.pytorch import Trainer
from lightning.pytorch.demos.boring_classes import BoringModel
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import rank_zero_only

from reproductions.errors import RunError
from reproductions.jobs import compat

pytestmark = pytest.mark.filterwarnings("ignore")


def one_step(folder):
    return Trainer(
        accelerator="cpu",
        plugins=[LightningEnvironment()],
        default_root_dir=folder,
        max_steps=1,
        barebones=True,
    )


@pytest.mark.parametrize("left_to_us", [False, True])
def test_lightning_installs_no_signal_handler(tmp_path, left_to_us):
    trainer, module, during = one_step(tmp_path), BoringModel(), []
    module.on_train_start = lambda: during.append(signal.getsignal(signal.SIGTERM))
    if left_to_us:
        compat.leave_signals_to_us(trainer)
    trainer.fit(module)
    assert (during == [signal.getsignal(signal.SIGTERM)]) == left_to_us


def test_a_lightning_without_the_private_parts_is_named():
    with pytest.raises(RunError, match="lacks register_signal_handlers"):
        compat.leave_signals_to_us(SimpleNamespace(fit_loop=SimpleNamespace(epoch_loop=None)))


def test_saving_ends_with_the_barrier_of_that_name(tmp_path):
    trainer, names = one_step(tmp_path), []
    trainer.fit(BoringModel())
    trainer.strategy.barrier = names.append
    trainer.save_checkpoint(tmp_path / "last.ckpt")
    assert names == [compat.CHECKPOINT_BARRIER]


def test_the_rank_silences_what_is_for_rank_zero(monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 0)
    speak = rank_zero_only(lambda: "spoken")
    assert speak() == "spoken"
    compat.set_lightning_rank(1)
    assert speak() is None


def test_the_optimisers_slow_import_exists():
    assert importlib.util.find_spec(compat.OPTIMISERS_IMPORT)


@pytest.mark.skipif(sys.platform != "linux", reason="torch's Linux wheels use libgomp")
def test_an_openmp_team_has_the_threads_asked_for():
    process, new_threads = psutil.Process(), []

    def start_team():
        before = {thread.id for thread in process.threads()}
        compat.openmp_team_starter()(4)
        new_threads.extend({thread.id for thread in process.threads()} - before)

    owner = threading.Thread(target=start_team)
    owner.start()
    owner.join()
    assert len(new_threads) == 3  # and the owner
