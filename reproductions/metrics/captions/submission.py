"""Results in the form that COCO's evaluation server and pycocoevalcap read."""

import json
from collections.abc import Sequence
from pathlib import Path

from datamodules.errors import DataError
from datamodules.stored import write_atomically


def write_submission(path: str | Path, image_ids: Sequence[int], captions: Sequence[str]) -> None:
    if not len(captions) == len(image_ids) == len(set(image_ids)):
        raise DataError(
            f"a submission needs one caption an image, not {len(captions):,} for {len(set(image_ids)):,}"
        )
    results = [
        {"image_id": int(image), "caption": text} for image, text in zip(image_ids, captions, strict=True)
    ]
    write_atomically(Path(path), json.dumps(results) + "\n")
