"""Writes the built-in model's corpus: python scripts/builtin_corpus.py fra.txt NEW_FOLDER

People often type a sentence without its capital or its full stop, so some training sources lose theirs.
"""

import json
import random
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from datamodules.corpora import CorpusOptions, PreparedCorpus, open_corpus, prepare_corpus

_SHARE_TYPED = 0.3


def _typed(source: str, dice: random.Random) -> str:
    if dice.random() >= _SHARE_TYPED:
        return source
    return dice.choice([source.lower(), source.removesuffix("."), source.lower().removesuffix(".")])


def _write(path: Path, pairs: Iterable[tuple[str, str]]) -> None:
    path.write_text("".join(json.dumps({"en": en, "fr": fr}) + "\n" for en, fr in pairs))


def write_corpus(tatoeba: Path, folder: Path) -> None:
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        prepare_corpus(open_corpus([tatoeba], ["en", "fr"]), CorpusOptions(), scratch)
        corpus, dice = PreparedCorpus(scratch), random.Random(1)
        _write(folder / "train.jsonl", ((_typed(en, dice), fr) for en, fr in corpus.iter_text("train")))
        for split in ("valid", "test"):
            _write(folder / f"{split}.jsonl", corpus.iter_text(split))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_corpus(Path(sys.argv[1]), Path(sys.argv[2]))
