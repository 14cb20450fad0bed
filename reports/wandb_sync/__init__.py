# SHIM
from reports.wandb import log_model as log_model
from reports.wandb import log_results as log_rows  # noqa: F401
from reports.wandb import publish as publish
