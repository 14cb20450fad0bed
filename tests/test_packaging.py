"""The files that repeat something from pyproject.toml agree with it."""

import tomllib
from pathlib import Path

import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def test_the_lock_pins_every_dependency_within_its_range():
    locked = {}
    for line in (ROOT / "constraints.txt").read_text().splitlines():
        if line and not line.startswith("#"):
            pin = Requirement(line)  # refuses options, such as the address of an index
            [version] = pin.specifier
            locked.setdefault(pin.name, []).append(version.version)
    for group in [PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()]:
        for line in group:
            needed = Requirement(line)
            versions = locked.get(canonicalize_name(needed.name))
            assert versions and all(version in needed.specifier for version in versions), "run `make lock`"


def test_the_citation_names_this_version():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text())
    assert (citation["version"], citation["license"]) == (PROJECT["version"], PROJECT["license"])
