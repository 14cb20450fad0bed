# SHIM
from lightning_modules.decoding.batches import score_candidates as score_candidates
