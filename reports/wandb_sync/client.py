"""The wandb client, kept quiet, light and unable to hold anything up."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from datamodules.storage.download import offline

_CONNECT_SECONDS = 3
TRAINING_SECONDS = 10  # the wait for W&B at either end of a training run
PUBLISH_SECONDS = 90  # the wait for a run's upload
START_SECONDS = 20  # wandb retries a deleted run's id for all of this time before it says why


def project_name() -> str:
    return os.environ.get("WANDB_PROJECT") or "seqrepro"


def group_name(paper: str, scale: str, recipe: str | None, data: str) -> str:
    """The runs of one experiment share it. W&B takes at most 128 characters."""
    experiment = f"{paper}-{scale}-{recipe}" if recipe else f"{paper}-{scale}"
    return os.environ.get("WANDB_RUN_GROUP") or f"{experiment} on {data}"[:128]


def tags(*names: str | None) -> list[str]:
    """With the user's, which wandb would drop in favour of these. W&B takes 1 to 64 characters."""
    wanted = [*names, *os.environ.get("WANDB_TAGS", "").split(",")]
    return sorted({name.strip()[:64] for name in wanted if name and name.strip()})


def sweep_trial() -> str | None:
    """The id of the run that a sweep's agent has started this command to fill."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def requested_mode() -> str:
    """What the environment asks for: disabled, offline, or else online, which still needs a login."""
    mode = os.environ.get("WANDB_MODE", "").lower()
    if mode == "disabled" or os.environ.get("WANDB_DISABLED", "").lower() in ("1", "true"):
        return "disabled"
    return "offline" if offline() or mode in ("offline", "dryrun") else "online"


def may_be_logged_in() -> bool:
    """False when there is nowhere for a login to be. Knowing that spares the slow import of wandb."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    settings = Path(os.environ.get("WANDB_CONFIG_DIR", "~/.config/wandb"), "settings")
    places = [os.environ.get("NETRC", "~/.netrc"), "~/_netrc", str(settings)]
    return any(os.path.isfile(os.path.expanduser(place)) for place in places)  # noqa: PTH111, PTH113


@contextlib.contextmanager
def session(folder: Path, mode: str | None = None) -> Iterator[None]:
    """Use wandb with its files under `folder`/wandb. Its service process ends with the block."""
    (folder / "wandb").mkdir(parents=True, exist_ok=True)
    wanted = {
        "WANDB_SILENT": "true",
        "WANDB_ERROR_REPORTING": os.environ.get("WANDB_ERROR_REPORTING", "false"),
        "WANDB_DIR": str(folder.resolve()),
        "WANDB_CACHE_DIR": str(folder.resolve() / "wandb" / "cache"),
    } | ({"WANDB_MODE": mode} if mode else {})
    before = {name: os.environ.get(name) for name in wanted}
    os.environ.update(wanted)
    hooks = sys.exit, sys.excepthook  # wandb replaces both and never puts them back
    try:
        yield
    finally:
        end_service()
        sys.exit, sys.excepthook = hooks
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def end_service() -> None:
    import wandb

    with contextlib.suppress(Exception, SystemExit):  # it exits if its service was killed
        wandb.teardown()


def logged_in() -> bool:
    import wandb

    return bool(wandb.login(prompt=False, verify=False))


def server_url() -> str:
    import wandb

    return str(wandb.setup().settings.base_url)


def server_answers() -> bool:
    """One quick try, since wandb itself retries an absent server for minutes."""
    import requests

    try:
        reply = requests.post(
            f"{server_url()}/graphql", json={"query": "query Ping { __typename }"}, timeout=_CONNECT_SECONDS
        )
    except requests.exceptions.SSLError:
        return True  # wandb has its own trust settings
    except requests.RequestException:
        return False
    return reply.status_code < 500


def deleted_runs(entity: str, run_ids: list[str]) -> set[str]:
    """Those of `run_ids` that the project lacks. If W&B will not list its runs, none count as deleted."""
    import wandb

    try:
        runs = wandb.Api().runs(
            f"{entity}/{project_name()}", {"name": {"$in": run_ids}}, per_page=500, include_sweeps=False
        )
        return set(run_ids) - {run.id for run in runs}
    except (wandb.Error, ValueError):
        return set()


def start_run(mode: str, patience: float, **identity: Any) -> Any:
    """Start or continue a run. `patience` bounds, in seconds, the wait for the server at each end.

    W&B refuses a deleted run's id for ever. ID is then followed by ID-again1, ID-again2 and so on, so that
    training and publishing arrive at the same run.
    """
    import wandb

    settings = wandb.Settings(
        console="off",
        silent=True,
        disable_git=True,
        disable_code=True,
        disable_job_creation=True,
        save_code=False,
        symlink=False,
        x_disable_stats=True,
        x_disable_meta=True,
        x_disable_machine_info=True,
        x_save_requirements=False,
        init_timeout=min(patience, START_SECONDS),
        finish_timeout=patience,
        finish_timeout_raises=True,
    )
    first_id, _, deletions = identity["id"].partition("-again")
    try:
        return wandb.init(
            project=project_name(),
            mode="online" if mode == "online" else "offline",
            resume="allow" if mode == "online" else None,
            reinit="create_new",
            allow_val_change=True,
            settings=settings,
            **identity,
        )
    except wandb.Error as error:
        if "previously created and deleted" not in str(error):
            raise
    return start_run(mode, patience, **identity | {"id": f"{first_id}-again{int(deletions or 0) + 1}"})


def wait_or_abandon(thread: threading.Thread, seconds: float) -> bool:
    """Wait for a thread that uses wandb. If it is late, end this process's wandb service and return False."""
    thread.join(seconds)
    if not thread.is_alive():
        return True
    import psutil

    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            if child.name().startswith("wandb-core"):
                child.kill()
    thread.join(2)
    return False
