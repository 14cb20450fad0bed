# SHIM
from reproductions.jobs.job import Interrupted as Interrupted
