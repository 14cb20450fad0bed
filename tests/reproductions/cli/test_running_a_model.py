"""The device, the input, the length cap and the memory of the commands that run a stored model."""

import io
import json

import pytest
import torch

from lightning_modules.decoding import search
from reproductions.cli import decoding as devices
from reproductions.cli.decoding import arriving_lines
from tests.support.cli import ROOT, cli, settings

SENTENCE, TRANSLATION = "Where is the station?", "Où est la gare ?"


@pytest.fixture
def unfit_gpu(monkeypatch):
    """A card that torch sees, and cannot compute on."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "usable_gpus", lambda visible: ([], "A test on the GPU failed."))


def test_a_gpu_that_fails_its_test_is_named_and_the_cpu_translates(unfit_gpu):
    answer = cli("translate", "builtin:en-fr", stdin=SENTENCE)
    assert answer.lines == [TRANSLATION] and answer.err == "warning: A test on the GPU failed.\n"
    assert cli("translate", "builtin:en-fr", "--accelerator", "cpu", stdin=SENTENCE).err == ""


def test_asking_for_such_a_gpu_is_refused(unfit_gpu, tmp_path):
    (tmp_path / "source").write_text("a\n")
    (tmp_path / "lists").write_text("0 ||| le ||| ||| 0\n")
    for command in (
        ["translate", "builtin:en-fr"],
        ["caption", "--model", "builtin:en-fr", "--images", "a.jpg"],
        ["rescore", "builtin:en-fr", "--source", tmp_path / "source", "--nbest", tmp_path / "lists"],
    ):
        cli(*command, "--accelerator", "cuda").refuses("No GPU is usable. A test on the GPU failed.")


def test_a_gpu_that_passes_is_used_by_every_task_of_a_launcher(monkeypatch):
    monkeypatch.setattr(devices, "usable_gpus", lambda visible: ([("0", 2**30)], ""))
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_LOCALID", "1")
    assert [devices.prepared_device(name) for name in ("auto", "cuda", "cpu")] == ["cuda", "cuda", "cpu"]


@pytest.mark.parametrize("beam", [1, 12])
def test_outputs_that_reach_the_length_cap_are_counted(beam):
    answer = cli("translate", "builtin:en-fr", "--beam", beam, "--max-length", 3, stdin=f"{SENTENCE}\n\n")
    assert len(answer.lines[0].split()) <= 3 and answer.lines[1] == ""
    assert answer.err.startswith("warning: The search reached its length cap in 1 of 2 outputs")


def test_targets_far_longer_than_their_sources_are_written_whole(tmp_path):
    corpus = ROOT / "tests/cases/thai-cap"
    command = ["train", "bahdanau", "--scale", "demo", "--data", corpus, "--steps", 300, "--test"]
    command += [*settings(model__hidden=48, model__embedding=32), "--out", tmp_path, "--json"]
    model = cli(*command).json["model"]
    answer = cli("translate", model, stdin=(corpus / "test.en").read_bytes())
    references = (corpus / "test.th").read_text("utf-8").splitlines()
    assert (answer.lines, answer.err) == (references, "")

    capped = cli(*command, *settings(decoding__max_length=10))
    assert capped.status == 0
    results = [json.loads(path.read_bytes())["result"] for path in tmp_path.glob("jobs/decode-*/done.json")]
    scores = {result["length_cap"]["cut_short"]: result["scores"]["bleu"] for result in results}
    assert scores[0] == pytest.approx(100) and scores[len(references)] < 10


def test_running_out_of_memory_is_one_line(monkeypatch):
    monkeypatch.setattr(search, "best_continuations", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    answer = cli("translate", "builtin:en-fr", "--beam", 10_000, stdin=SENTENCE)
    answer.refuses("out of memory", "beam", status=1)
    assert answer.err.count("\n") == 1


@pytest.mark.parametrize(
    ("encoding", "line"),
    [
        ("Windows-1252", "Un garçon âgé de dix ans court à côté de sa sœur près de la rivière."),
        ("Windows-1254", "Küçük çocuk öğleden sonra arkadaşlarıyla dışarıda oynadığı için çok yorulmuş."),
    ],
)
def test_a_code_page_on_standard_input_is_read_and_named_once(encoding, line):
    stream = io.BytesIO(f"{line}\nplain\n{line}\n".encode(encoding) + "déjà\n".encode())
    with pytest.warns(UserWarning, match=encoding) as notes:
        assert sum(arriving_lines(stream), []) == [line, "plain", line, "déjà"]
    assert len(notes) == 1
