import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.update(SEQREPRO_OFFLINE="1", WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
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

# `make test-fast` runs these files, wherever they lie. They start no jobs, and take seconds each.
_FAST_FILES = {
    "test_claims.py",
    "test_equations.py",
    "test_joining.py",
    "test_lengths.py",
    "test_model_folder.py",
    "test_nbest.py",
    "test_own_corpora.py",
    "test_packaging.py",
    "test_published_captions.py",
    "test_published_forms.py",
    "test_recipes.py",
    "test_sampler.py",
    "test_score_command.py",
    "test_score_forms.py",
    "test_search.py",
    "test_significance.py",
    "test_stored_files.py",
    "test_text.py",
    "test_torch_builds.py",
    "test_vocabulary.py",
}


def pytest_itemcollected(item):
    if item.path.name in _FAST_FILES and "real_data" not in item.fixturenames:
        item.add_marker("fast")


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
