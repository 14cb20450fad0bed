# SHIM
from reproductions.jobs.store import recorded_use as recorded_use
