"""Makes or mends a virtual environment, and installs the project in it: install.py VENV REQUIREMENT.

Python 3.6 must get as far as saying that it is too old, so this file uses no newer syntax.
"""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

USUAL_INDEX = "pypi"  # whichever index pip is configured with
PYTORCH_INDEXES = "https://download.pytorch.org/whl/"


class Choice(NamedTuple):
    index: str  # USUAL_INDEX, a name under PYTORCH_INDEXES, or a URL
    reason: str


class Card(NamedTuple):
    name: str
    capability: int  # 75 is compute capability 7.5


class CudaBuild(NamedTuple):
    index: str
    cuda: str
    oldest_driver: int
    capabilities: dict  # those that it was compiled for, on each kind of processor

    def has_code_for(self, card: Card) -> bool:
        """Compiled code also runs on later cards of the same major version."""
        compiled = self.capabilities.get(platform.machine(), set())
        return any(code // 10 == card.capability // 10 and code <= card.capability for code in compiled)


# These describe the wheels of one torch, which constraints.txt pins. The preferred build is first.
TORCH = "2.13.0"
OLDEST_PYTHON, NEWEST_PYTHON = (3, 11), (3, 14)
OLDEST_MACOS = 14
CUDA_BUILDS = [
    CudaBuild(
        USUAL_INDEX, "13.0", 580, {"x86_64": {75, 80, 86, 90, 100, 120}, "aarch64": {80, 90, 100, 110, 120}}
    ),
    CudaBuild("cu126", "12.6", 525, {"x86_64": {50, 60, 70, 75, 80, 86, 90}, "aarch64": {80, 90}}),
]


def main(venv: Path, requirement: str) -> int:
    choice = choose_torch()
    python = str(venv / "bin" / "python")
    if not _is_usable(python):
        _make(venv)
    _say(choice.reason)
    install = [python, "-m", "pip", "install", "--disable-pip-version-check", "-c", "constraints.txt"]
    if choice.index != USUAL_INDEX:
        url = choice.index if "://" in choice.index else PYTORCH_INDEXES + choice.index
        # Its dependencies come with the project's, from pip's usual index.
        if subprocess.call([*install, "--no-deps", "--retries=1", "--timeout=15", "-i", url, "torch"]):
            # Any build can stand in for the CPU's, but not for one that was chosen for a card.
            if not url.rstrip("/").endswith("/cpu"):
                sys.exit(f"Could not install torch from {url}. Run make again, or name another TORCH_INDEX.")
            choice = Choice(USUAL_INDEX, f"{url} failed, so torch comes from pip's usual index: several GB.")
            _say(choice.reason)
    status = subprocess.call([*install, "-e", requirement])
    if status == 0:
        # Once more, since pip's output has pushed it off the screen.
        _say(f"{choice.reason}\nFor another build, delete {venv} and set TORCH_INDEX: see docs/tutorial.md.")
    return status


def choose_torch() -> Choice:
    if sys.platform == "darwin":
        _check_mac()
    if os.environ.get("SEQREPRO_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off"):
        return Choice(USUAL_INDEX, "SEQREPRO_OFFLINE is set, so torch comes from pip's usual index.")
    if os.environ.get("TORCH_INDEX"):
        return Choice(os.environ["TORCH_INDEX"], "torch comes from the index that TORCH_INDEX names.")
    if sys.platform != "linux":
        return Choice(USUAL_INDEX, "This system has one build of torch, which comes from pip's usual index.")
    if not shutil.which("nvidia-smi") and not Path("/dev/nvidiactl").exists():
        return Choice("cpu", "This machine shows no NVIDIA card, so it gets torch's CPU build.")
    try:
        return _choose_for_cards()
    except (OSError, ValueError, IndexError, subprocess.SubprocessError):
        return Choice(
            USUAL_INDEX,
            "nvidia-smi did not describe the cards, so this machine gets torch's default build, "
            f"for CUDA {CUDA_BUILDS[0].cuda}. It needs driver {CUDA_BUILDS[0].oldest_driver} or later.",
        )


def _check_mac() -> None:
    if platform.machine() != "arm64":
        sys.exit(
            "torch has had no build for Intel Macs since 2.2, which is too old for seqrepro. "
            "If this Mac has Apple silicon, its Python was built for Intel: name another PYTHON. "
            "Otherwise use Linux or Colab: see docs/tutorial.md."
        )
    version = platform.mac_ver()[0]
    if version and int(version.split(".")[0]) < OLDEST_MACOS:
        sys.exit(
            f"torch {TORCH} needs macOS {OLDEST_MACOS} or later, and this is {version}. Update macOS, or "
            "run `pip install .` in an environment of your own, which takes an older torch."
        )


def _choose_for_cards() -> Choice:
    driver = int(_ask_nvidia_smi("driver_version")[0].split(".")[0])
    builds = [build for build in CUDA_BUILDS if build.oldest_driver <= driver]
    if not builds:
        return Choice(
            "cpu",
            f"NVIDIA's driver is {driver}, and torch {TORCH} needs {CUDA_BUILDS[-1].oldest_driver} or later. "
            "Until it is updated, this machine gets the CPU build.",
        )
    # Asked only here, since an old driver does not know this field.
    capabilities = [round(float(answer) * 10) for answer in _ask_nvidia_smi("compute_cap")]
    cards = [Card(name, capabilities[number]) for number, name in enumerate(_ask_nvidia_smi("name"))]
    best = max(builds, key=lambda build: sum(build.has_code_for(card) for card in cards))
    problems = [_why_unusable(card, driver) for card in sorted(set(cards)) if not best.has_code_for(card)]
    if not any(best.has_code_for(card) for card in cards):
        return Choice("cpu", " ".join([*problems, "This machine therefore gets the CPU build."]))
    reason = f"With these cards and driver {driver}, this machine gets torch's build for CUDA {best.cuda}."
    return Choice(best.index, " ".join([reason, *problems]))


def _why_unusable(card: Card, driver: int) -> str:
    builds = [build for build in CUDA_BUILDS if build.has_code_for(card)]
    if not builds:
        return f"No build of torch {TORCH} fits the {card.name} (compute capability {card.capability / 10})."
    if builds[-1].oldest_driver > driver:
        return f"The {card.name} needs driver {builds[-1].oldest_driver} or later, and this is {driver}."
    return f"The {card.name} needs another build (TORCH_INDEX={builds[-1].index}), and will not work."


def _ask_nvidia_smi(field: str) -> list:
    """One answer for each card."""
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    return subprocess.check_output(command, timeout=60).decode().strip().splitlines()


def _is_usable(python: str) -> bool:
    check = (
        "import sys, pip._internal.cli.main; "
        f"sys.exit(not {OLDEST_PYTHON} <= sys.version_info[:2] <= {NEWEST_PYTHON})"
    )
    if not shutil.which(python):
        return False
    return subprocess.call([python, "-c", check], stderr=subprocess.DEVNULL) == 0


def _make(venv: Path) -> None:
    if sys.version_info[:2] < OLDEST_PYTHON:
        _refuse_python(f"seqrepro needs Python {_dotted(OLDEST_PYTHON)} or later", OLDEST_PYTHON)
    if sys.version_info[:2] > NEWEST_PYTHON:
        _refuse_python(f"torch {TORCH} needs Python {_dotted(NEWEST_PYTHON)} or earlier", NEWEST_PYTHON)
    if venv.is_dir() and any(venv.iterdir()):
        if venv != Path(".venv") and not (venv / "pyvenv.cfg").is_file():
            sys.exit(f"{venv} holds other files than a virtual environment. Name another VENV.")
        _say(f"{venv} is incomplete, or its Python is unsuitable or gone. Making it again.")
    # With the environment activated, sys.executable is the very link that is about to be deleted.
    if subprocess.call([os.path.realpath(sys.executable), "-m", "venv", "--clear", str(venv)]):
        sys.exit(f"Could not make {venv}. Mend the cause above or name another PYTHON, and run make again.")


def _refuse_python(need: str, suitable: tuple) -> None:
    sys.exit(
        f"{need}, and {sys.executable} is {_dotted(sys.version_info)}. "
        f"Name another, as in: make reproduce PYTHON=python{_dotted(suitable)}"
    )


def _dotted(version: tuple) -> str:
    return f"{version[0]}.{version[1]}"


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
