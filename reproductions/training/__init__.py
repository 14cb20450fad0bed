"""The job that trains a model: DDP over the runner's ranks, logging, and exact resume. Start at job.py."""
