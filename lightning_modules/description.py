"""What model.json says of a stored model. Imports no torch."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from datamodules.errors import DataError
from datamodules.storage.stored import DamagedError, read_record
from datamodules.text.vocabulary import Vocabulary, load_vocabulary
from lightning_modules.locating import locate_model
from lightning_modules.settings import Count, ModelSettings, checked
from lightning_modules.systems import system_named

RECORD, WEIGHTS = "model.json", "weights.safetensors"
OWN_ENCODER = "encoder"  # the subfolder of a CNN that no hub has
_SIDES = {"translation": {"source", "target"}, "captioning": {"target"}, "reverse-copy": set()}
_Name = Annotated[str, Field(max_length=60)]


class ModelRecord(BaseModel):
    model_config = ConfigDict(strict=True)

    format: int = 1
    system: _Name
    sizes: Annotated[list[Count], Field(min_length=1, max_length=2)]  # the network's first arguments
    shape: dict[str, Any]  # its settings
    kernels: Literal["fast", "plain"] = "fast"  # what the recipe asked for
    kernels_used: Literal["fast", "plain"] | None = None  # what trained it
    length_ratio: Annotated[float, Field(gt=0, le=10_000)] = 2.0  # see Network.length_caps
    plugin_digest: str | None = None  # of the code of a network that is not built in
    langs: Annotated[list[_Name], Field(max_length=2)]
    encoder: str | None
    vocabularies: dict[str, str]  # their fingerprints
    weights_sha256: str


@dataclass(frozen=True)
class ModelDescription:
    folder: Path
    system: str
    sizes: list[int]
    settings: ModelSettings
    kernels: Literal["fast", "plain"]
    kernels_used: Literal["fast", "plain"] | None
    length_ratio: float
    plugin_digest: str | None
    langs: list[str]
    encoder: str | None  # what `load_encoder` takes, for a captioner
    vocabularies: dict[str, str]  # the fingerprints of "source" and "target", where the system has them
    weights_sha256: str

    @property
    def shape(self) -> dict[str, Any]:
        return asdict(self.settings)

    def code_warning(self) -> str | None:
        """A sentence to show if the plugin that defines the network is not the one that trained it."""
        current = system_named(self.system).plugin_digest()
        if not current or not self.plugin_digest or current == self.plugin_digest:
            return None
        return (
            f"The code of the system {self.system} has changed since the model in {self.folder} was trained. "
            "Its old weights run through the new code, so restore the plugin or train the model again."
        )

    def load_vocabularies(self) -> dict[str, Vocabulary]:
        found = {side: load_vocabulary(self.folder, side) for side in self.vocabularies}
        for side, vocabulary in found.items():
            size = self.sizes[0 if side == "source" else -1]
            if vocabulary.fingerprint != self.vocabularies[side] or len(vocabulary) > size:
                raise damaged(self.folder, f"its {side} vocabulary is another model's")
        return found


def damaged(folder: Path, cause: str) -> DamagedError:
    return DamagedError(f"The model in {folder} is damaged: {cause.rstrip('.')}.")


def describe_model(model: str | Path) -> ModelDescription:
    """`model` is a folder or a name that `locate_model` knows. Reads no weights, and runs no code."""
    folder = locate_model(model)
    if not (folder / RECORD).is_file():
        raise DataError(f"{folder} is not a model folder: it has no {RECORD}.")
    record = read_record(folder / RECORD, ModelRecord)
    try:
        system = system_named(record.system)
    except DataError:
        raise DataError(
            f"The model in {folder} belongs to the system {record.system!r}, which is not built in. Name the "
            "file that defines it with --plugin FILE. A model folder never loads code by itself."
        ) from None
    if record.vocabularies.keys() != _SIDES[system.task]:
        raise damaged(folder, f"{RECORD} does not list the vocabularies of a {system.name} model")
    try:
        settings = checked(system.settings, record.shape, stored=True)
    except (ValueError, RecursionError) as error:
        raise damaged(folder, f"in {RECORD}, {error}") from None
    encoder = record.encoder or (str(folder / OWN_ENCODER) if system.task == "captioning" else None)
    facts = record.model_dump(exclude={"format", "shape", "encoder"})
    return ModelDescription(folder, settings=settings, encoder=encoder, **facts)
