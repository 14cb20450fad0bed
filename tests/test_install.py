"""`make install` for a stand-in project, against indexes on loopback whose torch is one line."""

import os
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[1]
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import shutil
def build_editable(folder, *_, **__):
    return shutil.copy("project-1-py3-none-any.whl", folder).rpartition("/")[2]
"""

pytestmark = [
    pytest.mark.skipif(not shutil.which("make"), reason="needs make"),
]


def write_wheel(folder, name, version, requires=""):
    folder.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({version!r})")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, served, asked = tmp_path_factory.mktemp("project"), tmp_path_factory.mktemp("indexes"), []
    (folder / "scripts").mkdir()
    for name in ("Makefile", "scripts/install.py"):
        shutil.copy(ROOT / name, folder / name)
    for name, text in {
        "pyproject.toml": PYPROJECT,
        "backend.py": BACKEND,
        "constraints.txt": "torch==1",
    }.items():
        (folder / name).write_text(text)
    write_wheel(folder, "project", "1", "Requires-Dist: torch\n")
    for index, version in [("pypi", "1"), ("pypi", "2"), ("cpu", "1+cpu"), ("cpu", "2+cpu")]:
        write_wheel(served / index / "torch", "torch", version)

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=served)

        def log_message(self, *args):
            asked.append(self.path.split("/")[1])

    def make(*words, index="cpu", offline="0"):
        asked.clear()
        for installed in [*folder.glob(".venv/.installed"), *folder.glob(".venv/lib/*/*/torch-*/METADATA")]:
            shutil.rmtree(installed.parent) if installed.name == "METADATA" else installed.unlink()
        environment = {
            "PATH": os.environ["PATH"],
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_CACHE_DIR": "1",
            "PIP_INDEX_URL": f"{url}/pypi",
            "TORCH_INDEX": f"{url}/{index}",
            "SEQREPRO_OFFLINE": offline,
        }
        command = ["make", "install", f"PYTHON={sys.executable}", *words]
        return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)

    def torch():
        return subprocess.check_output([folder / ".venv/bin/python", "-Im", "torch"], text=True).strip()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield SimpleNamespace(folder=folder, make=make, asked=asked, torch=torch)
        server.shutdown()


@pytest.mark.parametrize(("minor", "need"), [(9, "Python 3.11 or later"), (15, "Python 3.14 or earlier")])
def test_an_unsuitable_python_is_refused_before_anything_is_made(project, minor, need):
    script = f"import runpy, sys; sys.version_info = (3, {minor}); sys.argv.pop(0); "
    python = f"{sys.executable} -c \"{script}runpy.run_path(sys.argv[0], run_name='__main__')\""
    refused = project.make(f"PYTHON={python}", "VENV=other")
    assert refused.returncode and need in refused.stderr and f"is 3.{minor}" in refused.stderr
    assert not (project.folder / "other").exists()


def test_a_folder_that_is_no_environment_is_never_cleared(project):
    assert "holds other files" in project.make("VENV=scripts").stderr
    assert (project.folder / "scripts" / "install.py").exists()


def test_a_half_made_environment_is_made_again_with_the_cpu_build(project):
    subprocess.run(
        [sys.executable, "-m", "venv", "--clear", "--without-pip", project.folder / ".venv"], check=True
    )
    made = project.make()
    assert made.returncode == 0 and "Making it again" in made.stderr and "Downloading" in made.stdout
    assert project.torch() == "1+cpu" and set(project.asked) == {"cpu"}


def test_the_usual_index_stands_in_when_that_of_the_cpu_build_fails(project):
    assert project.make(index="absent/cpu").returncode == 0
    assert project.torch() == "1" and set(project.asked) == {"absent", "pypi"}


def test_offline_asks_only_the_usual_index(project):
    assert project.make(offline="1").returncode == 0
    assert project.torch() == "1" and set(project.asked) == {"pypi"}
