"""A model folder's README.md, which the Hugging Face Hub shows as its model card."""

import json
import math
import re
from pathlib import Path

from safetensors import safe_open

_CARD = """\
---
library_name: seqrepro
pipeline_tag: {task}
language: {languages}
---

# {title}

This `{system}` model has {parameters:,} parameters. It was trained with seqrepro.

```sh
{command}
```

MODEL is this folder, or `hf://USER/REPO` once `hf upload USER/REPO FOLDER` has shared it.

<!-- Before you share it, add here its training data and their licence, its scores and its limits. -->
"""


def write_card(folder: Path) -> None:
    """Describes the model whose other files are in `folder`. One that writes no text gets no card."""
    stored = json.loads((folder / "model.json").read_bytes())
    if "source" in stored["vocabularies"]:
        task, command = "translation", "seqrepro translate MODEL < sentences.txt"
        title = f"A translator: {' to '.join(stored['langs'])}".removesuffix(": ")
    elif "target" in stored["vocabularies"]:
        task, command = "image-to-text", "seqrepro caption --model MODEL --images photograph.jpg"
        title = "An image captioner"
    else:
        return
    with safe_open(folder / "weights.safetensors", "numpy") as weights:
        parameters = sum(math.prod(weights.get_slice(name).get_shape()) for name in weights.keys())  # noqa: SIM118
    # The Hub refuses an upload whose languages are not bare ISO 639 codes.
    codes = [re.split("[-_]", lang.lower())[0] for lang in stored["langs"]]
    languages = json.dumps([code for code in dict.fromkeys(codes) if re.fullmatch("[a-z]{2,3}", code)])
    card = _CARD.format(
        task=task,
        languages=languages,
        title=title,
        system=stored["system"],
        parameters=parameters,
        command=command,
    )
    (folder / "README.md").write_text(card, "utf-8")
