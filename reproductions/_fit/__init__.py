"""Trains one LightningModule inside a job: DDP over the runner's ranks, logging, and exact resume."""

from reproductions._fit._checkpoints import remove_checkpoints
from reproductions._fit._settings import FitSettings, FitSummary
from reproductions._fit._trainer import fit

__all__ = ["FitSettings", "FitSummary", "fit", "remove_checkpoints"]
