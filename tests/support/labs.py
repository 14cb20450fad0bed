"""Papers' designs, without running them."""

from reproductions.design.request import Request
from reproductions.jobs.job import with_dependencies
from reproductions.run import open_lab


def lab_of(name, scale="demo", *overrides, recipe=None):
    return open_lab(Request(paper=name, scale=scale)).under(overrides, recipe)


def jobs_of(name, kind, *overrides, recipe=None):
    lab = lab_of(name, "demo", *overrides, recipe=recipe)
    return [job for job in with_dependencies(lab.paper.design(lab).jobs()) if job.kind == kind]
