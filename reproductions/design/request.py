"""What a user asks for, from the command line or from Python."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, InstanceOf, ValidationError

from lightning_modules.systems import loaded_plugins
from reproductions.design.config import RecipeName, name_of
from reproductions.design.design import Paper
from reproductions.design.machine import Hardware
from reproductions.design.settings import LENGTH_SETTINGS, OPTIMISER_SETTINGS
from reproductions.errors import UsageError, did_you_mean
from reproductions.jobs.store import Store

REQUEST_FORMAT = 1
# The options that decide the results, and so are stored with them.
_EXPERIMENT = {
    "scale",
    "recipe",
    "settings",
    "data",
    "langs",
    "seed",
    "with_baseline",
    "claims",
    "add",
    "vary",
    "grid",
}
_FLAGS = {"settings": "--set", "claims": "--claim", "with_baseline": "--with-baseline"}


def as_text(value: Any) -> str:
    """A setting's value as --set takes it."""
    if isinstance(value, list | tuple):
        return ",".join(as_text(item) for item in value)
    return "null" if value is None else str(value)


def _as_list(value: Any) -> Any:
    """A mapping of settings, or a single name or path, may stand for a list."""
    if isinstance(value, Mapping):
        return [f"{key}={as_text(item)}" for key, item in value.items()]
    return [value] if isinstance(value, str | os.PathLike) else value


_Names = Annotated[list[str], BeforeValidator(_as_list)]
_Paths = Annotated[list[Path], BeforeValidator(_as_list)]
_Value = Annotated[str, BeforeValidator(as_text)]


class Grid(BaseModel):
    """The axes of `compare`."""

    model_config = ConfigDict(extra="forbid")

    ensembles: list[Annotated[int, Field(ge=1, le=100)]] | None = None
    beams: Annotated[list[Annotated[int, Field(ge=1, le=10_000)]], Field(min_length=1)] = [1, 2, 12]
    alphas: list[Annotated[float, Field(ge=0, le=10)]] = []
    combine: Annotated[list[Literal["probability", "log-probability"]], Field(min_length=1)] = ["probability"]


class Request(Hardware):
    """Unless a comment says otherwise, a field means what the flag of its name does."""

    paper: str | InstanceOf[Paper]  # for a study, the name of its system
    scale: Literal["demo", "laptop", "workstation", "paper"] | None = None
    recipe: RecipeName | None = None
    settings: _Names = []  # KEY=VALUE, as --set takes them
    data: _Paths = []
    langs: tuple[str, str] | None = None
    seed: Annotated[int, Field(ge=0, le=10**9)] = 1
    with_baseline: bool = False
    hours: Annotated[float, Field(ge=0.001, le=10_000)] | None = None
    claims: _Names = []
    add: _Names = []
    vary: dict[str, Annotated[list[_Value], Field(min_length=1)]] = {}  # makes it a study
    grid: Grid | None = None  # makes it `compare`
    plugins: _Paths = []
    out: Path | InstanceOf[Store] = Path("runs")  # papers that share a Store redo a shared job once
    redo: _Names = []
    typed: list[str] = []  # the command line, if there was one
    folder_suffix: str = ""

    @classmethod
    def of(cls, paper: str | Paper, options: Mapping[str, Any]) -> Self:
        """An option that is None keeps its default."""
        given = {name: value for name, value in options.items() if value is not None}
        try:
            return cls(paper=paper, **given)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if name not in cls.model_fields:
                raise UsageError(
                    f"There is no option {name!r}.{did_you_mean(name, cls.model_fields)}"
                ) from None
            reason = first["msg"][0].lower() + first["msg"][1:]
            raise UsageError(f"The option {name} cannot be {first['input']!r}: {reason}.") from None

    @property
    def name(self) -> str:
        return self.paper if isinstance(self.paper, str) else self.paper.name

    def sets(self, name: str) -> bool:
        return name in self.vary or any(name_of(text) == name for text in self.settings)

    def chooses_length(self) -> bool:
        return bool(self.hours) or any(map(self.sets, LENGTH_SETTINGS))

    def optimiser_settings(self) -> list[str]:
        return [name_of(text) for text in self.settings if name_of(text) in OPTIMISER_SETTINGS]

    def stored(self) -> dict[str, Any]:
        """For results.json. It names no plugin to load, since results get passed around."""
        return {"format": REQUEST_FORMAT, "paper": self.name} | self.model_dump(
            mode="json", include=_EXPERIMENT
        )

    def command_line(self) -> list[str]:
        """The command that asks for the same."""
        words = ["seqrepro", *(["study"] if self.vary else ["compare"] if self.grid else []), self.name]
        names = {*_EXPERIMENT, "hours", *Hardware.model_fields}
        given = self.model_dump(include=names, exclude_defaults=True)
        axes = given.pop("grid", {})
        given |= axes | {
            "vary": [f"{key}={as_text(values)}" for key, values in self.vary.items()],
            "plugin": self.plugins or loaded_plugins(),
            "out": self.out.path if isinstance(self.out, Store) else self.out,
        }
        for name, value in given.items():
            values = value if isinstance(value, list | tuple) else [value]
            if values:
                words += [_FLAGS.get(name, f"--{name}"), *(str(one) for one in values if one is not True)]
        return words


class ModelRequest(Request):
    """What `train` asks for. `paper` is the name of the system."""

    test: bool = False
    start_from: Path | None = None  # a stored model's folder


def stored_options(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The options in what `Request.stored` gave. Whatever else stands there is left out."""
    if stored.get("format") != REQUEST_FORMAT:
        raise UsageError("These results describe their experiment in a newer format. Upgrade seqrepro.")
    return {name: value for name, value in stored.items() if name in _EXPERIMENT}
