import csv
import io
import math
import re
import shutil
import subprocess

import pytest
from PIL import Image

from datamodules.errors import DataError
from reports.build import build_all, build_index, build_report, export_scoreboard, export_summary
from reports.citations import bibtex
from reports.exports import table_exports
from reports.files import load_results, save_results
from reports.outputs import Item, thumbnails
from reports.schema import Column
from reports.scoreboard import headlines, marks, scoreboard
from reports.terminal import print_results
from tests.support.sample_results import editing, seeded_run, translation_run

RUN = "sutskever2014-laptop"
TABLE = [
    ["Phrase-based baseline", "", "33.30", "", ""],
    ["Single forward LSTM, beam 12", "25.41", "26.17", "24.91", "46.91"],
    ["Single reversed LSTM, beam 12", "29.41", "30.59", "28.91", "50.91"],
    ["Ensemble of 5 reversed LSTMs, beam 2", "31.88", "34.50", "31.38", "53.38"],
]
GRID_BLEU = ["27.08", "28.08", "28.91", "28.30", "29.30", "30.13", "30.38", "31.38", "32.21"]


def terminal(folder):
    stream = io.StringIO()
    print_results(load_results(folder), stream)
    return stream.getvalue()


def read(folder, name):
    return (folder / name).read_text("utf-8")


def cells(text, separator):
    return [[cell.strip(" \\") for cell in line.strip("|").split(separator)] for line in text.splitlines()]


def test_every_renderer_shows_the_same_table(built_store):
    folder = built_store / RUN
    page = read(folder, "report.html").split("<tbody>")[1].split("</tbody>")[0]
    tables = {
        "md": cells(read(folder, "tables/table1.md"), "|")[2:6],
        "tex": cells(
            read(folder, "tables/table1.tex").replace("raggedright", "").split("\\midrule\n")[1], "&"
        )[:4],
        "csv": [
            [row[key] for key in ("label", "bleu_tokenized", "published_bleu_tokenized", "bleu", "chrf")]
            for row in csv.DictReader(io.StringIO(read(folder, "tables/table1.csv")))
        ],
        "html": [re.findall(r">([^<>]*)</(?:bdi|td)>", row) for row in page.split("<tr>")[1:]],
    }
    assert tables == dict.fromkeys(tables, TABLE)
    assert read(folder, "tables/table1.md") in read(folder, "report.md")
    printed = [re.split(" {2,}", line.strip()) for line in terminal(folder).splitlines()]
    assert all(list(filter(None, row)) in printed for row in TABLE)


def test_every_renderer_shows_the_same_grid(built_store):
    folder = built_store / RUN
    texts = [read(folder, f"tables/grid.{kind}") for kind in ("md", "tex", "csv")]
    texts.append(terminal(folder).split("beam width")[1].split("Ours:")[0])
    texts.append(" ".join(re.findall("<b>([^<]*)</b>", read(folder, "report.html"))))
    for text in texts:
        assert re.findall(r"\b\d\d\.\d\d\b", text) == GRID_BLEU


def test_synthetic_data_is_named_wherever_a_score_goes(built_store):
    folder = built_store / "vinyals2015-demo"
    names = [
        "report.md",
        "report.html",
        "../index.html",
        *(f"tables/table1.{k}" for k in ("md", "tex", "csv")),
    ]
    for text in [terminal(folder), *(read(folder, name) for name in names)]:
        assert "shapes (synthetic)" in text


def test_the_index_leads_with_a_trained_model_even_when_a_control_scores_higher(tmp_path):
    with editing(translation_run(tmp_path, figures=False, grid=False)) as results:
        results.rows[0].scores = {"bleu_tokenized": 99}
    assert "<b>31.88</b>" in build_index(tmp_path).read_text("utf-8")


@pytest.mark.parametrize(
    ("keys", "first", "second", "best"),
    [
        (["per_word", "whole_greedy"], [100, 99.1], [100, 99.9], "Single reversed"),
        (["per_word", "whole_greedy"], [99.999, 99.1], [99.998, 99.9], "Single reversed"),
        (["bleu", "perplexity"], [30, 9], [30, 8], "Single reversed"),
        (["perplexity", "bleu"], [8, 20], [9, 30], "Single forward"),
    ],
)
def test_the_index_settles_a_tie_by_the_next_column_and_knows_which_way_is_better(
    tmp_path, keys, first, second, best
):
    with editing(translation_run(tmp_path, sentences=2, figures=False, grid=False)) as results:
        results.tables[0].columns = [Column(key=key, label=key) for key in keys]
        results.tables[0].rows = ["forward", "reversed"]
        for row, scores in zip(results.rows[1:3], (first, second), strict=True):
            row.scores = dict(zip(keys, scores, strict=True))
    assert f"Our leading row: <bdi>{best}" in build_index(tmp_path).read_text("utf-8")


def test_provenance_is_in_both_documents(built_store):
    for name in ("report.md", "report.html"):
        text = read(built_store / RUN, name)
        for fact in (
            "reproduce.py sutskever2014",
            "0123abc",
            "torch 2.13.0",
            "2 CPU cores",
            "tok:13a",
            "ab" * 32,
        ):
            assert fact in text


def test_a_wide_table_is_stacked_in_a_terminal_and_loses_no_number(built_store):
    folder = built_store / "vinyals2015-demo"
    text = terminal(folder)
    assert max(map(len, text.splitlines())) <= 80
    for row in load_results(folder).rows:
        assert all(
            f" {value:.2f}" in text for value in [*row.scores.values(), *row.published_scores.values()]
        )


def test_a_terminal_that_knows_only_ascii_gets_the_table(built_store):
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    print_results(load_results(built_store / RUN), stream)
    assert b"Ensemble size x beam width" in stream.buffer.getvalue()


def test_markdown_links_to_figures_that_exist(built_store):
    links = re.findall(r"!\[.*\]\((.*)\)", read(built_store / RUN, "report.md"))
    assert len(links) == 5
    for link in links:
        pdf = (built_store / RUN / link).with_suffix(".pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/Type3" not in pdf
        with Image.open(built_store / RUN / link) as image:
            assert len(image.getcolors(1 << 24)) > 50


def test_scores_that_are_not_numbers_are_left_blank(tmp_path):
    folder = translation_run(tmp_path, figures=False)
    with editing(folder) as results:
        for row in results.rows[1], results.rows[4]:
            row.scores = dict.fromkeys(row.scores, math.nan)
        results.training[0].valid_perplexity = math.inf
    build_report(folder)
    assert cells(read(folder, "tables/table1.md"), "|")[3] == [TABLE[1][0], "", "26.17", "", ""]
    assert not re.search(r"\b(nan|inf)\b", read(folder, "report.html").split("<script")[0])


def test_a_figure_is_redrawn_only_when_it_changed(tmp_path):
    folder = translation_run(tmp_path, grid=False)
    with editing(folder) as results:
        results.figures, results.training = results.figures[:1], []
    picture = folder / "figures" / "length.png"

    def drawn():
        build_report(folder)
        return picture.stat().st_ino, picture.stat().st_mtime_ns

    first = drawn()
    with editing(folder) as results:
        results.provenance.finished = "2026-01-01T00:00:00Z"
    assert drawn() == first
    with editing(folder) as results:
        results.figures[0].series[0].y[0] = 40
    assert drawn() != first
    with editing(folder) as results:
        results.figures[0].series[0].y.pop()
    with pytest.raises(DataError, match="figure 'length' cannot be drawn"):
        drawn()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("forward.txt", None, "cannot read forward.txt"),
        ("forward.txt", "one line\n", "forward.txt has 1 lines for 30 test items"),
        ("reversed.jsonl", "{", "reversed.jsonl is damaged"),
        ("copies.jsonl", "{", "copies.jsonl is damaged"),
        ("test.jsonl", "[", "test.jsonl is damaged"),
    ],
)
def test_a_damaged_output_file_costs_only_its_part_of_the_page(tmp_path, name, content, message):
    folder = translation_run(tmp_path, figures=False, grid=False)
    with editing(folder) as results:
        results.rows[1].copies, results.claims = "copies.jsonl", []
    if content is None:
        (folder / name).unlink()
    else:
        (folder / name).write_text(content)
    page = build_report(folder).read_text("utf-8")
    assert message in page
    assert "25.41" in page


def test_results_cannot_put_a_file_from_outside_the_store_on_the_page(tmp_path):
    folder = translation_run(tmp_path / "store", figures=False, grid=False)
    (tmp_path / "diary.txt").write_text("private words\n" * 30)
    with editing(folder) as results:
        results.rows[1].hypotheses = "../../diary.txt"
    page = build_report(folder).read_text("utf-8")
    assert "private words" not in page
    assert "lies outside the store" in page


def test_an_export_has_the_tables_and_no_folder_of_this_machine(tmp_path):
    folder = translation_run(tmp_path / "store", figures=False)
    with editing(folder) as results:
        results.departures.append("The corpus is /home/someone/data/train.en, and/or 1/2 of it.")
        results.warnings = ["A test sentence is in /home/someone/data/train.en too."]
        results.provenance.settings = {"lists": "/home/someone/my lists/a.nbest"}
    with editing(translation_run(folder.parent, "sutskever2014-other", figures=False, grid=False)) as results:
        results.scale, results.provenance.settings = "laptop", {"lists": None}
    text = export_summary(folder, tmp_path / "export").read_text("utf-8")
    assert "| Single forward LSTM, beam 12 | 25.41 | 26.17 |" in text
    assert "The corpus is train.en, and/or 1/2 of it." in text
    assert "this one has lists=a.nbest." in text
    assert "someone" not in text


def test_an_export_has_a_scoreboard_of_all_its_runs_and_opens_as_pages(built_store, paired_store, tmp_path):
    for folder in built_store / RUN, paired_store / "sutskever2014-wide":
        results = load_results(folder)
        results.test, results.figures, results.training = None, [], []
        for row in results.rows:
            row.hypotheses = row.alignments = row.copies = None
        save_results(results, tmp_path / folder.name)
    text = export_scoreboard(tmp_path).read_text("utf-8")
    assert re.findall("^## (.*)\n\n(\\w+ \\w+)", text, re.MULTILINE) == [
        ("The papers' claims", "Of 10"),
        ("The lecture's claims", "The one"),
        ("The claims of a reader's note", "The one"),
        ("Our own claims", "The one"),
    ]
    assert "| Reversing the source helps. | holds | tokenised BLEU | +5.40 (+4.60 to +6.20) | +4.42 |" in text
    assert "its own measure and its own scale" in text and "(sutskever2014-wide/README.md)" in text
    with Image.open(tmp_path / "scoreboard.png") as image:
        colours = {colour for _, colour in image.convert("RGB").getcolors(1 << 24)}
    assert {(0x14, 0x69, 0x3C), (0xB0, 0x26, 0x1E)} <= colours  # holds, and contradicted
    with Image.open(tmp_path / "headlines.png") as short:
        assert short.height < image.height / 2

    *pages, index = build_all(tmp_path, warnings={RUN: "Its model was trained again."})
    assert all(
        "25.41" in page.read_text("utf-8") and "left out" not in read(page.parent, page.name)
        for page in pages
    )
    warned = [
        "trained again" in path.read_text("utf-8")
        for path in [*pages, index, tmp_path / RUN / "results.json"]
    ]
    assert warned == [True, False, True, False]


def test_a_runs_headline_is_its_first_measured_claim_whatever_the_verdict(built_store):
    results = load_results(built_store / RUN)
    unmeasured = [claim for claim in results.claims if claim.effect is None]
    against = next(claim for claim in results.claims if claim.verdict == "contradicted")
    runs = {
        name: results.model_copy(update={"claims": claims})
        for name, claims in {"some": [*unmeasured, against, results.claims[0]], "none": unmeasured}.items()
    }
    (section,) = headlines(runs).sections
    assert unmeasured
    assert [(run.name, line.id) for run in section.runs for line in run.lines] == [("some", against.id)]


def test_the_scoreboard_names_settings_only_to_tell_two_runs_apart(tmp_path):
    folders = [seeded_run(tmp_path, f"width-{hidden}", hidden) for hidden in (64, 128, 256)]
    with editing(folders[2]) as results:
        results.data.name = "letters"
    board = scoreboard({folder.name: load_results(folder) for folder in folders})
    narrow, wide, on_letters = (run.title for run in board.sections[0].runs)
    assert "model.hidden=64" in narrow and "model.hidden=128" in wide
    assert "letters" in on_letters and "=" not in on_letters


def test_an_export_of_real_data_has_no_figure_of_its_sentences(paired_store, tmp_path):
    export_summary(paired_store / "sutskever2014-wide", tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["README.md", "study.png"]


def test_a_bar_keeps_zero_in_one_place_and_the_effects_in_proportion(built_store):
    holds, _, contradicted, not_run = (marks(claim) for claim in load_results(built_store / RUN).claims)
    assert holds == {"zero": 35, "low": 75, "ours": 85, "high": 95, "published": 90.2}
    assert contradicted == {"zero": 35, "low": 5, "ours": 15.4, "high": 25.9}
    assert not_run == {}


@pytest.mark.parametrize(
    ("citation", "data", "keys"),
    [
        ("arXiv:1706.03872", "Multi30k", "sutskever2014 koehn2017 elliott2016 elliott2017"),
        ("arXiv:1409.1259", "WMT'14 (part)", "sutskever2014 cho2014properties bojar2014"),
        ("arXiv:1609.06647", "coco-subset", "sutskever2014 vinyals2017 lin2014 chen2015"),
        ("arXiv:1409.3215", "cocoa.tsv", "sutskever2014"),
    ],
)
def test_bibtex_has_the_papers_and_the_data_that_were_used(built_store, citation, data, keys):
    results = load_results(built_store / RUN)
    assert read(built_store / RUN, "references.bib") == bibtex(results)
    results.citation, results.data.name = citation, data
    assert re.findall(r"^@\w+\{(\w+),", bibtex(results), re.MULTILINE) == keys.split()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
@pytest.mark.parametrize("size", ["10pt", "12pt"])
def test_latex_tables_fit_an_article_and_can_be_referred_to(built_store, paired_store, tmp_path, size):
    wide = load_results(built_store / "vinyals2015-demo")
    wide.dir = "wide"
    for row in wide.rows:
        row.label = "Bidirectional encoder, half the width each way, mean of 3 seeds"
        row.intervals = {key: (score - 1, score + 1) for key, score in row.scores.items()}
    tables = [
        path.read_text("utf-8") for store in (built_store, paired_store) for path in store.rglob("*.tex")
    ]
    text = "".join([*tables, table_exports(wide, wide.tables[0])["tex"]])
    assert r"\caption{Direct translation (after the paper's Table 1).}" in text
    assert r"\label{tab:sutskever2014-laptop:grid}" in text and "run sutskever2014-laptop." in text
    assert "(105.50, 107.50)" in text  # the last column of the widest table
    document = (
        rf"\documentclass[{size}]{{article}}\usepackage{{booktabs}}\begin{{document}}{text}\end{{document}}"
    )
    (tmp_path / "all.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-800:]
    assert not re.findall("Overfull.*|Float too large.*", done.stdout)
    labels = re.findall(r"\\newlabel\{(.*?)\}", (tmp_path / "all.aux").read_text())
    assert len(set(labels)) == len(tables) + 1


@pytest.mark.parametrize("suffix", ["png", "avif"])
def test_a_thumbnail_lays_transparency_on_white(tmp_path, suffix):
    image = Image.new("RGBA", (64, 64), (0, 0, 0, 0))
    image.paste((255, 0, 0, 255), (32, 0, 64, 64))
    image.save(tmp_path / f"a.{suffix}")
    (jpeg,) = thumbnails([Item(image=f"a.{suffix}")], tmp_path, most=1, side=32).values()
    shown = Image.open(io.BytesIO(jpeg))
    assert shown.getpixel((2, 16)) == pytest.approx((255, 255, 255), abs=12)
    assert shown.getpixel((29, 16)) == pytest.approx((255, 0, 0), abs=12)
