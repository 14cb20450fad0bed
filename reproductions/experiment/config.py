"""From a paper's YAML file, a scale and `--set` overrides to checked settings."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter, ValidationError

from reproductions.errors import UsageError, did_you_mean
from reproductions.experiment.design import Paper
from reproductions.experiment.settings import SYSTEM_SECTIONS, Decoding, Settings, Training

_INSTALLED = Path(__file__).parents[1] / "configs"
_FOLDER = _INSTALLED if _INSTALLED.is_dir() else Path(__file__).parents[2] / "configs"
_LAYERS = {"paper": ["paper"], "laptop": ["paper", "laptop"], "demo": ["paper", "laptop", "demo"]}
_FINETUNING = ["training.finetune_steps", "training.finetune_rate"]
_LENGTH_LIMITS = ["training.max_words", "training.length_share"]
_INAPPLICABLE = {
    "translation": _FINETUNING,
    "captioning": _LENGTH_LIMITS,
    "reverse-copy": [
        *_FINETUNING,
        *_LENGTH_LIMITS,
        *(
            f"training.{key}"
            for key in ("epochs", "max_steps", "sort_window", "validation_pairs", "loader_workers")
        ),
        *(f"decoding.{key}" for key in ("alpha", "penalty", "allow_unknown")),
    ],
}


def load_settings(paper: Paper, scale: str, overrides: Sequence[str] = ()) -> Settings:
    types = _section_types(paper)
    values: dict[str, dict[str, Any]] = {section: {} for section in types}
    for layer in _layers(paper.name, scale):
        for section, changes in layer.items():
            values[section] |= changes
    for text in overrides:
        section, key, value = _parse(text, types)
        if f"{section}.{key}" in _INAPPLICABLE[paper.task]:
            raise UsageError(f"The setting {section}.{key} does not apply to {paper.task}.")
        values[section][key] = value
    return Settings(**{section: _checked(section, types[section], values[section]) for section in types})


def setting_names(paper: Paper) -> list[str]:
    """Those that `--set` can change when the whole paper runs."""
    barred = {*paper.varies, *_INAPPLICABLE[paper.task]}
    return [name for name in _names(_section_types(paper)) if name not in barred]


def _section_types(paper: Paper) -> dict[str, type]:
    data, model = SYSTEM_SECTIONS[paper.system]
    return {
        "data": data,
        "model": model,
        "training": Training,
        "decoding": Decoding,
        "experiment": paper.experiment,
    }


def _names(types: Mapping[str, type]) -> list[str]:
    return [f"{section}.{field.name}" for section, kind in types.items() for field in fields(kind)]


def _layers(name: str, scale: str) -> list[dict[str, dict[str, Any]]]:
    """Each scale changes the one above it. A file with a `base` changes that paper's settings."""
    stored = yaml.safe_load((_FOLDER / f"{name}.yaml").read_bytes())
    inherited = _layers(stored["base"], scale) if "base" in stored else []
    return inherited + [stored.get(layer) or {} for layer in _LAYERS[scale]]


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
        return section, key, written.strip("[]").replace(",", " ").split()
    return section, key, written


def _checked(section: str, kind: type, values: dict[str, Any]) -> Any:
    try:
        return TypeAdapter(kind).validate_python(values)
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise UsageError(f"{section}.{first['msg'].removeprefix('Value error, ')}.") from None
        reason = first["msg"][0].lower() + first["msg"][1:]
        raise UsageError(f"{section}.{first['loc'][0]} cannot be {first['input']!r}: {reason}.") from None
