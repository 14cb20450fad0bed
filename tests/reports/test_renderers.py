import csv
import io
import math
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from PIL import Image

from datamodules.errors import DataError
from reports.build import (
    build_index,
    build_report,
    build_summary,
    draw_figures,
    edited_renderings,
    export_scoreboard,
)
from reports.files import load_results, save_results, thumbnails
from reports.markdown import GLOSSARY, LAYOUT
from reports.schema import Item
from reports.tables import exports, headline, sheets
from reports.words import bibtex, credit
from reproductions.cli.outputs import print_results
from tests.support.sample_results import editing, grid_run, seeded_run, translation_run

PREAMBLE = r"\documentclass[12pt]{article}\usepackage{booktabs,graphicx}\begin{document}"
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


def numbers(text):
    return re.findall(r"\b\d\d\.\d\d\b", text)


def test_every_renderer_shows_the_same_table(built_store):
    folder = built_store / RUN
    page = read(folder, "report.html").split("<tbody>")[1].split("</tbody>")[0]
    tables = {
        "md": cells(read(folder, "tables/table1.md").replace("(not run)", ""), "|")[2:6],
        "csv": [
            [row[key] for key in ("label", "bleu_tokenized", "published_bleu_tokenized", "bleu", "chrf")]
            for row in csv.DictReader(io.StringIO(read(folder, "tables/table1.csv")))
        ],
        "html": [re.findall(r">([^<>]*)</(?:bdi|td)>", row) for row in page.split("<tr>")[1:]],
    }
    assert tables == dict.fromkeys(tables, TABLE)
    assert numbers(read(folder, "tables/table1.tex")) == numbers(str(TABLE))
    assert read(folder, "tables/table1.md") in read(folder, "report.md")
    printed = [re.split(" {2,}", line.strip()) for line in terminal(folder).splitlines()]
    assert all(list(filter(None, row)) in printed for row in TABLE)


def test_a_mean_over_seeds_stands_in_for_its_first_seed_beside_the_published_score(paired_store):
    folder = paired_store / "sutskever2014-wide"
    lines = cells(read(folder, "tables/table1.md"), "|")
    assert [line[1:3] for line in lines[3:6]] == [
        ["24.10 (23.10 to 25.10)", "26.17"],
        ["29.50 (28.50 to 30.50)", "30.59"],
        ["31.88", "34.50"],
    ]
    assert ["3 seeds" in line[0] for line in lines[3:6]] == [True, True, False]
    first, mean = list(csv.DictReader(io.StringIO(read(folder, "tables/table1.csv"))))[1:3]
    keys = ("bleu_tokenized", "bleu_tokenized_low", "bleu_tokenized_high", "recipe", "seeds")
    assert [mean[key] for key in keys] == ["24.10", "23.10", "25.10", "paper", "3"]
    assert first["bleu_tokenized"] == "25.41"


def test_a_score_of_the_first_seed_alone_is_not_passed_off_as_a_mean(paired_store):
    results = load_results(paired_store / "sutskever2014-wide")
    first, mean = results.rows[1:3]
    del mean.scores["chrf"]
    first.seed_scores = [first.scores, mean.scores]
    cell = sheets(results, results.tables[0])[0].lines[1][4]
    assert cell.text == "46.91 (first seed)"


def test_every_renderer_shows_the_same_grid_with_its_intervals_and_its_choice(grid_folder):
    expected = [f"{float(score) + shift:.2f}" for score in GRID_BLEU for shift in (0, -1, 1)]
    markdown, latex = read(grid_folder, "tables/grid.md"), read(grid_folder, "tables/grid.tex")
    html = read(grid_folder, "report.html").split('<table class="heat">')[1].split("</table>")[0]
    assert numbers(markdown.split("\n\n")[0]) == numbers(latex) == numbers(html) == expected
    assert set(expected) <= set(numbers(terminal(grid_folder)))
    assert len(re.findall(r"\\begin\{tabular", latex)) == 1  # a line for each size
    assert re.findall(r"\*\*([\d.]*)\*\*", markdown) == re.findall(r"textbf\{(.*?)\}", latex) == ["31.38"]
    assert re.findall(r'chosen"[^>]*>([\d.]+)', html) == ["31.38"]
    assert re.findall(r"(\d+\.\d+)†", markdown) == ["32.21"]
    found = re.findall(r"-?\d+\.\d\d", headline(load_results(grid_folder)))
    assert found == ["31.38", "30.38", "32.38", "4.30", "3.90", "4.70"]  # not the best on test


def test_a_grid_has_every_measure_of_each_cell(grid_folder):
    first, *others = csv.DictReader(io.StringIO(read(grid_folder, "tables/grid.csv")))
    expected = {"ensemble": "1", "beam": "1", "bleu_low": "26.08", "subsets": "5", "subset_high": "27.28"}
    expected |= {"against_choice_low": "-4.70", "search_errors": "30.00", "oracle_bleu": "28.08"}
    assert {key: first[key] for key in expected} == expected
    assert set(load_results(grid_folder).rows[0].scores) <= set(first)
    assert [row["choice"] for row in others[-3:]] == ["", "chosen", "tie"]
    line = ["-4.30 (-4.70 to -3.90)", "5 (26.78 to 27.28)", "1.01", "30.00", "28.08", "14.00"]
    assert line in [found[1:] for found in cells(read(grid_folder, "tables/grid.md"), "|")]
    drawn = {path.name for path in (grid_folder / "figures").iterdir()}
    assert drawn == {f"grid-by-{x}.{kind}" for x in ("beam", "size", "cost") for kind in ("png", "pdf")}


def test_a_grid_without_a_choice_says_why_and_marks_no_cell(tmp_path):
    with editing(folder := grid_run(tmp_path, alphas=(0, 1))) as results:
        results.choice, results.no_choice = None, "There is no validation data."
    grid, _ = sheets(results, results.tables[0])
    assert results.no_choice in terminal(folder)
    assert len(grid.lines) == 6
    assert not any(cell.style for line in grid.lines for cell in line)


def test_greedy_search_is_listed_once_whatever_the_alphas(tmp_path):
    results = load_results(grid_run(tmp_path, alphas=(0, 1)))
    results.choice.row = "e5-b1-alpha"
    _, measures = sheets(results, results.tables[0])
    names = [line[0].text for line in measures.lines]
    assert len(names) == len(set(names)) == 15
    assert [line[0].text for line in measures.lines if line[0].style == "chosen"] == ["5 models, beam 1"]


def test_the_grids_plots_have_paired_bars_and_ring_the_choice(grid_folder):
    (cost, _), (by_beam, _), _ = draw_figures(load_results(grid_folder), grid_folder)
    assert cost.choice == pytest.approx((140, 31.38), abs=0.01)
    assert cost.beams == [[1, 2, 12]] * 3
    assert by_beam.series[0].low == pytest.approx([26.68, 27.68, 28.51], abs=0.01)


def test_many_beams_run_down_the_side_so_that_none_is_hidden(grid_folder):
    results = load_results(grid_folder)
    for index, row in enumerate(results.rows):
        row.ensemble, row.beam = 1, 2**index
    grid, _ = sheets(results, results.tables[0])
    assert [line[1].text for line in grid.lines] == GRID_BLEU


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


def test_provenance_is_in_both_documents(built_store):
    for name in ("report.md", "report.html"):
        text = read(built_store / RUN, name)
        for fact in (
            "reproduce.py sutskever2014",
            "0123abc",
            "bf16-mixed",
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
    assert len(links) == 7
    for link in links:
        for page in "report.md", "report.html":
            assert link.replace(".png", ".pdf") in read(built_store / RUN, page)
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
        ("reversed.jsonl", '{"source": ["a"], "target": ["b"], "weights": []}', "one weight for each pair"),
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


def test_an_export_has_a_summary_of_each_run_and_a_scoreboard_that_opens_with_the_findings(tmp_path):
    for name, hidden in ("narrow", 128), ("wide", 256):
        results = load_results(seeded_run(tmp_path / "store", f"sutskever2014-{name}", hidden))
        results.dir, results.figures = name, results.figures[:1] if name == "wide" else []
        save_results(results, tmp_path / name)
        assert "24.10 (23.10 to 25.10)" in build_summary(tmp_path / name).read_text("utf-8")
    assert {path.name for path in (tmp_path / "wide").glob("study.*")} == {"study.png", "study.pdf"}
    export_scoreboard(tmp_path)
    text = read(tmp_path, "scoreboard.md")
    assert cells(text, "|")[4][1:4] == ["**holds**", "+4.4 BLEU (+3.6 to +5.2)", "+4.4"]
    assert "+5.4 BLEU" in text.split("<details>")[1]
    assert all((tmp_path / link).is_file() for link in re.findall(r"\]\((.*?)\)", text))


def test_a_passing_warning_is_shown_and_neither_stored_nor_taken_for_an_edit(tmp_path):
    folder = translation_run(tmp_path, figures=False, grid=False)
    page = build_report(folder, "Its model was trained again.")
    index = build_index(tmp_path, warnings={RUN: "Its model was trained again."})
    shown = ["trained again" in path.read_text("utf-8") for path in (page, index, folder / "results.json")]
    assert shown == [True, True, False]
    assert edited_renderings(folder.rename(tmp_path / "renamed")) == []


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        *((f"tables/table1.{kind}", "29.41", "39.41") for kind in ("md", "tex", "csv")),
        ("report.md", "29.41", "39.41"),
        ("report.md", "-1.5", "1.5"),
        ("report.html", "29.41", "39.41"),
        ("report.html", ">contradicted<", ">holds<"),
    ],
)
def test_an_edited_table_or_verdict_is_found(built_store, tmp_path, name, before, after):
    folder = shutil.copytree(built_store / RUN, tmp_path / RUN)
    (folder / name).write_text(read(folder, name).replace(before, after), "utf-8")
    assert edited_renderings(folder) == [name]
    (folder / "report.md").write_text(read(folder, "report.md").replace(LAYOUT, ""), "utf-8")
    assert edited_renderings(folder) is None


def test_tatoeba_is_credited_once_and_not_as_a_departure(tmp_path):
    from datamodules.corpora import tatoeba

    with editing(folder := translation_run(tmp_path, figures=False, grid=False)) as results:
        results.data.name = "Tatoeba"
        results.departures.append(credit(results))
    build_report(folder)
    assert credit(results) in Path(tatoeba.__file__).read_text("utf-8")
    assert read(folder, "report.md").count("CC BY 2.0 FR.") == 1
    assert "CC BY 2.0 FR" in read(folder, "report.html").split('id="browser"')[1].split("</section>")[0]
    assert "@misc{tatoeba," in read(folder, "references.bib")


def test_the_index_has_the_glossary_that_reports_link_to(built_store):
    assert read(built_store, "index.html").split('id="glossary"')[1].count("<dt>") == GLOSSARY.count("\n") - 2
    assert all(
        "../index.html#glossary" in read(built_store / RUN, f"report.{kind}") for kind in ("md", "html")
    )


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
def test_latex_tables_fit_an_article_and_can_be_referred_to(built_store, paired_store, grid_folder, tmp_path):
    wide = load_results(built_store / "vinyals2015-demo")
    wide.dir = "wide"
    for row in wide.rows:
        row.label = "Bidirectional encoder, half the width each way, mean of 3 seeds"
        row.intervals = {key: (score - 1, score + 1) for key, score in row.scores.items()}
    tables = [
        path.read_text("utf-8")
        for store in (built_store, paired_store, grid_folder)
        for path in store.rglob("*.tex")
    ]
    text = "".join([*tables, exports(wide, wide.tables[0])["tex"]])
    assert r"\label{tab:sutskever2014-laptop:grid}" in text
    assert "(105.50 to 107.50)" in text  # the last column of the widest table
    document = PREAMBLE + text + r"\end{document}"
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
