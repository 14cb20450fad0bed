"""Makes or mends a virtual environment, and installs the project in it: install.py VENV REQUIREMENT.

Python 3.6 must get as far as saying that it is too old, so this file uses no newer syntax.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

OLDEST_PYTHON = (3, 11)
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd")


def main(venv: Path, requirement: str) -> int:
    python = str(venv / "bin" / "python")
    if not _is_usable(python):
        _make(venv)
    install = [python, "-m", "pip", "install", "--disable-pip-version-check", "-c", "constraints.txt"]
    index = torch_index()
    if index:
        _say(f"Taking torch from {index}. For GPUs that this machine does not show, add TORCH_INDEX=pypi.")
        # Its dependencies come with the project's, from pip's usual index.
        if subprocess.call([*install, "--no-deps", "--retries=1", "--timeout=15", "-i", index, "torch"]):
            _say(
                "That failed, so torch comes from pip's usual index. With CUDA's libraries it is several GB."
            )
    return subprocess.call([*install, "-e", requirement])


def torch_index() -> str:
    """Empty for the index that pip is configured with. Only on Linux does PyPI's torch bring CUDA along."""
    chosen = os.environ.get("TORCH_INDEX", "")
    offline = os.environ.get("SEQREPRO_OFFLINE", "").strip().lower() not in ("", "0", "false", "no", "off")
    if offline or chosen == "pypi":
        return ""
    has_gpu = shutil.which("nvidia-smi") or any(Path(device).exists() for device in _GPU_DEVICES)
    return chosen or (CPU_INDEX if sys.platform == "linux" and not has_gpu else "")


def _is_usable(python: str) -> bool:
    check = f"import sys, pip._internal.cli.main; sys.exit(sys.version_info < {OLDEST_PYTHON})"
    return bool(shutil.which(python)) and not subprocess.call(
        [python, "-c", check], stderr=subprocess.DEVNULL
    )


def _make(venv: Path) -> None:
    if sys.version_info < OLDEST_PYTHON:
        needed, found = (".".join(map(str, version[:2])) for version in (OLDEST_PYTHON, sys.version_info))
        sys.exit(
            f"seqrepro needs Python {needed} or later, and {sys.executable} is {found}. "
            f"Name another, as in: make reproduce PYTHON=python{needed}"
        )
    if venv.is_dir() and any(venv.iterdir()):
        if venv != Path(".venv") and not (venv / "pyvenv.cfg").is_file():
            sys.exit(f"{venv} holds other files than a virtual environment. Name another VENV.")
        _say(f"{venv} is incomplete, or its Python is too old or gone. Making it again.")
    # With the environment activated, sys.executable is the very link that is about to be deleted.
    if subprocess.call([os.path.realpath(sys.executable), "-m", "venv", "--clear", str(venv)]):
        sys.exit(f"Could not make {venv}. Mend the cause above or name another PYTHON, and run make again.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2]))
