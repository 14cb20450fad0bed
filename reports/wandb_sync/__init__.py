"""Weights & Biases: a run for each model and each table row, and a Report for each paper.

Importing this does not import wandb.
"""

from reports.wandb_sync.publish import log_model, log_rows, publish

__all__ = ["log_model", "log_rows", "publish"]
