"""The manual's links lead somewhere, its results verify, and the figures that it quotes are theirs."""

import re

import pytest

from reports.files import load_results, run_folders
from reproductions.verify import verify_run
from tests.support.cli import ROOT, cli

RESULTS = ROOT / "docs" / "results"
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").rglob("*.md")),
]

TABLE_1 = "sutskever2014-laptop-tatoeba-paper-recipe"
MODERN = "sutskever2014-laptop-tatoeba-baseline-claims-9acc09fe"
SIZES = "study-sutskever-laptop-baseline-59eb442e"
CROSSED = "reversal-laptop-paper-recipe-e25e6892"
JOINED = "bahdanau2015-laptop"
REMEDIES = "length-laptop-baseline-6dcc45ba"
_KEPT = "attention keeps {first:.1f}% of its BLEU and the fixed summary {second:.1f}%"
_PAPERS = "docs/papers.md"
# A page, a run, one of its claims, and the words in which the page quotes that claim's figures.
QUOTED = [
    (_PAPERS, MODERN, "beats-phrase-based", "five LSTMs score {first:.2f} against {second:.2f}"),
    (_PAPERS, MODERN, "rescoring-helps", "still gains {effect:.1f} BLEU"),
    (_PAPERS, TABLE_1, "reversal-helps", "gains {effect:.2f} BLEU (95% interval {low:.2f} to {high:.2f})"),
    (_PAPERS, TABLE_1, "beam-helps", "beam 12 gains {effect:.2f} ({low:.2f} to {high:.2f})"),
    ("README.md", JOINED, "attention-helps-more-on-long", _KEPT),
    (_PAPERS, JOINED, "attention-helps-more-on-long", _KEPT),
    (_PAPERS, JOINED, "long-training-helps", "by {effect:.1f} BLEU (95% interval {low:.1f} to {high:.1f})"),
    (_PAPERS, REMEDIES, "beam-raises-the-level", "It gains {effect:.1f} BLEU"),
    (_PAPERS, REMEDIES, "holds-to-20-words", "it keeps only {effect:.1f}% of its BLEU"),
    (_PAPERS, REMEDIES, "summary-falls-more-than-phrase-based", "no summary, keeps {first:.1f}%"),
    *(
        (_PAPERS, CROSSED, f"reversal-helps-{cell}", "| {effect:.2f} ({low:.2f} to {high:.2f}) |")
        for cell in ("sgd", "sgd-fan-in", "adam", "muon", "muon-deep-lstm")
    ),
    *(
        (_PAPERS, SIZES, f"data.max_pairs={pairs}-beats-phrase-based", "{first:.2f} against {second:.2f}")
        for pairs in ("7250", "null")
    ),
]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link) for page in PAGES for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page))
    ]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.relative_to(ROOT)}: {link}")
    assert links and not broken


@pytest.mark.parametrize("folder", run_folders(RESULTS), ids=lambda folder: folder.name)
def test_our_results_verify(folder):
    found = verify_run(folder)
    assert (found.problems, found.differences) == ([], [])
    assert found.checked["rows"] and found.checked["claims"]


@pytest.mark.parametrize(("page", "run", "claim_id", "words"), QUOTED)
def test_a_quoted_figure_is_that_of_its_run(page, run, claim_id, words):
    claim = next(claim for claim in load_results(RESULTS / run).claims if claim.id == claim_id)
    (first, second), (low, high) = claim.compared or (None, None), claim.interval
    quoted = words.format(first=first, second=second, effect=claim.effect, low=low, high=high)
    assert quoted in " ".join(prose(ROOT / page).split())


def test_the_quoted_control_is_that_of_its_run():
    rows = {row.id: row for row in load_results(RESULTS / JOINED).rows}
    one, four = (rows["rnnencdec-unjoined-joined"].scores[f"bleu_joined_{count}"] for count in (1, 4))
    assert f"it scores {one:.1f} on one and {four:.1f} on four" in prose(ROOT / _PAPERS)


def test_the_readmes_tables_are_the_default_runs():
    results, text = load_results(RESULTS / TABLE_1), prose(ROOT / "README.md")
    rows = {row.id: row for row in results.rows}
    table = ["forward-beam12-mean", "reversed-beam12-mean", "ensemble5-beam1", "ensemble2-beam12"]
    table += ["ensemble5-beam2", "ensemble5-beam12"]
    ours = re.findall(r"beam \d+ \| ([\d.]+) \| [\d.]+ \|", text)
    assert ours == [f"{rows[name].scores['bleu_tokenized']:.2f}" for name in table]
    for size in (1, 2, 5):
        cells = [rows[f"ensemble{size}-beam{beam}"] for beam in (1, 2, 12)]
        marks = ["**" * (cell.id == results.choice.row) for cell in cells]
        shown = [f"{mark}{cell.scores['bleu']:.2f}{mark}" for cell, mark in zip(cells, marks, strict=True)]
        assert f"| {size} | {' | '.join(shown)} |" in text


def test_one_command_opens_our_results_as_pages(tmp_path):
    cli("report", "--out", RESULTS, "--bundle", tmp_path / "pages")
    pages = [page.parent.name for page in sorted(tmp_path.glob("pages/*/report.html"))]
    assert pages and pages == [folder.name for folder in run_folders(RESULTS)]
    assert (tmp_path / "pages" / "index.html").is_file()
