from collections.abc import Sequence
from typing import Any

from datamodules.corpora.describe import unknown_test_warnings


def test_set_warnings(
    sources: Sequence[str], references: Sequence[Any], _langs: Any, *, model: Any, corpus: Any, name: str
) -> list[str]:
    return unknown_test_warnings(sources, references[0], model, name)
