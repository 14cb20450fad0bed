# SHIM
from reproductions.jobs.resources import keep_freed_memory as keep_freed_memory
