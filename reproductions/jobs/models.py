# SHIM
from reproductions.jobs.records import find_model as find_model
