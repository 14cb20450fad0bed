"""A setting is a dataclass field. Its type gives its range, and the docstring under it its meaning."""

import ast
import inspect
import json
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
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
    adapter = TypeAdapter(kind)
    try:
        if stored:
            return adapter.validate_json(json.dumps(values), strict=True)
        return adapter.validate_python(values)
    except ValidationError as error:
        location = error.errors()[0]["loc"]
        raise _refusal(location[0] if location else None, error) from None


def check_fields(settings: Any, kind: type) -> None:
    """For a dataclass's `__post_init__`: refuses a value outside the type or range of its field in `kind`."""
    for name, adapter in _field_adapters(kind).items():
        try:
            adapter.validate_python(getattr(settings, name), strict=True)
        except ValidationError as error:
            raise _refusal(name, error) from None


@cache
def _field_adapters(kind: type) -> dict[str, TypeAdapter[Any]]:
    return {name: TypeAdapter(hint) for name, hint in get_type_hints(kind, include_extras=True).items()}


def _refusal(name: object, error: ValidationError) -> ValueError:
    first = error.errors()[0]
    where = f"{name} cannot be {first['input']!r:.60}: " if name else ""
    return ValueError(where + first["msg"].removeprefix("Value error, "))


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
