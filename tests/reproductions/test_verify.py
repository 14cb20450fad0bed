"""A run is judged from made-up outputs, and then checked, bundled and exported as a user would."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reports import schema
from reports.build import build_report
from reports.files import load_results, save_results
from reports.private import without_paths
from reproductions.design.design import Claim, Design, Plot, Row, Table, Term, better
from reproductions.jobs import files
from reproductions.jobs.job import Job, JobContext
from reproductions.scoring.evidence import KEPT_ON_SUBSET, LENGTH_DROP, checksum, score_of
from reproductions.tasks.translation import scoring
from reproductions.tasks.translation.lengths import join_lines, joined_statistics, outputs_file
from reproductions.verdicts.copies import bundle_run
from reproductions.verdicts.figures import At, score_plot
from reproductions.verdicts.outcome import OnSubsets, Outcome
from reproductions.verdicts.tables import COST, TOKENIZED, keep, tabulate
from reproductions.verify import verify_run
from tests.support.cli import ROOT, cli

RUN = "made-up-demo"
LOCAL = (b"someone", b"pytest-", b"my corpus", b"other files")
REFERENCES = [
    " ".join(f"mot{word}" for word in row) for row in np.random.default_rng(0).integers(0, 99, (70, 9))
]


class Shelf:
    """As much of a store as judging reads."""

    def __init__(self, path):
        self.path, self.results = path, {}
        self.items = self.add(Job("items", "", "", {}), {"known": [n % 5 > 0 for n in range(70)]})
        lines = [json.dumps({"source": "word", "references": [line]}) for line in REFERENCES]
        files.write_lines(self.folder(self.items) / files.ITEMS, lines)
        (self.folder(self.items) / scoring.SCORING).write_text('["fr", null]')

    def folder(self, job):
        return self.path / "jobs" / job.name

    def result(self, job):
        return self.results[job]

    def add(self, job, result=None):
        self.folder(job).mkdir(parents=True, exist_ok=True)
        self.results[job] = result
        return job

    def output(self, share, seed):
        model = Job("train", "", "", {"share": share, "seed": seed}, extras={"kind": "made up"})
        self.add(model, {"pairs": 29_000, "valid_bleu": 30})
        inputs = {"items": self.items, "model-0": model}
        job = self.add(Job("decode", "", "", {"search": {"width": 4, "alpha": 1.0}}, inputs))
        context = JobContext(
            self.folder(job),
            inputs={"items": self.folder(self.items)},
            input_results={"items": self.result(self.items)},
        )
        return self.add(job, scoring.evaluate(context, spoilt(share, seed), sentences_per_second=100.0))

    def joined(self, output):
        job = self.add(Job("join", "", "", {}, {**output.inputs, "output": output}))
        texts = {
            1: files.stored_lines(self.folder(output) / files.HYPOTHESES),
            2: join_lines(spoilt(0.4, 9), 2),
        }
        for count, lines in texts.items():
            files.write_lines(self.folder(job) / outputs_file(count), lines)
        counts = joined_statistics(texts, scoring.read_items({"items": self.folder(self.items)}))
        files.write_statistics(self.folder(job), counts)
        return self.add(
            job, {"scores": {key: float(score_of(rows.sum(0), key)) for key, rows in counts.items()}}
        )


def spoilt(share, seed):
    random = np.random.default_rng([seed, round(100 * share)])
    return [
        " ".join("x" if random.random() < share else word for word in line.split()) for line in REFERENCES
    ]


def first_half(outcome):
    return np.arange(70) < 35


def second_half(outcome):
    return ~first_half(outcome)


def design_on(shelf):
    good, bad = ([shelf.output(share, seed) for seed in (1, 2, 3)] for share in (0.1, 0.3))
    joined = shelf.joined(good[0])
    derived = {
        "half": OnSubsets(TOKENIZED.key, [first_half]),
        "drop": OnSubsets(LENGTH_DROP, [first_half, second_half]),
        "constant": lambda outcome, job: 7.0,
    }
    (shelf.folder(joined) / files.COPIES).write_text(
        '{"item": 0, "source": "trained on", "target": "mot1"}\n'
    )
    alignment = schema.Alignment(source=["word"], target=["mot1"], weights=[[1.0]])
    files.write_lines(shelf.folder(good[0]) / files.ALIGNMENTS, [alignment.model_dump_json()] * 70)

    points = {At("Ours", x, TOKENIZED.key): jobs for x, jobs in enumerate((bad, good))}
    drawn = schema.LineFigure(
        id="drawn", title="Drawn", x_label="x", y_label="y", series=[schema.Series(label="a", x=[0], y=[1])]
    )
    aligned = schema.AlignmentFigure(id="alignments", title="Alignments", panels=[alignment])
    figures = [
        score_plot("means", points, "interval", title="Means", x_label="x", y_label="y"),
        Plot("drawn", {"good": good}, lambda outcome, ran: drawn),
        Plot("alignments", {"good": good}, lambda outcome, ran: aligned),
        Plot("absent", {"absent": None}, lambda outcome, ran: drawn),
    ]
    kept = [Term(1, good, first_half), Term(-1, bad, first_half)]
    return Design(
        [
            Row("good", "Good", good, borrowed={"kept_2": joined}, derived=derived),
            Row("from=/home/someone/bad", "Bad", bad, only_mean=True),
            Row("absent", "Not run"),
        ],
        [Table("scores", "Scores", ["good", "from=/home/someone/bad", "absent"], [TOKENIZED, COST])],
        [
            Claim("good-wins", "Good wins.", better(good, bad)),
            Claim("keeps-more", "Good keeps more.", kept, metric=KEPT_ON_SUBSET),
            Claim("not-run", "It was not run.", better(good, None)),
        ],
        figures,
    )


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    shelf = Shelf(tmp_path_factory.mktemp("store"))
    design, folder = design_on(shelf), shelf.path / RUN
    command = ["seqrepro", "made-up", "--data", str(shelf.path / "my corpus" / "train.en")]
    outcome, sizes = Outcome(shelf, "translation", shelf.items), {"train": 29_000, "test": 70}
    outcome.evidence.sizes = sizes
    results = schema.Results(
        paper="made-up",
        title="Made up",
        citation="",
        task="translation",
        scale="demo",
        dir=str(folder),
        data=schema.Data(name="corpus", synthetic=False, langs=["en", "fr"], sizes=sizes),
        warnings=[f"{shelf.path}/my corpus/other files/train.fr and /srv/someone/x.en differ."],
        **tabulate(design, outcome, folder),
        test=schema.EvaluationSet(items=files.ITEMS),
        provenance=schema.Provenance(
            command=command,
            settings={},
            seeds=[1, 2, 3],
            data_checksums={},
            commit=None,
            versions={},
            hardware="",
            finished="2026-01-01T00:00:00+00:00",
            seconds=1,
            job_seconds=1,
        ),
    )
    keep((shelf.folder(shelf.items) / files.ITEMS).read_bytes(), folder, files.ITEMS)
    save_results(results, folder)
    return folder


@pytest.fixture
def run(built, tmp_path):
    return shutil.copytree(built.parent, tmp_path / "runs") / RUN


@pytest.fixture(scope="module")
def rendered(built, tmp_path_factory):
    return build_report(shutil.copytree(built.parent, tmp_path_factory.mktemp("pages") / "runs") / RUN).parent


def edit(path, change):
    stored = json.loads(path.read_text())
    change(stored)
    path.write_text(json.dumps(stored))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_verifies_without_torch_and_says_what_it_cannot_show(built):
    script = (
        "import sys, reproductions\n"
        "status = reproductions.main(['verify', sys.argv[1], '--json'])\n"
        "print(status, 'torch' in sys.modules, file=sys.stderr)"
    )
    done = subprocess.run([sys.executable, "-c", script, built], cwd=ROOT, capture_output=True, text=True)
    assert done.stderr == "0 False\n"
    found = json.loads(done.stdout)
    assert found["ok"] and found["checked"] == {"outputs": 7, "rows": 3, "claims": 2, "curves": 1}
    assert "constant, sentences_per_second." in " ".join(found["unchecked"])


def test_a_row_has_every_seed_and_a_cost_that_is_counted(built):
    first, mean = json.loads((built / "results.json").read_text())["rows"][:2]
    assert first["seed_numbers"] == [1, 2, 3] and first["seed_scores"][0] == first["scores"]
    assert mean["scores"]["bleu"] == pytest.approx(np.mean([seed["bleu"] for seed in first["seed_scores"]]))
    assert first["scores"]["decoder_steps"] == 4 * (9 + 1)
    assert (built / first["copies"]).is_file()
    assert files.stored_lines(built / "hypotheses/good.3.txt") == spoilt(0.1, 3)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda r: r["rows"][0]["scores"].update(chrf=29.9), "Row good: scores.chrf is 29.9, and should be"),
        (lambda r: r["rows"][0]["scores"].update(drop=1), "Row good: scores.drop is 1"),
        (lambda r: r["rows"][0]["seed_scores"][2].update(bleu=1), "Row good: seed_scores[2].bleu is 1"),
        (lambda r: r["rows"][1]["intervals"].update(bleu_tokenized=[0, 99]), "intervals.bleu_tokenized[0]"),
        (lambda r: r["rows"][3].update(scores={"bleu": 50}), "Row absent: scores"),
        (lambda r: r["claims"][0].update(verdict="contradicted"), "is contradicted, and should be holds"),
        (lambda r: r["claims"][1].update(margin=50), "Claim keeps-more: margin is 50"),
        (lambda r: r["claims"][1].update(interval=[1, 2]), "Claim keeps-more: interval[1] is 2"),
        (lambda r: r["claims"][2].update(verdict="holds"), "Claim not-run: verdict is holds"),
        (lambda r: r["claims"].pop(1), "Claim keeps-more is missing"),
        (lambda r: r["figures"][0]["series"][0].update(y=[1, 2]), "Figure means, series Ours: y[0] is 1"),
        (lambda r: r["figures"][1]["series"][0].update(y=[2]), "Figure drawn: its numbers"),
        (lambda r: r["claims"][0].update(bounds=[-5, None]), "Claim good-wins: bounds[0] is -5"),
        (lambda r: r["rows"][0].update(hypotheses=r["rows"][2]["hypotheses"]), "Row good: hypotheses is"),
        (lambda r: r["rows"][0].update(beam=12), "Row good: beam is 12, and should be 4"),
        (lambda r: r["data"]["sizes"].update(train=70, test=29_000), "sizes.train is 70"),
    ],
)
def test_a_number_that_was_changed_by_hand_is_named(run, change, named):
    edit(run / "results.json", change)
    cli("verify", run).refuses(named, status=1)


@pytest.mark.parametrize("copy", ["hypotheses/good.2.txt", "hypotheses/join-*-joined-2.txt"])
def test_a_changed_line_is_found_even_if_its_checksum_is_changed_too(run, copy):
    (path,) = run.glob(copy)
    lines, name = files.stored_lines(path), f"hypotheses/{path.name}"
    files.write_lines(path, [*lines[:4], "autre chose", *lines[5:]])
    cli("verify", run).refuses(f"{name} has changed", status=1)
    edit(run / "evidence.json", lambda e: e["checksums"].update({name: checksum(path.read_bytes())}))
    cli("verify", run).refuses(name, "first on line 5", status=1)


def test_text_that_is_not_utf8_is_named_even_if_its_checksum_is_changed_too(run):
    path = run / "hypotheses/good.txt"
    path.write_bytes(b"\xe9" + path.read_bytes())
    edit(
        run / "evidence.json",
        lambda e: e["checksums"].update({"hypotheses/good.txt": checksum(path.read_bytes())}),
    )
    cli("verify", run).refuses("good.txt is not valid UTF-8", status=1)


@pytest.mark.parametrize(
    "name", ["tables/scores.csv", "tables/scores.md", "tables/scores.tex", "report.md", "report.html"]
)
def test_a_number_that_was_changed_in_a_rendered_table_is_named(rendered, name, tmp_path):
    run = shutil.copytree(rendered, tmp_path / "moved")
    assert verify_run(run, rescore=False).ok
    score = f"{load_results(run).rows[1].scores['bleu_tokenized']:.2f}"
    (run / name).write_text((run / name).read_text().replace(score, "99.99"))
    cli("verify", run).refuses(name, status=1)


def test_each_side_of_a_claim_is_stored_with_its_rows_name(built):
    assert load_results(built).claims[0].compared_names == ("Good", "Bad")


@pytest.mark.parametrize(
    ("given", "text", "public"),
    [
        ([], "It read /home/ada/My Data/train.en and ~/a b/c.fr.", "It read train.en and c.fr."),
        ([], "In 'C:\\Users\\Ada L\\x.tsv', wmt14/full has 3/4.", None),
        (
            [],
            "Peaks of 0.78 / 0.98 on wmt14/full, or ada/cnn.",
            "Peaks of 0.78 / 0.98 on wmt14/full, or ada/cnn.",
        ),
        (["--data", "clients/big firm/a.tsv"], "See clients/big firm/a.tsv and ../x/b.", "See a.tsv and b."),
    ],
)
def test_a_path_is_cut_to_its_last_name(built, given, text, public):
    results = load_results(built)
    results.warnings, results.provenance.command = [text], given
    (warning,) = without_paths(results).warnings
    assert warning == public if public else "Ada" not in warning


@pytest.mark.parametrize("name", ["counts.npz.xz", "evidence.json", "items.jsonl", "hypotheses/good.3.txt"])
def test_a_missing_or_cut_file_is_named(run, name):
    content = (run / name).read_bytes()
    (run / name).write_bytes(content[: len(content) // 2])
    cli("verify", run).refuses(name, status=1)
    (run / name).unlink()
    cli("verify", run).refuses(name, status=1)


def test_results_of_an_earlier_release_say_what_they_lack():
    (folder,) = (ROOT / "tests/stored/format-1/runs").glob("cho2014-*")
    cli("verify", folder).refuses("earlier release", "per-item counts", status=1)


def test_report_complains_of_a_changed_score_and_does_not_export_it(run, tmp_path):
    edit(run / "results.json", lambda r: r["rows"][1]["scores"].update(bleu_tokenized=29.9))
    complaint = "scores.bleu_tokenized is 29.9"
    cli("report", "--out", run.parent, "--export", tmp_path / "results").refuses(complaint, "left out")
    assert complaint in (run / "report.html").read_text() and not (tmp_path / "results").exists()


def test_a_bundle_verifies_and_renders_without_its_store(run, tmp_path):
    before = contents(run.parent)
    answer = cli("report", "--out", run.parent, "--bundle", tmp_path / "bundle", "--json").json
    assert contents(run.parent) == before
    for path, content in contents(tmp_path / "bundle").items():
        content += path.relative_to(tmp_path).as_posix().encode()
        assert not [word for word in (b"trained on<", b'"trained on', *LOCAL) if word in content], path
    shutil.rmtree(run.parent)
    moved = Path(shutil.move(answer["bundles"][0], tmp_path / "elsewhere" / RUN))
    assert verify_run(moved).checked["outputs"] == 7 and verify_run(moved).ok
    assert cli("report", "--out", moved.parent).status == 0
    assert "left out" not in (moved / "report.html").read_text()
    (moved / "hypotheses/good.2.txt").unlink()
    cli("report", "--out", moved.parent).refuses("good.2.txt is missing")


@pytest.mark.parametrize(
    ("change", "kept"),
    [
        ({"data": {"sizes": {"train": 70}}}, set()),  # as under `evaluate --split train`
        ({"task": "captioning", "data": {"own": True}}, {"good.txt", "good.2.txt", "good.3.txt"}),
    ],
)
def test_a_bundle_leaves_out_outputs_that_are_training_text(run, tmp_path, change, kept):
    def as_changed(results):
        results.update(change | {"data": results["data"] | change["data"]})
        results["rows"][2]["models"] = []  # a control, such as the nearest neighbour

    def with_controls(evidence):
        for output in evidence["outputs"].values():
            if not output["texts"].get("hypotheses.txt", "").startswith("hypotheses/good"):
                output["models"] = []

    edit(run / "results.json", as_changed)
    edit(run / "evidence.json", with_controls)
    bundle = bundle_run(run, tmp_path / "bundle" / RUN)
    assert {path.name for path in bundle.glob("hypotheses/*")} == kept
    assert (bundle / "items.jsonl").exists() == bool(kept)


def test_an_export_of_a_read_only_store_verifies_and_holds_no_text_or_path(run, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # permissions do not bind root
    before, export = contents(run.parent), tmp_path / "results"
    assert cli("report", "--out", run.parent, "--export", export).status == 0
    monkeypatch.undo()
    assert contents(run.parent) == before
    exported = contents(export)
    for path, content in exported.items():
        if path.suffix in (".json", ".md"):
            assert not [word for word in (b"mot1", *LOCAL) if word in content], path
    found = verify_run(export / RUN)
    assert found.ok and found.checked["claims"] == 2 and "holds no text" in found.unchecked[0]
    pages = cli("report", "--out", export, "--bundle", tmp_path / "pages", "--json").json["pages"]
    assert "Good wins." in Path(pages[0]).read_text() and contents(export) == exported


@pytest.mark.parametrize("flag", ["--export", "--bundle"])
def test_a_copy_never_replaces_its_run(run, flag):
    before = contents(run.parent)
    cli("report", "--out", run.parent, flag, run / "..").refuses("a folder of its own")
    assert contents(run.parent) == before
