"""The notebook, with a few steps of training."""

import re

import nbformat
from nbclient import NotebookClient

from reproductions import load_results
from tests.support.cli import ROOT

NOTEBOOK = ROOT / "examples/lecture.ipynb"


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def test_it_is_committed_without_outputs_and_uses_only_public_names():
    cells = code_cells(nbformat.read(NOTEBOOK, 4))
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    code = "\n".join(cell.source for cell in cells)
    assert not re.search(r"\b(lightning_modules|datamodules|reproductions|reports)\.|\._", code)


def test_it_runs_and_shows_the_worked_example_the_trees_the_curves_and_a_verdict(monkeypatch, tmp_path):
    monkeypatch.setenv("LECTURE_STEPS", "10")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    for name in ("TMPDIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    notebook = NotebookClient(nbformat.read(NOTEBOOK, 4)).execute(cwd=tmp_path)
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    printed = "".join(output.get("text", "") for output in outputs)
    assert re.findall(r"BLEU +(\S+)", printed) == ["100.0", "50.0", "36.8", "0.0"]
    shown = [output.get("data", {}) for output in outputs]
    pages = [data["text/html"] for data in shown if "text/html" in data]
    trees = [page for page in pages if 'class="legend"' in page]
    assert len(trees) == 2 and "parts from the translation at step" in trees[0]
    assert sum("image/png" in data for data in shown) == 2

    [results] = tmp_path.glob("runs/*/results.json")
    claim = load_results(results).claims().set_index("id").loc["attention-helps"]
    assert claim.low <= claim.effect <= claim.high
    assert f"Verdict: {claim.verdict}" in printed
    assert any("attention-helps" in page and f"{claim.effect:.2f}" in page for page in pages)
    assert pages[-1].count("<td>attention</td>") == 3  # a score for each seed
