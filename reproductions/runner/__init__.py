"""Runs a graph of jobs, each in a fresh process, and keeps their results. Imports no torch."""

from reproductions.runner.failures import Interrupted
from reproductions.runner.job import Job, JobContext
from reproductions.runner.resources import Resources, detect_resources
from reproductions.runner.run import run_jobs
from reproductions.runner.store import Store

__all__ = ["Interrupted", "Job", "JobContext", "Resources", "Store", "detect_resources", "run_jobs"]
