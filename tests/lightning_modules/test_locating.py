"""Models by name: the built-in one, and those of a Hub that runs on loopback."""

import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import ModelCard, constants

from datamodules import DataError
from lightning_modules import Translator
from lightning_modules.stored.cnn import encoder_revision, locate_encoder, pinned_encoder
from lightning_modules.stored.description import describe_model, locate_model
from lightning_modules.stored.model_folder import model_card
from lightning_modules.systems import system_named
from tests.support.cli import ROOT, cli

JOBS = ROOT / "tests/stored/format-1/runs/jobs"
MAIN, OLD = JOBS / "train-29700e65d297548a/model", JOBS / "train-2731b6ad7d2bfde6/model"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def commit_of(files):
    return hashlib.sha1(b"".join(files.values())).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """Has one repository, ada/model, whose revisions are `server.revisions`."""

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(path)
        if self.server.failing:
            return self.answer(400)
        if "/ada/model" not in path:
            return self.answer(404, **{"X-Error-Code": "RepoNotFound"})
        kind, revision, name = [*path.partition("/ada/model/")[2].split("/", 2), "", ""][:3]
        commits = {commit_of(files): name for name, files in self.server.revisions.items()}
        revision = commits.get(revision, revision or "main")
        if revision not in self.server.revisions:
            return self.answer(404, **{"X-Error-Code": "RevisionNotFound"})
        files = self.server.revisions[revision]
        commit = commit_of(files)
        digests = {file: hashlib.sha1(content).hexdigest() for file, content in files.items()}
        if kind == "resolve" and name in self.server.broken_files:
            return self.answer(400)
        if kind == "resolve":
            return self.answer(200, files[name], ETag=f'"{digests[name]}"', **{"X-Repo-Commit": commit})
        tree = [
            {"type": "file", "path": file, "size": len(files[file]), "oid": digests[file]} for file in files
        ]
        info = {"id": "ada/model", "sha": commit, "siblings": [{"rfilename": file} for file in files]}
        self.answer(200, json.dumps(tree if kind == "tree" else info).encode())

    do_HEAD = do_GET

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    others = {"model.py": b"raise SystemExit", "pytorch_model.bin": b"a pickle"}
    server.revisions = {"main": contents(MAIN) | others, "v1": contents(OLD), "other": others}
    server.requests, server.failing, server.broken_files = [], False, []
    url = f"http://127.0.0.1:{server.server_port}"
    getaddrinfo = socket.getaddrinfo

    def only_this_server(host, port, *rest, **options):
        if (host, port) != server.server_address:
            pytest.fail(f"a request went to {host}:{port}, and not to the test's own Hub")
        return getaddrinfo(host, port, *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_this_server)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setenv("SEQREPRO_OFFLINE", "0")
    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "data"))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_a_hub_model_translates_and_only_its_own_files_are_fetched(hub, tmp_path):
    assert cli("translate", "hf://ada/model", stdin="the dog").lines == Translator(MAIN).translate(
        ["the dog"]
    )
    folder = locate_model("hf://ada/model")
    assert contents(folder) == contents(MAIN) and folder.is_relative_to(tmp_path / "data")
    assert not [path for path in hub.requests if path.endswith((".py", ".bin"))]


def test_a_revision_is_another_model(hub):
    assert contents(locate_model("hf://ada/model@v1")) == contents(OLD) != contents(MAIN)


def test_a_cnn_keeps_its_revision_when_the_hub_moves_on(hub, tmp_path, monkeypatch):
    old, new = (
        {"config.json": b"{}", "preprocessor_config.json": b"{}", "model.safetensors": weights}
        for weights in (b"old", b"new")
    )
    hub.revisions = {"main": new, "v1": old}
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home"))
    pinned = pinned_encoder("ada/model@v1", encoder_revision("ada/model@v1"))
    assert pinned == f"ada/model@{commit_of(old)}"

    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path / "another machine"))
    assert contents(locate_encoder("ada/model")) == new and contents(locate_encoder(pinned)) == old
    assert locate_encoder(pinned).is_relative_to(tmp_path / "another machine")
    assert not (tmp_path / "home").exists()

    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    hub.requests.clear()
    assert contents(locate_encoder(pinned)) == old and hub.requests == []
    with pytest.raises(DataError, match="hf download ada/model --revision v2"):
        locate_encoder("ada/model@v2")


def test_offline_only_what_was_fetched_before_is_found(hub, monkeypatch):
    folder = locate_model("hf://ada/model")
    monkeypatch.setenv("SEQREPRO_OFFLINE", "1")
    hub.requests.clear()
    assert locate_model("hf://ada/model") == folder
    cli("translate", "hf://ada/model@v1").refuses("hf://ada/model@v1", "SEQREPRO_OFFLINE")
    assert hub.requests == []


def test_a_failing_hub_is_named_unless_the_model_is_here(hub):
    folder = locate_model("hf://ada/model")
    hub.failing = True
    assert locate_model("hf://ada/model") == folder
    cli("translate", "hf://ada/model@v1").refuses("download failed")


def test_a_download_that_fails_halfway_is_named_and_then_completed(hub):
    hub.broken_files = ["weights.safetensors"]
    cli("translate", "hf://ada/model").refuses("download failed")
    hub.broken_files = []
    assert contents(locate_model("hf://ada/model")) == contents(MAIN)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hf://ada/absent", "hf auth login"),
        ("hf://ada/model@v9", "no revision 'v9'"),
        ("hf://ada/model@other", "no model.json"),
        ("hf://ada", "hf://USER/REPO"),
        ("hf://ada/a model", "repository's name"),
        ("builtin:../inspection", "no built-in model"),
    ],
)
def test_a_wrong_name_gets_its_cause(hub, name, cause):
    with pytest.raises(DataError, match=cause):
        describe_model(name)


def test_a_path_is_always_a_folder():
    assert locate_model(Path("builtin:en-fr")) == Path("builtin:en-fr")


@pytest.mark.parametrize(
    ("system", "langs", "task", "codes"),
    [("cho", ["no", "pt_BR"], "translation", ["no", "pt"]), ("show-and-tell", [], "image-to-text", [])],
)
def test_the_hub_can_read_a_card(system, langs, task, codes):
    card = ModelCard(model_card(system_named(system), langs, 1234))
    assert (card.data.pipeline_tag, card.data.language) == (task, codes)
    assert system in card.text and "1,234" in card.text
