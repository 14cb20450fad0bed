import os
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.support.cli import cli, settings


@pytest.fixture(scope="package", autouse=True)
def quick_runs(tmp_path_factory):
    with patch.dict(os.environ, SEQREPRO_DATA=str(tmp_path_factory.mktemp("data"))):
        yield


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="package")
def attention_model(store, quick_runs):
    """Trained for long enough to translate."""
    small = settings(data__max_pairs=6000, model__hidden=48, training__batch_size=32)
    return Path(
        cli("train", "bahdanau", "--scale", "demo", "--steps", 400, *small, "--out", store, "--json").json[
            "model"
        ]
    )
