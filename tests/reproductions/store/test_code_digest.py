"""Which jobs an edit marks. The edits are made in a copy of the source."""

import ast
import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from lightning_modules import syntax, systems
from reproductions.jobs import code_digest
from reproductions.jobs.code_digest import Code, path_of
from reproductions.jobs.job import with_dependencies
from reproductions.jobs.store import Store
from tests.support.cli import cli
from tests.support.filled_store import begin, chain, job, run

DATA, TRAIN, DECODE = chain()
PACKAGES = ("reproductions", "lightning_modules", "datamodules", "reports")


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    """The jobs of every paper."""
    jobs = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "unfinished", lambda self, given: jobs.extend(given) or [])
        assert (
            cli("all", "--scale", "demo", "--dry-run", "--out", tmp_path_factory.mktemp("plans")).status == 0
        )
    return list({(one.function, sort_of(one)): one for one in with_dependencies(jobs)}.values())


def sort_of(job):
    return job.kind, job.inputs.get("model-0", job).settings.get("system")


@pytest.fixture
def source(tmp_path, monkeypatch):
    for package in PACKAGES:
        ignore = shutil.ignore_patterns("__pycache__", "builtin")
        shutil.copytree(code_digest.ROOT / package, tmp_path / "copy" / package, ignore=ignore)
    monkeypatch.setattr(code_digest, "ROOT", tmp_path / "copy")
    return tmp_path / "copy"


def edit(path):
    """Gives every function and class of the file one more statement."""
    tree = ast.parse(path.read_text())
    for node in tree.body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            node.body += ast.parse("edited = True").body
    path.write_text(ast.unparse(tree))


def digests(jobs):
    code = Code()
    return {job: code.digest(job) for job in jobs}


def marked(jobs, *paths):
    before = digests(jobs)
    for path in paths:
        edit(path)
    return {sort_of(job) for job, digest in digests(jobs).items() if digest != before[job]}


def test_the_rules_and_the_jobs_name_code_that_exists(planned):
    named = [*code_digest.IGNORED, *code_digest.IGNORED_IN_TRAINING, *code_digest.READ_IN_TRAINING]
    assert [module for module in named if path_of(module.rstrip(".")) is None] == []
    nothing = Code().digest(job("none", function="reproductions.jobs.files:absent"))
    assert len(planned) > 10
    assert [
        one.function for one in planned if Code().digest(job("bare", None, one.function)) == nothing
    ] == []


def test_the_search_marks_every_decoding_and_no_training(planned, source):
    found = marked(planned, source / "lightning_modules/decoding/search.py")
    assert found >= {sort_of(one) for one in planned if one.kind in ("decode", "measure")}
    assert not {kind for kind, _ in found} & {"train", "prepare", "features", "items"}


@pytest.mark.parametrize("system", ["sutskever", "bahdanau", "show-and-tell"])
def test_a_network_marks_its_own_jobs_alone(planned, source, system):
    found = marked(planned, source / "lightning_modules" / f"{system.replace('-', '_')}.py")
    assert found >= {("train", system), ("decode", system)} and {one for _, one in found} == {system}


def test_shared_code_marks_the_jobs_that_use_it(planned, source):
    trainings = {sort_of(one) for one in planned if one.kind == "train"}
    assert marked(planned, source / "lightning_modules/training/optimizers.py") >= trainings
    lstm = marked(planned, source / "lightning_modules/layers/lstm.py")
    assert ("train", "sutskever") in lstm and ("train", "cho") not in lstm
    assert ("decode", "bahdanau") in marked(planned, source / "lightning_modules/kernels/recurrences.py")
    assert marked(planned, source / "datamodules/corpora/tmx.py") == {("prepare", None)}


def test_presentation_marks_nothing(planned, source):
    folders = ("reports", "reproductions/cli", "reproductions/runner", "reproductions/plan")
    folders += ("lightning_modules/inspection",)
    assert marked(planned, *(path for folder in folders for path in (source / folder).rglob("*.py"))) == set()


def test_place_comments_docstrings_and_layout_mark_nothing(planned, source):
    for path in (source / "lightning_modules").rglob("*.py"):
        tree = ast.parse(path.read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                node.body[: bool(ast.get_docstring(node))] = [ast.Expr(ast.Constant("Other words."))]
        path.write_text(f"# A comment.\n{ast.unparse(tree)}\n", newline="\r\n")
    rewritten = digests(planned)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(code_digest, "ROOT", Path(code_digest.__file__).parents[2])
        assert rewritten == digests(planned)


FUNCTION = """
def run(context):
    if context:
        helper()
    return files.ITEMS
"""
HELPER = "LIMIT = 3\ndef helper(): return LIMIT\n"
FILES = "from reproductions.store import files\n"


def test_moving_a_definition_marks_nothing_and_changing_it_does(source):
    toy, folder = job("toy", function="reproductions.toy:run"), source / "reproductions"
    (folder / "toy.py").write_text(FILES + HELPER + FUNCTION)
    before = Code().digest(toy)
    (folder / "toy.py").write_text(FILES + FUNCTION + "from reproductions.moved import helper\n")
    (folder / "moved.py").write_text(HELPER + "def unused(): return 1\n")
    assert Code().digest(toy) == before
    for name, old, new in [
        ("moved.py", "3", "4"),
        ("toy.py", "    return", "        return"),
        ("store/files.py", "items.jsonl", "other.jsonl"),
    ]:
        (folder / name).write_text((folder / name).read_text().replace(old, new))
        assert before != (before := Code().digest(toy))


def test_a_digest_of_an_older_version_is_unknown_and_not_changed(store):
    run(store, [DATA])
    path = begin(store, TRAIN, {"checkpoints/step-1.ckpt": ""}) / "job.json"
    older = json.dumps(json.loads(path.read_text()) | {"code": "0123456789abcdef"})
    path.write_text(older)
    begin(store, TRAIN, {})
    assert json.loads(path.read_text())["code"] == Code().digest(TRAIN)
    path.write_text(older)
    store.finish(TRAIN, {}, 1.0)
    assert Store(store.path).outdated([TRAIN]) == []


def test_every_python_reads_source_alike():
    text = """
class Unit(Base, flag=True):
    def step(self, x: int = 1, /, *rest, width=None, **more) -> "Unit":
        match x:
            case [1, *_] | {"a": None}:
                return lambda: x[..., 1:, ::2]
        with open(f"{x!r:>{width}} é {x=}" "." f"{x:{width}.{2}f}") as one:
            return [y async for y in one if not y], {**more, 1: b"", 2: -1e3}
"""
    canonical = syntax.canonical(ast.parse(text))
    assert hashlib.sha256(canonical.encode()).hexdigest()[:16] == "dff6d8bf4128f939"


def test_a_plugin_marks_the_jobs_of_its_own_system(tmp_path, source, monkeypatch):
    from lightning_modules.plugins import load_plugin

    monkeypatch.setattr(systems, "_systems", dict(systems._systems))
    monkeypatch.setattr("lightning_modules.plugins._loaded", [])
    for name in ("mine", "yours"):
        (tmp_path / f"{name}.py").write_text(
            "from lightning_modules.settings import ModelSettings\n"
            "from lightning_modules.systems import register_system\n"
            "class Network:\n"
            "    def encoder(self): from lightning_modules import Bahdanau; return Bahdanau\n"
            "class Module: task, network_type, settings_type = 'translation', Network, ModelSettings\n"
            f"register_system({name!r}, Module)\n"
        )
        load_plugin(tmp_path / f"{name}.py")
    models = [job("train", system=name) for name in ("mine", "yours", "cho")]
    jobs = [*models, *(job("decode", {"model-0": model}) for model in models)]
    assert marked(jobs, tmp_path / "mine.py") == {("train", "mine"), ("decode", "mine")}
    assert ("train", "mine") in marked(jobs, source / "lightning_modules/bahdanau.py")


def test_outdated_jobs_stay_done_until_they_are_redone(store, source):
    run(store, [DECODE])
    edit(source / "lightning_modules/cho.py")
    later = Store(store.path)
    assert later.is_done(DECODE) and later.outdated([DECODE]) == [TRAIN, DECODE]
    assert run(Store(store.path, redo=["train"]), [DECODE]) == ["train"]
    assert Store(store.path).outdated([DECODE]) == [DECODE]


def test_a_job_that_two_versions_worked_on_is_outdated(store, source):
    run(store, [DATA])
    begin(store, TRAIN, {"checkpoints/step-1.ckpt": ""})
    edit(source / "lightning_modules/cho.py")
    later = Store(store.path)
    assert (
        later.resumed_threads(TRAIN) == 1 and Store(store.path, redo=["train"]).resumed_threads(TRAIN) is None
    )
    run(later, [TRAIN])
    assert Store(store.path).outdated([TRAIN]) == [TRAIN]


def test_a_network_marks_the_decoding_of_a_given_model_and_not_its_copy(source):
    copy = replace(job("copy"), extras={"systems": ["cho"]})
    decode = replace(job("decode", {"model-0": copy}), extras=copy.extras)
    assert marked([copy, decode], source / "lightning_modules/cho.py") == {("decode", None)}
