"""The files in a user's folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path


def visible_files(root: Path, depth: int = 6) -> Iterator[Path]:
    """Files at most `depth` folders below `root`, in order, less hidden ones and macOS's archive litter."""
    try:
        entries = sorted(os.scandir(root), key=lambda entry: entry.name)
    except OSError:
        return
    folders = []
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if not entry.is_dir():
            yield Path(entry.path)
        elif depth and not (entry.is_symlink() and root.resolve().is_relative_to(Path(entry.path).resolve())):
            folders.append(Path(entry.path))
    for folder in folders:
        yield from visible_files(folder, depth - 1)


def unread_files(root: Path, read: Iterable[str]) -> list[Path]:
    known = set(map(Path, read))
    return [path for path in visible_files(root) if path not in known]
