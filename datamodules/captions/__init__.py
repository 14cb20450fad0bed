"""Images with captions: finding and preparing them. Importing this loads neither torch nor datasets."""

from datamodules.captions.discovery import looks_like_captions as looks_like_captions
from datamodules.captions.discovery import open_captions as open_captions
from datamodules.captions.discovery import unchanged_captions as unchanged_captions
from datamodules.captions.images import load_image as load_image
from datamodules.captions.named import caption_facts as caption_facts
from datamodules.captions.named import locate_captions as locate_captions
from datamodules.captions.preparation import CaptionOptions as CaptionOptions
from datamodules.captions.preparation import PreparedCaptions as PreparedCaptions
from datamodules.captions.preparation import describe_captions as describe_captions
from datamodules.captions.preparation import prepare_captions as prepare_captions
from datamodules.captions.ptb import ptb_tokenize as ptb_tokenize
from datamodules.captions.source import CaptionSource as CaptionSource
