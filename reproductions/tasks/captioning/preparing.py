"""Jobs that turn a caption set into what training and evaluation read."""

from typing import Any

import numpy as np

from datamodules.captions import (
    CaptionOptions,
    CaptionSource,
    PreparedCaptions,
    prepare_captions,
    unchanged_captions,
)
from lightning_modules.locating import encoder_revision
from reproductions.job import JobContext


def captions(context: JobContext) -> dict[str, Any]:
    source, options = CaptionSource.from_json(context.extras["source"]), context.settings["options"]
    return prepare_captions(source, CaptionOptions(**options), context.folder, context.threads)


def opened_captions(context: JobContext) -> PreparedCaptions:
    """The job's caption set, with its images where this command found them."""
    prepared = PreparedCaptions(context.inputs["data"])
    prepared.follow(CaptionSource.from_json(context.extras["source"]))
    return prepared


def features(context: JobContext) -> dict[str, Any]:
    """The frozen CNN's features of every image, or those of a model's own fine-tuned CNN."""
    from lightning_modules.description import OWN_ENCODER
    from lightning_modules.layers.cnn import extract_features, load_encoder

    prepared, model = opened_captions(context), context.inputs.get("model")
    name = str(model / "model" / OWN_ENCODER) if model else context.extras["encoder"]
    encoder, revision = load_encoder(name), encoder_revision(name)
    paths = {split: [image.path for image in prepared.images(split)] for split in context.settings["splits"]}
    done, total = 0, sum(map(len, paths.values()))

    def advance(count: int) -> None:
        nonlocal done
        done += count
        context.progress(done, total)

    with unchanged_captions(CaptionSource.from_json(context.extras["source"])):
        for split, files in paths.items():
            shape = len(files), encoder.feature_size
            stored = np.lib.format.open_memmap(context.folder / f"{split}.npy", "w+", np.float32, shape)
            extract_features(encoder, files, context.device, advance, stored)
            stored.flush()
    return {"features": encoder.feature_size} | ({"revision": revision} if revision else {})
