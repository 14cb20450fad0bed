"""From a paper's YAML file, a scale, a recipe and `--set` overrides to checked settings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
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
    given: dict[str, dict[str, Any]] = {section: {} for section in types}
    for text in overrides:
        section, key, value = _parse(text, types)
        if f"{section}.{key}" not in _names(types, paper.task):
            raise UsageError(f"The setting {section}.{key} does not apply to {paper.task}.")
        given[section][key] = value
    corpus = _merged([*_layers(paper, scale, recipe), given])["data"].get("corpus")
    usual = _merged(_layers(paper, scale, recipe, corpus))
    values = _merged([usual, given])
    if "learning_rate" in given["training"]:
        asked = _checked("training", Training, values["training"])
        values["training"] |= _other_rates(asked, usual["training"]) | given["training"]
    if "seeds" in given["experiment"] and "headline_seeds" not in given["experiment"]:
        asked = _checked("experiment", types["experiment"], values["experiment"])
        values["experiment"]["headline_seeds"] = min(asked.seeds, asked.headline_seeds)
    return Settings(**{section: _checked(section, types[section], values[section]) for section in types})


def _other_rates(asked: Training, usual: Mapping[str, Any]) -> dict[str, float | None]:
    """The embeddings' and Muon's rates keep their proportion to a changed `learning_rate`."""
    before = _checked("training", Training, dict(usual))
    if asked.optimizer != before.optimizer and asked.optimizer in ("sgd", "adadelta"):
        return {"embedding_rate": None}  # their rates are on another scale
    rates = {"embedding_rate": before.embedding_rate}
    if asked.optimizer == before.optimizer == "muon":
        rates["matrix_rate"] = before.matrix_rate
    factor = asked.learning_rate / before.learning_rate
    return {name: rate and float(f"{factor * rate:.6g}") for name, rate in rates.items()}


def recipes_differ(paper: Paper, scale: str) -> bool:
    return load_settings(paper, scale, "paper") != load_settings(paper, scale, "modern")


def tuned_corpora(paper: Paper, scale: str) -> set[str]:
    """Those that have settings of their own at this scale."""
    return {name for file in _files(config_of(paper)) for name in file.get(scale, {}).get("corpora", ())}


def own_data_settings(paper: Paper, scale: str) -> list[str]:
    """Settings that were tuned for one corpus do not suit a user's data, which takes the scale's own."""
    if not tuned_corpora(paper, scale):
        return []
    alone = load_settings(replace(paper, system_alone=True), scale, "modern")
    return [f"data.corpus={alone.data.corpus}"]


def fallback_settings(paper: Paper) -> list[str]:
    """What shortens the demo that runs in place of a paper whose corpus cannot be had."""
    own_command = paper.config and not paper.system_alone
    return _files(config_of(paper))[-1].get("fallback", []) if own_command else []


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


def _merged(layers: Iterable[Layer]) -> dict[str, dict[str, Any]]:
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for layer in layers:
        for section, changes in layer.items():
            values[section] |= changes
    return values


def _layers(paper: Paper, scale: str, recipe: RecipeName, corpus: str | None = None) -> Iterator[Layer]:
    system = system_named(paper.system)
    left_out = {"recipes", "whole_paper", "corpora"}
    if not system.built_in:
        left_out.add("model")
    if paper.config is None:
        left_out.add("experiment")
    for file in _files(config_of(paper)):
        for name in _LAYERS[scale]:
            layer = file.get(name, {})
            parts = [layer]
            if name == scale and paper.config and not paper.system_alone:
                parts.append(layer.get("whole_paper", {}))
            if name == scale:
                parts.append(layer.get("corpora", {}).get(corpus, {}))
            for part in parts:
                for sections in (part, part.get("recipes", {}).get(recipe, {})):
                    yield {key: changes for key, changes in sections.items() if key not in left_out}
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
