"""Images with captions: finding and preparing them. Importing this loads neither torch nor datasets."""

from datamodules._captions.discovery import looks_like_captions, open_captions
from datamodules._captions.images import load_image
from datamodules._captions.named import CaptionFacts, caption_facts, locate_captions
from datamodules._captions.preparation import CaptionOptions, describe_captions, prepare_captions
from datamodules._captions.prepared import CaptionedImage, EncodedCaptions, PreparedCaptions
from datamodules._captions.ptb import ptb_tokenize
from datamodules._captions.source import CaptionSource, estimate_images

__all__ = [
    "CaptionFacts",
    "CaptionOptions",
    "CaptionSource",
    "CaptionedImage",
    "EncodedCaptions",
    "PreparedCaptions",
    "caption_facts",
    "describe_captions",
    "estimate_images",
    "load_image",
    "locate_captions",
    "looks_like_captions",
    "open_captions",
    "prepare_captions",
    "ptb_tokenize",
]
