import subprocess
import sys

from lightning_modules import Translator
from lightning_modules.stored.description import locate_model
from tests.support.cli import ROOT


def printed_by(program, stdin=b""):
    command = [sys.executable, "-c", program]
    done = subprocess.run(command, input=stdin, capture_output=True, cwd=ROOT, check=True)
    return done.stdout.decode().splitlines()


def test_it_translates_without_the_libraries_that_train_draw_or_download():
    program = (
        "import sys, reproductions; reproductions.main(['translate', 'builtin:en-fr']); print(*sys.modules)"
    )
    translation, modules = printed_by(program, b"Where is the station?")
    assert translation == "Où est la gare ?"
    heavy = "lightning torchmetrics datasets wandb pandas scipy sympy matplotlib jinja2 sacremoses httpx"
    assert {*heavy.split(), "torch._dynamo"} & set(modules.split()) == set()


def test_the_help_of_the_commands_that_run_a_model_imports_no_torch():
    calls = "; ".join(f"main(['{command}', '--help'])" for command in ("translate", "caption", "rescore"))
    *lines, modules = printed_by(f"import sys; from reproductions import main; {calls}; print(*sys.modules)")
    assert sum(line.lstrip().startswith("--accelerator") for line in lines) == 3
    assert "torch" not in modules.split()


def test_a_sentence_typed_without_its_capital_and_full_stop_translates_alike():
    sentences = ["The black cat sat on the mat.", "the black cat sat on the mat"]
    written, typed = Translator("builtin:en-fr").translate(sentences)
    assert typed == written and "chat noir" in typed


def test_it_is_small_and_credits_its_data():
    folder = locate_model("builtin:en-fr")
    assert sum(path.stat().st_size for path in folder.iterdir()) < 8_000_000
    assert "www.manythings.org/anki and tatoeba.org" in (folder / "README.md").read_text("utf-8")
