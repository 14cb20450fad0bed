"""Multi30k English-French, split into the same pieces for every toolkit."""

import io
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from datamodules.batching.sampler import EMPTY, draw_runs
from datamodules.errors import DataError
from datamodules.storage.stored import file_sha256, replacing
from datamodules.text.lines import clean_line, read_lines
from datamodules.tokens import SPECIAL_TOKENS

VOCABULARY_SIZE = 2000
MOST_JOINED = 4

_LANGS = {"source": "en", "target": "fr"}
_SPLITS = {"train": "train", "valid": "val"}


def prepare(data: Path | None, home: Path) -> Path:
    """The folder that protocol.Request describes, named for the content it was made from."""
    corpus = _multi30k(data)
    files = {
        (s, side): corpus / f"{name}.{lang}.gz"
        for s, name in _SPLITS.items()
        for side, lang in _LANGS.items()
    }
    if missing := [path.name for path in files.values() if not path.is_file()]:
        raise DataError(f"{corpus} lacks Multi30k's {', '.join(missing)}.")
    folder = home / "data" / "".join(file_sha256(path)[:4] for path in files.values())
    if folder.is_dir():
        return folder
    with replacing(folder) as partial:
        partial.mkdir()
        for side in _LANGS:
            _write_side({split: list(read_lines(files[split, side])) for split in _SPLITS}, side, partial)
        _write(partial / "valid.reference", read_lines(files["valid", "target"]))
    return folder


def prepare_joined(pieces: Path) -> Path:
    """A copy of that folder whose training lines are runs of pairs, as `data.join` draws them."""
    folder = pieces.with_name(f"{pieces.name}-joined")
    if folder.is_dir():
        return folder
    sides = {side: list(read_lines(pieces / f"train.{side}")) for side in _LANGS}
    lengths = np.array([[len(line.split()) for line in lines] for lines in sides.values()]).T  # [pairs, 2]
    runs = draw_runs(np.arange(len(lengths)), MOST_JOINED, lengths, None, np.random.default_rng(1))
    with replacing(folder) as partial:
        shutil.copytree(pieces, partial)
        for side, lines in sides.items():
            joined = (" ".join(lines[row] for row in run if row != EMPTY) for run in runs)
            _write(partial / f"train.{side}", joined)
    return folder


def source_tokens_per_target_token(folder: Path) -> float:
    source, target = ([len(line.split()) for line in read_lines(folder / f"train.{side}")] for side in _LANGS)
    return sum(source) / (sum(target) + len(target))


def _multi30k(data: Path | None) -> Path:
    if data is not None:
        return data / "multi30k" if (data / "multi30k").is_dir() else data
    from datamodules.corpora import locate_corpus
    from datamodules.storage.download import data_home

    locate_corpus("multi30k", ("en", "fr"))
    return data_home() / "multi30k"


def _write_side(texts: dict[str, list[str]], side: str, folder: Path) -> None:
    from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=map(clean_line, texts["train"]),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY_SIZE,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        pad_id=len(SPECIAL_TOKENS) - 1,  # the other three are there by default
        num_threads=os.cpu_count() or 1,
        minloglevel=2,
    )
    pieces = SentencePieceProcessor(model_proto=model.getvalue())
    _write(folder / f"{side}.vocab", map(pieces.id_to_piece, range(len(SPECIAL_TOKENS), len(pieces))))
    for split, lines in texts.items():
        _write(
            folder / f"{split}.{side}", (" ".join(pieces.encode(clean_line(x), out_type=str)) for x in lines)
        )


def _write(path: Path, lines: Iterable[str]) -> None:
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8", newline="\n")
