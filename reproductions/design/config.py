"""From a paper's YAML file, a scale, a recipe and `--set` overrides to checked settings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import TypeAdapter, ValidationError

from lightning_modules.systems import system_named
from reproductions.design.design import Paper
from reproductions.design.papers import config_of
from reproductions.design.settings import (
    DATA_OF_TASK,
    LENGTH_SETTINGS,
    Decoding,
    Experiment,
    Settings,
    Training,
)
from reproductions.errors import UsageError, did_you_mean

RecipeName = Literal["paper", "modern"]
Layer = Mapping[str, Mapping[str, Any]]  # section -> key -> value

_INSTALLED = Path(__file__).parents[1] / "configs"
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "configs"
_LAYERS = {
    "paper": ["paper"],
    "workstation": ["paper", "workstation"],
    "laptop": ["paper", "laptop"],
    "demo": ["paper", "laptop", "demo"],
}


def default_recipe(paper: Paper, scale: str) -> RecipeName:
    if not system_named(paper.system).built_in:
        return "modern"
    files = _files(config_of(paper))
    return "paper" if any(scale in file.get("paper_recipe_by_default", ()) for file in files) else "modern"


def load_settings(paper: Paper, scale: str, recipe: RecipeName, overrides: Sequence[str] = ()) -> Settings:
    types = _section_types(paper)
    values: dict[str, dict[str, Any]] = {section: {} for section in types}
    for layer in _layers(paper, scale, recipe):
        for section, changes in layer.items():
            values[section] |= changes
    for text in overrides:
        section, key, value = _parse(text, types)
        if f"{section}.{key}" not in _names(types, paper.task):
            raise UsageError(f"The setting {section}.{key} does not apply to {paper.task}.")
        values[section][key] = value
    experiment, given = values["experiment"], {name_of(text) for text in overrides}
    if "experiment.seeds" in given and "experiment.headline_seeds" not in given:
        asked = _checked("experiment", types["experiment"], experiment)
        experiment["headline_seeds"] = min(asked.seeds, asked.headline_seeds)
    return Settings(**{section: _checked(section, types[section], values[section]) for section in types})


def name_of(override: str) -> str:
    return override.partition("=")[0].strip()


def setting_names(paper: Paper) -> list[str]:
    """Those that `--set` can change when the whole paper runs."""
    return [name for name in _names(_section_types(paper), paper.task) if name not in paper.varies]


def origin(paper: Paper, section: str, key: str) -> Literal["paper", "released_code", "ours"]:
    """Where the value at `paper` scale comes from."""
    for source in ("ours", "released_code"):
        if any(
            {section, f"{section}.{key}"} & set(file.get(source, ())) for file in _files(config_of(paper))
        ):
            return source  # type: ignore[return-value]
    return "paper"


def _section_types(paper: Paper) -> dict[str, type]:
    return {
        "data": DATA_OF_TASK[paper.task],
        "model": system_named(paper.system).settings,
        "training": Training,
        "decoding": Decoding,
        "experiment": paper.experiment or Experiment,
    }


def _names(types: Mapping[str, type], task: str | None = None) -> list[str]:
    """Of all settings, or of those that apply to a task."""
    names = []
    for section, kind in types.items():
        for field in fields(kind):
            tasks = field.metadata.get("tasks")
            if task is None or not tasks or task in tasks:
                names.append(f"{section}.{field.name}")
    return names


@cache
def _files(name: str) -> list[dict[str, Any]]:
    """A file with a `base` changes that paper's settings, and so comes after it."""
    stored = yaml.safe_load((_FOLDER / f"{name}.yaml").read_bytes())
    return [*(_files(stored["base"]) if "base" in stored else []), stored]


def _layers(paper: Paper, scale: str, recipe: RecipeName) -> Iterator[Layer]:
    system = system_named(paper.system)
    left_out = {"recipes", "whole_paper"}
    if not system.built_in:
        left_out.add("model")
    if paper.config is None:
        left_out.add("experiment")
    for file in _files(config_of(paper)):
        for name in _LAYERS[scale]:
            layer = file.get(name, {})
            parts = [layer, layer.get("recipes", {}).get(recipe, {})]
            if name == scale and paper.config and not paper.system_alone:
                whole = layer.get("whole_paper", {})
                parts += [whole, whole.get("recipes", {}).get(recipe, {})]
            for part in parts:
                yield {section: changes for section, changes in part.items() if section not in left_out}
    if paper.config is None:
        yield {"experiment": {"seeds": 3}}
    if recipe == "modern":
        ignored = LENGTH_SETTINGS if scale == "demo" else ()  # a demo stays short, whatever the plugin asks
        yield {"training": {k: v for k, v in system.training.items() if f"training.{k}" not in ignored}}


def _parse(text: str, types: Mapping[str, type]) -> tuple[str, str, Any]:
    name, equals, written = (part.strip() for part in text.partition("="))
    if not equals:
        raise UsageError(f"--set takes KEY=VALUE, such as model.hidden=256, not {text!r}.")
    names = _names(types)
    if name not in names:
        same_key = [known for known in names if known.endswith("." + name.rpartition(".")[2])]
        hint = f" Did you mean {' or '.join(same_key)}?" if same_key else did_you_mean(name, names)
        raise UsageError(f"There is no setting {name!r}.{hint} --dry-run --json lists them all.")
    section, key = name.split(".")
    # Left as text for pydantic to convert: YAML would read a path's "#" as a comment, and 1e-3 as a word.
    if written.lower() in ("null", "none"):
        return section, key, None
    if any(field.name == key and "tuple" in str(field.type) for field in fields(types[section])):
        return section, key, written.strip("[]()").replace(",", " ").split()
    return section, key, written


def _checked(section: str, kind: type, values: dict[str, Any]) -> Any:
    try:
        return _adapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UsageError(f"{section}.{first['msg'].removeprefix('Value error, ')}.") from None
        reason = first["msg"][0].lower() + first["msg"][1:]
        raise UsageError(f"{section}.{first['loc'][0]} cannot be {first['input']!r}: {reason}.") from None


_adapter = cache(TypeAdapter)
