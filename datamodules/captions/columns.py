"""The names by which tables and Hugging Face data sets call their columns and splits."""

import ast
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from datamodules.splits import split_named, splits_in

_IMAGE = re.compile(r"(image|img|photo|picture|file)(file)?(name|path|id)?|path|name|jpg|png")
# In order of preference: a set with `sentences_raw` has its tokens under `sentences`.
_CAPTIONS = (
    "sentencesraw",
    "captions?",
    "sentences?",
    "descriptions?",
    "comments?",
    "texts?|txt",
    "raw|alttext",
)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def image_columns(names: Sequence[str]) -> list[int]:
    return [column for column, name in enumerate(names) if _IMAGE.fullmatch(_plain(name))]


def caption_columns(names: Sequence[str]) -> list[int]:
    """One column, or a numbered family such as caption_0 to caption_4."""
    for pattern in _CAPTIONS:
        columns = [c for c, name in enumerate(names) if re.fullmatch(rf"(?:{pattern})\d*", _plain(name))]
        if columns:
            return columns
    return []


def caption_texts(value: Any) -> list[str]:
    """The captions in one cell: a text, a list of them, or such a list as pandas writes it to CSV."""
    if isinstance(value, str) and re.fullmatch(r"""\[\s*["'].*["']\s*\]""", value, re.DOTALL):
        for parse in (json.loads, ast.literal_eval):
            try:
                return caption_texts(list(parse(value)))
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    if isinstance(value, dict):
        return caption_texts(value.get("raw", value.get("caption")))
    if isinstance(value, list):
        return [text for item in value for text in caption_texts(item)]
    return [value if isinstance(value, str) else ""]


def split_in_name(path: Path) -> str | None:
    """The split that a file's name, or else its folder's, stands for."""
    splits = set(splits_in(path.name))
    return splits.pop() if len(splits) == 1 else split_named(path.parent.name)
