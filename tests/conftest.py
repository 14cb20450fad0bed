import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(SEQREPRO_OFFLINE="1", WANDB_MODE="offline", WANDB_ERROR_REPORTING="false")
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

_DEFAULT_REAL_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(autouse=True)
def callers_arithmetic_is_left_alone():
    """Only a job's own process may flush denormals to zero."""
    yield
    assert sys.float_info.min / 2 > 0


@pytest.fixture(scope="session")
def real_data():
    """The folder of real corpora, which the project may not redistribute."""
    folder = Path(os.environ.get("SEQREPRO_TEST_DATA", _DEFAULT_REAL_DATA))
    if not folder.is_dir():
        pytest.skip("needs the real corpora: set SEQREPRO_TEST_DATA to their folder")
    return folder
