"""Where W&B runs go, what they are called, and what they may hold. Imports no wandb."""

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from datamodules.errors import DataError
from datamodules.storage.download import offline
from datamodules.storage.stored import write_atomically
from reports.private import without_paths
from reports.schema import LineFigure, Results

STEP = "trainer/global_step"  # what WandbLogger plots against
KEY = "seqrepro_id"  # in a run's config: which model or results it holds. The run's id starts with it.
RESULTS = "results"  # begins the key of results
# The client would otherwise send the command line, the folders and the terminal's text.
SETTINGS = {
    "console": "off",
    "disable_git": True,
    "save_code": False,
    "symlink": False,
    "x_disable_meta": True,
    "x_save_requirements": False,
    "init_timeout": 20,
}
_SEND, _SENDABLE = "SEQREPRO_WANDB_SEND", ("own-data", "models")
_OWN_DATA = "own data"  # in place of its name
_CHOICES = ("scale", "recipe", "grid", "seed", "claims", "add", "with_baseline")  # of a request
# The fields of results in which the name of a file may stand.
_NAMING = re.compile("title|label|system|statement|note|caption|remedy|compared_names|published_on|command")


class WandbError(DataError):
    def __str__(self) -> str:
        return f"W&B failed: {' '.join(self.args[0].split()).rstrip('.')}."


def asked_for() -> set[str]:
    words = set(os.environ.get(_SEND, "").replace(",", " ").split())
    if unknown := words.difference(_SENDABLE):
        raise DataError(f"{_SEND} takes {' and '.join(_SENDABLE)}, and not {min(unknown)!r}.")
    return words


def is_private(own_data: bool) -> bool:
    return own_data and "own-data" not in asked_for()


def mode(store: Path) -> str:
    """Online means only that there may be a login. Knowing that there is none spares a slow import."""
    asked = os.environ.get("WANDB_MODE", "").lower()
    if asked == "disabled" or os.environ.get("WANDB_DISABLED", "").lower() in ("1", "true"):
        return "disabled"
    key = os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE")
    login = key or Path(os.environ.get("NETRC", "~/.netrc")).expanduser().is_file()
    stays_here = offline() or asked in ("offline", "dryrun") or problem_file(store).exists()
    return "online" if login and not stays_here else "offline"


def folder(store: Path) -> Path:
    """One for all runs, so that one `wandb sync` sends them."""
    return Path(os.environ.get("WANDB_DIR") or store, "wandb").absolute()


def offline_runs(store: Path, key: str = "") -> list[Path]:
    return sorted(folder(store).glob(f"offline-run-*-{key}*"))


def problem_file(store: Path) -> Path:
    """While it exists, jobs log offline and do not wait for the server. It holds a cause not yet told."""
    return folder(store) / "unreachable.txt"


def note_problem(store: Path, cause: str) -> None:
    with suppress(OSError):  # a store may be read-only
        write_atomically(problem_file(store), cause)


def environment(store: Path) -> dict[str, str]:
    """For a process of ours, which does not share the W&B service of the caller."""
    defaults = {
        "WANDB_PROJECT": "seqrepro",
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": str(folder(store).parent),
        "WANDB_DATA_DIR": str(folder(store) / "data"),
        "WANDB_CACHE_DIR": str(folder(store) / "cache"),
    }
    given = {name: value for name, value in os.environ.items() if value or name not in defaults}
    return defaults | given | {"WANDB_SERVICE": "", "WANDB_SILENT": "true"}


def sweep_trial() -> str | None:
    """The id of the run that a sweep's agent has started this command to fill."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def identity(key: str, job_type: str, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
    """Arguments of wandb.init. W&B takes a group of up to 128 characters, and tags of up to 64."""
    *experiment, data = (config[part] or "" for part in ("paper", "scale", "recipe", "data"))
    tags = [*experiment, data, config.get("system", ""), *os.environ.get("WANDB_TAGS", "").split(",")]
    return {
        "id": key,
        "job_type": job_type,
        "name": os.environ.get("WANDB_NAME") or name,
        "group": os.environ.get("WANDB_RUN_GROUP") or f"{'-'.join(filter(None, experiment))} on {data}"[:128],
        "tags": sorted({tag.strip()[:64] for tag in tags} - {""}),
        "config": {**config, KEY: key},
    }


def model_identity(key: str, settings: Mapping[str, Any], extras: Mapping[str, Any]) -> dict[str, Any]:
    """Of a training job with these settings and extras."""
    config = {**settings, **extras["about"]}
    if is_private(config["own_data"]):
        config["data"] = _OWN_DATA
    # `data` names the corpus, which need not be the setting's. An encoder may be a folder of the user's.
    config["data_settings"] = {
        name: value
        for name, value in config["data_settings"].items()
        if name != "corpus" and not (name == "encoder" and is_private(Path(value).exists()))
    }
    return identity(key, "train", f"{extras['name']}, {config['recipe']} recipe, {config['data']}", config)


def results_key(results: Results) -> str:
    """The same for results that differ only in when and where they were gathered."""
    text = ascii(results.model_dump(exclude={"dir", "provenance"}))
    return RESULTS + hashlib.sha256(text.encode()).hexdigest()[:12]


def shareable(results: Results) -> Results:
    """Without local paths and, unless the user asks, without their sentences and the names of their files."""
    shared = without_paths(results).model_copy(update={"dir": ""})
    if "own-data" in asked_for():
        return shared
    words = (word.removeprefix("--plugin=") for word in shared.provenance.command[2:])
    names = {word: "plugin.py" for word in words if word.endswith(".py")}
    if results.data.own:
        models = shared.provenance.settings.get("evaluation", {}).get("models", [])
        names |= {name: f"model {number}" for number, name in enumerate(models, 1) if "builtin:" not in name}
        names[shared.data.name] = _OWN_DATA
    private = Results.model_validate(_renamed(shared.model_dump(), names)) if names else shared
    if not results.data.own:
        return private
    private.data.name, private.test = _OWN_DATA, None
    private.figures = [figure for figure in private.figures if isinstance(figure, LineFigure)]
    # These may quote any sentence, and name any file.
    private.departures = ["The local report lists the departures."] if results.departures else []
    private.warnings = [f"The local report has {len(results.warnings)} warnings."] if results.warnings else []
    provenance = private.provenance
    provenance.command, provenance.data_checksums = ["(in the local report)"], {}
    provenance.settings = without_data(provenance.settings)
    provenance.request = {key: part for key, part in (provenance.request or {}).items() if key in _CHOICES}
    return private


def without_data(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: part for key, part in settings.items() if key in ("model", "training", "decoding")}


def _renamed(value: Any, names: dict[str, str], field: str = "") -> Any:
    if isinstance(value, dict):
        return {key: _renamed(item, names, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_renamed(item, names, field) for item in value]
    if isinstance(value, str) and _NAMING.fullmatch(field):
        longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)(?:{longest_first})(?!\w)", lambda match: names[match[0]], value)
    return value
