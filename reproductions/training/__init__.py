"""Trains one LightningModule inside a job: DDP over the runner's ranks, logging, and exact resume."""

from reproductions.training.checkpoints import remove_checkpoints
from reproductions.training.settings import FitSettings, FitSummary
from reproductions.training.trainer import fit

__all__ = ["FitSettings", "FitSummary", "fit", "remove_checkpoints"]
