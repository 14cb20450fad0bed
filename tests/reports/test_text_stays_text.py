import csv
import io
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reports.files import load_results
from reports.markdown import scoreboard
from reports.words import csv_text, latex_text, markdown_code, markdown_text, safe_text
from reproductions.cli.outputs import print_results
from tests.support.sample_results import ARABIC, HOSTILE, hostile_run, render

MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
SYNTAX = [*"\\`*_[]()<>|&~$#@{}!-+=.:%^\"' \n\t\x1b", "1", "a", "é", "&amp;", "```", "---", "    "]
texts = st.lists(st.sampled_from(SYNTAX), max_size=8).map("".join)
PREAMBLE = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
SHOWN = safe_text(HOSTILE)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = hostile_run(tmp_path_factory.mktemp("outer") / "store")
    render(folder.parent)
    return folder


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)


def test_ordinary_text_is_left_alone():
    for text in (ARABIC, "می\u200cخواهم", "L'élève a 3.5 ans (environ).", "bleu_tokenized"):
        assert safe_text(text) == markdown_text(text) == csv_text(text) == text


@settings(max_examples=300)
@given(texts)
@example(HOSTILE)
@example("1. one")
@example("12) twelve")
def test_markdown_reads_back_as_the_text_in_every_position(text):
    expected = safe_text(text).strip()
    for template in ("{}", "# {}", "- {}", "| {} |\n| --- |"):
        plain, rendered = (Page(MARKDOWN.render(template.format(t))) for t in ("x", markdown_text(text)))
        assert "".join(rendered.texts).strip() == expected
        assert rendered.tags == plain.tags or not expected
    assert [token.content for token in MARKDOWN.parse(markdown_code(text))] == [safe_text(text) + "\n"]


@settings(max_examples=200)
@given(texts)
@example(HOSTILE)
def test_latex_holds_no_command_but_the_escapes(text):
    escapes = r"\\[&%$#_{}]|\\text(?:backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\{[][*]\}|-\{\}"
    assert not set(re.sub(escapes, "", latex_text(text))) & set("\\&%$#_{}~^[]*<>|\n")


@pytest.mark.parametrize("cell", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1"])
def test_a_spreadsheet_does_not_take_a_cell_for_a_formula(cell):
    assert csv_text(cell).startswith("'")


def test_the_pages_gain_no_element(folder):
    for path, scripts, images in [(folder / "report.html", 2, 1), (folder.parent / "index.html", 0, 0)]:
        page = Page(path.read_text("utf-8"))
        assert (page.tags.count("script"), page.tags.count("img")) == (scripts, images)
        assert "onerror" not in page.attributes
        assert SHOWN in "".join(page.texts)


def test_the_markdown_report_gains_no_element(folder):
    page = Page(MARKDOWN.render((folder / "report.md").read_text("utf-8")))
    assert not {"script", "em"} & set(page.tags)
    # The links are to a PDF and the glossary, and the code is the command and BibTeX.
    assert [page.tags.count(tag) for tag in ("h1", "img", "a", "code")] == [1, 1, 2, 2]
    assert SHOWN in page.texts


def test_the_scoreboard_gains_no_element(folder):
    page = Page(MARKDOWN.render(scoreboard([load_results(folder)])))
    assert not {"script", "em", "img"} & set(page.tags)
    assert page.tags.count("a") == 5  # three to the run, and two to the picture


def test_the_exported_tables_keep_their_shape(folder):
    rows = list(csv.reader(io.StringIO((folder / "tables/table1.csv").read_text("utf-8"))))
    assert [len(row) for row in rows] == [15] * 5
    assert rows[2][1] == "'" + SHOWN
    assert not any(cell.startswith("=") for row in rows for cell in row)
    latex = (folder / "tables/table1.tex").read_text("utf-8")
    assert "\\input" not in latex
    body = [line for line in latex.splitlines() if line.endswith("\\\\")]
    assert [len(re.findall(r"(?<!\\)&", line)) for line in body] == [4] * 5


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex and booktabs")
def test_the_latex_table_compiles(folder, tmp_path):
    tables = (folder / "tables/table1.tex").read_text("utf-8")
    document = PREAMBLE + tables + r"\end{document}"
    (tmp_path / "all.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-800:]


def test_the_terminal_gets_no_control_character_or_markup(folder):
    stream = io.StringIO()
    print_results(load_results(folder), stream)
    assert not set(stream.getvalue()) & set("\x1b\u202e")
    assert "[red]z\\x1b[2J\\u202e" in stream.getvalue()


def test_an_id_cannot_choose_where_a_file_is_written(folder):
    assert list(folder.parent.parent.rglob("*.png")) == [folder / "figures" / "up.png"]
