"""Runs a graph of jobs, each in a fresh process. Imports no torch."""

from reproductions.runner.failures import Interrupted
from reproductions.runner.resources import Resources, detect_resources
from reproductions.runner.run import run_jobs

__all__ = ["Interrupted", "Resources", "detect_resources", "run_jobs"]
