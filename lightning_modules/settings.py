"""A setting is a dataclass field. Its type gives its range, and the docstring under it its meaning."""

import ast
import inspect
import textwrap
from dataclasses import dataclass, is_dataclass
from itertools import pairwise
from typing import Annotated

from pydantic import ConfigDict, Field

Count = Annotated[int, Field(ge=1, le=10**9)]
Probability = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    """The base of a system's settings. Every field has a default, and a type that JSON can hold."""

    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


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
