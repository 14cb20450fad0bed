# SHIM
from reproductions.tasks.translation.analyses import exposure as perplexity  # noqa: F401
