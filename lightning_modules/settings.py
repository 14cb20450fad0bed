"""A setting is a dataclass field. Its type gives its range, and the docstring under it its meaning."""

import ast
import inspect
import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from itertools import pairwise
from typing import Annotated, Any, TypeVar, get_type_hints

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

Count = Annotated[int, Field(ge=1, le=10**9)]
Probability = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The base of a system's settings. Every field has a default, and a type that JSON can hold."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


Settings = TypeVar("Settings", bound=ModelSettings)


def checked(kind: type[Settings], values: Mapping[str, Any], *, stored: bool = False) -> Settings:
    """Raises a ValueError that names the setting. Stored values must have their exact types already."""
    if not stored and (unknown := values.keys() - {field.name for field in fields(kind)}):
        raise TypeError(f"{kind.__name__} has no setting {min(unknown)!r}")  # as any wrong keyword does
    try:
        adapter = TypeAdapter(kind)
        return (
            adapter.validate_json(json.dumps(values), strict=True)
            if stored
            else adapter.validate_python(values)
        )
    except ValidationError as error:
        first = error.errors()[0]
        where = f"{first['loc'][0]} cannot be {first['input']!r:.60}: " if first["loc"] else ""
        raise ValueError(where + first["msg"].removeprefix("Value error, ")) from None


def as_parameters(kind: type[ModelSettings]) -> list[inspect.Parameter]:
    """The settings as keyword parameters of a signature."""
    try:
        types, defaults = get_type_hints(kind), kind()
    except TypeError as error:
        raise TypeError(f"Every setting needs a default: {error}") from None
    return [
        inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=getattr(defaults, name), annotation=types[name]
        )
        for name in (field.name for field in fields(kind))
    ]


def descriptions(settings: type) -> dict[str, str]:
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
