# SHIM
from reproductions.jobs.files import CHECKPOINTS as CHECKPOINTS
from reproductions.jobs.files import METRICS as METRICS
from reproductions.jobs.files import WANDB_ID as WANDB_ID
from reproductions.jobs.records import DONE as DONE

DISCARD = "discard-when-done"
