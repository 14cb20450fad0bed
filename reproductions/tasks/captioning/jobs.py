# SHIM
from reproductions.tasks.captioning import opened_captions as opened_captions
