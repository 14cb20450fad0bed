# SHIM
from datamodules.batching.sampler import EMPTY as EMPTY
from datamodules.batching.sampler import JoiningSampler as JoiningSampler
from datamodules.batching.sampler import draw_runs as draw_runs
from datamodules.batching.sampler import join_ids as join_ids
from datamodules.batching.sampler import run_lengths as run_lengths
