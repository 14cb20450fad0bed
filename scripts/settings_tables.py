"""Writes the tables of docs/settings.md afresh, from the settings' own declarations."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from lightning_modules.systems import all_systems
from reproductions.design import settings

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
_MARK = "<!-- scripts/settings_tables.py writes the rest of this page. -->\n"
_SECTIONS: dict[str, dict[str, type]] = {
    "data": {
        "For translation": settings.TextData,
        "For captions": settings.ImageData,
        "For reverse copy": settings.DigitData,
    },
    "model": {system.name: system.settings for system in all_systems() if system.built_in},
    "training": {"": settings.Training},
    "decoding": {"": settings.Decoding},
    "experiment": {
        "For every paper": settings.Experiment,
        "For sutskever2014 and cho2014": settings.RescoringExperiment,
        "For bahdanau2015, length and koehn2017": settings.BahdanauExperiment,
        "For length": settings.LengthExperiment,
        "For koehn2017": settings.BeamExperiment,
        "For vinyals2015 and bengio2015": settings.CaptionExperiment,
        "For bottleneck": settings.BottleneckExperiment,
    },
}


def page() -> str:
    return PAGE.read_text("utf-8").partition(_MARK)[0] + _MARK + "".join(f"{line}\n" for line in _lines())


def _lines() -> Iterator[str]:
    for section, kinds in _SECTIONS.items():
        yield from ("", f"## {section}")
        for heading, kind in kinds.items():
            if heading:
                yield from ("", f"### {heading}")
            yield from ("", "| key | meaning |", "| --- | --- |")
            described = _descriptions(kind)
            for field in fields(kind):
                if section != "experiment" or field.name in kind.__annotations__:
                    yield f"| `{field.name}` | {described[field.name]}{_choices(field.type)} |"


def _descriptions(settings: type) -> dict[str, str]:
    """The docstring under each field of a dataclass, as one line. Inherited fields are included."""
    found = {}
    for owner in filter(is_dataclass, reversed(settings.__mro__)):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(owner))).body
        assert isinstance(definition, ast.ClassDef)
        for pair in pairwise(definition.body):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = " ".join(text.split())
    return found


def _choices(annotation: object) -> str:
    if get_origin(annotation) is not Literal:
        return ""
    return f" Choices: {', '.join(f'`{choice}`' for choice in get_args(annotation))}."


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
