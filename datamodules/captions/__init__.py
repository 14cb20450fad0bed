"""Images with captions: finding and preparing them. Importing this loads neither torch nor datasets."""

from datamodules.captions.discovery import looks_like_captions, open_captions
from datamodules.captions.images import load_image
from datamodules.captions.named import CaptionFacts, caption_facts, locate_captions
from datamodules.captions.preparation import (
    CaptionOptions,
    caption_warnings,
    describe_captions,
    prepare_captions,
)
from datamodules.captions.prepared import CaptionedImage, EncodedCaptions, PreparedCaptions
from datamodules.captions.ptb import ptb_tokenize
from datamodules.captions.reading import unchanged_captions
from datamodules.captions.source import CaptionSource, estimate_images

__all__ = [
    "CaptionFacts",
    "CaptionOptions",
    "CaptionSource",
    "CaptionedImage",
    "EncodedCaptions",
    "PreparedCaptions",
    "caption_facts",
    "caption_warnings",
    "describe_captions",
    "estimate_images",
    "load_image",
    "locate_captions",
    "looks_like_captions",
    "open_captions",
    "prepare_captions",
    "ptb_tokenize",
    "unchanged_captions",
]
