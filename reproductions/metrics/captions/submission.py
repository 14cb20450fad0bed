"""Results in the form that COCO's evaluation server and pycocoevalcap read."""

import json
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import DataError


def write_submission(path: str | Path, image_ids: Sequence[int], captions: Sequence[str]) -> None:
    if not len(captions) == len(image_ids) == len(set(image_ids)):
        raise DataError(
            f"a submission needs one caption an image, not {len(captions):,} for {len(set(image_ids)):,}"
        )
    results = [
        {"image_id": int(image), "caption": text} for image, text in zip(image_ids, captions, strict=True)
    ]
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.part")
    partial.write_text(json.dumps(results) + "\n", encoding="utf-8")
    partial.replace(path)
