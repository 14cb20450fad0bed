"""The peer's virtual environment, made on first use."""

import json
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

# The toolkit goes in without its own pins, which exclude this torch; then what it imports.
_PACKAGES = {
    "opennmt": (
        "OpenNMT-py==3.5.1",
        "configargparse tensorboard pyonmttok rapidfuzz pyahocorasick six numpy<2 ctranslate2 "
        "fasttext-wheel spacy",
    ),
}


def interpreter(toolkit: str, home: Path) -> Path:
    """The Python that runs `toolkit`."""
    if toolkit not in _PACKAGES:
        return Path(sys.executable)
    folder = home / "environments" / toolkit
    python, marker = folder / "bin" / "python", folder / "installed.json"
    our_packages = sysconfig.get_path("purelib")
    wanted = json.dumps([_PACKAGES[toolkit], our_packages])
    if marker.is_file() and marker.read_text(encoding="utf-8") == wanted:
        return python
    package, imports = _PACKAGES[toolkit]
    print(f"Installing {package} in {folder}", file=sys.stderr)
    venv.create(folder, clear=True, symlinks=True)
    # Our packages come last on its path, so that every toolkit runs the very same build of torch.
    its_packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (its_packages / "shared-torch.pth").write_text(our_packages + "\n", encoding="utf-8")
    pip = [str(python), "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
    for arguments in (imports.split(), ["--no-deps", package]):
        subprocess.run([*pip, *arguments], check=True, stdout=sys.stderr)
    marker.write_text(wanted, encoding="utf-8")
    return python
