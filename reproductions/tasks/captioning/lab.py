# SHIM
from reproductions.tasks.captioning import CaptionLab as CaptionLab
