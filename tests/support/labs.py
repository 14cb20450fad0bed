"""Papers' designs, without running them."""

from reproductions.cli.running import LABS
from reproductions.experiment.config import default_recipe, load_settings
from reproductions.experiment.corpus import find_corpus
from reproductions.experiment.papers import load_paper
from reproductions.job import with_dependencies


def lab_of(name, scale="demo", *overrides, recipe=None):
    paper = load_paper(name)
    recipe = recipe or default_recipe(paper, scale)
    settings = load_settings(paper, scale, recipe, overrides)
    return LABS[paper.task](
        paper, scale, recipe, overrides, settings, lambda data: find_corpus(data, None, None, False)
    )


def jobs_of(name, kind, *overrides, recipe=None):
    lab = lab_of(name, "demo", *overrides, recipe=recipe)
    return [job for job in with_dependencies(lab.paper.design(lab).jobs()) if job.kind == kind]
