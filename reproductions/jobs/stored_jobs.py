# SHIM
from reproductions.jobs.records import StoredJob as StoredJob
from reproductions.jobs.records import stored_jobs as stored_jobs
