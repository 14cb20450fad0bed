"""Runs a graph of jobs, each in a fresh process, and keeps their results. Imports no torch."""

from reproductions._runner._failures import Interrupted
from reproductions._runner._job import Job, JobContext
from reproductions._runner._resources import Resources, detect_resources
from reproductions._runner._run import run_jobs
from reproductions._runner._store import Store

__all__ = ["Interrupted", "Job", "JobContext", "Resources", "Store", "detect_resources", "run_jobs"]
