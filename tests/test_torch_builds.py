"""Which build of torch the installer takes, on faked machines. No program is really started."""

import platform
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from datamodules.storage.download import offline

ROOT = Path(__file__).parents[1]
INSTALLER = runpy.run_path(str(ROOT / "scripts" / "install.py"))
CAPABILITIES = {
    "K80": "3.7",
    "GTX 1080": "6.1",
    "V100": "7.0",
    "T4": "7.5",
    "A100": "8.0",
    "RTX 4090": "8.9",
    "RTX 5090": "12.0",
    "unknown": "[N/A]",
}


@pytest.fixture
def install(monkeypatch, capsys):
    """Gives the indexes that were asked for torch, what was said, and whether the installer stopped."""
    monkeypatch.delenv("SEQREPRO_OFFLINE")
    monkeypatch.delenv("TORCH_INDEX", raising=False)

    def install(*cards, driver=None, devices=(), macos=None, processor="x86_64", unreachable=None):
        indexes = []

        def pip(command, **_):
            if "install" not in command:
                return 0
            url = command[command.index("-i") + 1] if "-i" in command else "pypi"
            indexes.append(url.removeprefix("https://download.pytorch.org/whl/"))
            return int(indexes[-1] == unreachable)

        def nvidia_smi(command, **_):
            field = command[1].removeprefix("--query-gpu=")
            if driver is None:
                raise FileNotFoundError
            if not cards or (field == "compute_cap" and driver < 500):
                raise subprocess.CalledProcessError(2, command)
            answers = {
                "name": cards,
                "driver_version": [f"{driver}.82.07" for _ in cards],
                "compute_cap": [CAPABILITIES[card] for card in cards],
            }
            return "".join(f"{answer}\n" for answer in answers[field]).encode()

        with monkeypatch.context() as machine:
            machine.setattr(sys, "platform", "darwin" if macos else "linux")
            machine.setattr(platform, "machine", lambda: processor)
            machine.setattr(platform, "mac_ver", lambda: (macos, ("", "", ""), processor))
            machine.setattr(shutil, "which", lambda name: name != "nvidia-smi" or driver is not None)
            machine.setattr(Path, "exists", lambda path: str(path) in devices)
            machine.setattr(subprocess, "call", pip)
            machine.setattr(subprocess, "check_output", nvidia_smi)
            try:
                INSTALLER["main"](Path(".venv"), ".")
            except SystemExit as refusal:
                return SimpleNamespace(indexes=indexes, said=str(refusal), stopped=True)
        return SimpleNamespace(indexes=indexes, said=capsys.readouterr().err, stopped=False)

    return install


@pytest.mark.parametrize(
    ("cards", "driver", "index", "phrase"),
    [
        (["T4"], 580, "pypi", "CUDA 13.0"),
        (["RTX 5090"], 590, "pypi", "CUDA 13.0"),
        (["V100"] * 8, 580, "cu126", "CUDA 12.6"),
        (["GTX 1080"], 535, "cu126", "CUDA 12.6"),
        (["RTX 4090"], 575, "cu126", "CUDA 12.6"),
        (["A100"], 525, "cu126", "CUDA 12.6"),
        (["A100", "V100"], 580, "cu126", "CUDA 12.6"),
        (["GTX 1080", "RTX 5090"], 580, "pypi", "The GTX 1080 needs another build (TORCH_INDEX=cu126)"),
        (["RTX 5090"], 570, "cpu", "The RTX 5090 needs driver 580 or later, and this is 570"),
        (["V100"], 470, "cpu", "needs 525 or later"),
        (["K80"], 535, "cpu", "fits the K80 (compute capability 3.7)"),
        (["unknown"], 580, "pypi", "did not describe the cards"),
        ([], 580, "pypi", "did not describe the cards"),
    ],
)
def test_the_build_fits_the_cards_and_the_driver(install, cards, driver, index, phrase):
    installed = install(*cards, driver=driver)
    assert installed.indexes[0] == index and phrase in installed.said and not installed.stopped


def test_arm_builds_have_no_code_for_older_cards(install):
    assert install("T4", driver=580, processor="aarch64").indexes[0] == "cpu"
    assert install("A100", driver=580, processor="aarch64").indexes[0] == "pypi"


@pytest.mark.parametrize(
    ("devices", "index"), [([], "cpu"), (["/dev/kfd"], "cpu"), (["/dev/nvidiactl"], "pypi")]
)
def test_only_an_nvidia_device_is_a_reason_to_fetch_nvidias_libraries(install, devices, index):
    assert install(devices=devices).indexes[0] == index


def test_a_build_that_cannot_use_the_card_never_stands_in(install):
    failed = install("V100", driver=580, unreachable="cu126")
    assert failed.stopped and failed.indexes == ["cu126"] and "whl/cu126" in failed.said


@pytest.mark.parametrize(
    ("macos", "processor", "phrase"), [("15.1", "x86_64", "Intel Macs"), ("13.6.1", "arm64", "macOS 14")]
)
def test_a_mac_without_a_build_is_told_why_before_anything_is_fetched(install, macos, processor, phrase):
    refused = install(macos=macos, processor=processor)
    assert refused.stopped and not refused.indexes and phrase in refused.said


@pytest.mark.parametrize("macos", ["14.0", "26.1"])
def test_a_recent_mac_takes_the_usual_build(install, macos):
    assert install(macos=macos, processor="arm64").indexes == ["pypi"]


@pytest.mark.parametrize("index", ["pypi", "cu126", "http://127.0.0.1/simple"])
def test_torch_index_overrides_the_choice(install, monkeypatch, index):
    monkeypatch.setenv("TORCH_INDEX", index)
    assert install().indexes[0] == index


@pytest.mark.parametrize("setting", ["", "0", "Off", "no", "false", "1", " yes "])
def test_offline_means_what_it_means_to_the_commands(install, monkeypatch, setting):
    monkeypatch.setenv("SEQREPRO_OFFLINE", setting)
    assert install().indexes[0] == ("pypi" if offline() else "cpu")


def test_the_installer_describes_the_pinned_torch():
    assert f"torch=={INSTALLER['TORCH']}" in (ROOT / "constraints.txt").read_text().splitlines()
    if torch.__version__.partition("+")[0] != INSTALLER["TORCH"]:
        pytest.skip("needs the pinned torch")
    for build in INSTALLER["CUDA_BUILDS"]:
        assert build.capabilities == torch.cuda.PYTORCH_RELEASES_CODE_CC[build.cuda]
