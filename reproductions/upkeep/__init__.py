"""What a store holds and who uses it: the work behind `ls`, `rm` and `prune`. Imports no torch."""

from reproductions.upkeep.models import find_model
from reproductions.upkeep.uses import recorded_use

__all__ = ["find_model", "recorded_use"]
