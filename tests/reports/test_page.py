"""The pages in a real browser."""

import json
import os
import shutil
from pathlib import Path

import pytest

from reports.build import build_index, build_report
from reports.files import run_folders
from reports.words import safe_text
from tests.support.browser import chromium
from tests.support.sample_results import (
    ARABIC,
    HOSTILE,
    caption_run,
    editing,
    hostile_run,
    translation_run,
)

TRANSLATION = "sutskever2014-laptop/report.html"
SEEDED = "sutskever2014-wide/report.html"
CAPTIONS = "vinyals2015-demo/report.html"
_TEXT_HEIGHTS = """nodes => nodes.map((node) => {
    const range = new Range();
    range.selectNodeContents(node);
    return range.getBoundingClientRect().height;
})"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a file with the network off. A script error or any further request fails the test."""
    page = browser.new_page(offline=True)
    page.set_default_timeout(120_000)
    faults = []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    page.close()
    assert faults == []


def shown(page):
    return [int(text) for text in page.locator(".position").all_text_contents()]


def style(locator, name):
    return locator.evaluate("(node, name) => getComputedStyle(node)[name]", name)


def test_two_rows_are_compared_sorted_and_searched(visit, built_store):
    page = visit(built_store / "index.html")
    page.locator(".run .title").first.click()
    page.wait_for_url((built_store / TRANSLATION).as_uri())  # a click returns before the script has run
    second = page.locator(".item").nth(1)
    assert second.locator("dd").all_text_contents() == [
        "the black cat sees the dog",
        "le chat noir voit le chien",
        "le chat vieux voit le chien",
        "le chat noir voit le chien",
    ]
    assert second.locator("mark").all_text_contents() == ["vieux", "noir"]

    page.click("#next")
    assert (shown(page), page.text_content("#count")) == (list(range(11, 21)), "11 to 20 of 30")
    page.select_option("#sort", "longest")
    lengths = [len(text.split()) for text in page.locator("dd.source").all_text_contents()]
    assert lengths == sorted(lengths, reverse=True) != sorted(lengths)

    page.fill("#search", "ELEVE")
    found = page.locator(".item").all_text_contents()
    assert found and all("élève" in text for text in found)
    page.fill("#search", "(.*")
    assert (shown(page), page.text_content("#count")) == (
        [],
        "Nothing matches. The search looks for whole words.",
    )

    page.fill("#search", "")
    page.select_option("#a", label="Single reversed LSTM, beam 12")
    assert page.locator(".item mark").count() == 0


def test_back_a_reload_and_a_link_restore_the_view(visit, built_store):
    def view():
        controls = [page.input_value(f"#{name}") for name in ("a", "b", "sort", "search")]
        return controls, page.text_content("#count"), page.text_content("#items")

    page = visit(built_store / TRANSLATION)
    opening = view()
    for name, value in ("a", "ensemble"), ("b", "e2-b1"), ("sort", "longest"):
        page.select_option(f"#{name}", value)
    page.fill("#search", "le")
    page.click("#next")
    page.click("nav >> text=Claims")
    chosen, link = view(), page.url
    assert chosen[0] == ["ensemble", "e2-b1", "longest", "le"] and chosen[1].startswith("11 to 20")
    assert "Ensemble of 5" in chosen[2] and "Ensemble of 5" not in opening[2]

    page.click("text=All results")
    page.wait_for_selector(".run")
    page.go_back()
    assert view() == chosen
    page.reload()
    assert view() == chosen
    for address, expected in (link.partition("?")[0] + "?a=gone&sort=x&page=-3", opening), (link, chosen):
        page.goto(address)
        assert view() == expected
        assert page.is_visible("#gone") == (expected is opening)


def test_back_steps_through_the_pages_of_sentences(visit, built_store):
    page = visit(built_store / TRANSLATION)
    page.click("#next")
    page.click("#next")
    for first in 11, 1:
        page.go_back()
        page.get_by_text(f"{first} to {first + 9} of 30", exact=True).wait_for()
        assert shown(page)[0] == first


def test_search_finds_and_highlights_whole_words_with_either_apostrophe(visit, paired_store):
    page = visit(paired_store / SEEDED)
    for query, items, highlighted in [
        ("CAT", [1, 2], "catcat"),
        ("zebra's foal", [1], "zebra’sfoal"),
        ("cat’s", [2], "cat's"),
        ("catalog", [], ""),
        ("unk", [1], "UNK" * 3),
    ]:
        page.fill("#search", query)
        assert (shown(page), "".join(page.locator(".found").all_text_contents())) == (items, highlighted)


def test_each_row_is_listed_and_named_beside_its_output_even_in_print(visit, paired_store):
    page = visit(paired_store / SEEDED)
    names = ["Single forward LSTM, beam 12", "Single reversed LSTM, beam 12"]
    assert page.locator("#a option").all_text_contents() == [
        *names,
        "Ensemble of 5 reversed LSTMs, beam 2",
        "1 model, beam 12",
    ]
    page.emulate_media(media="print")
    first = page.locator(".item").first
    assert first.locator("dt bdi:visible").all_text_contents() == names
    # The language decides, although A has not one Arabic letter.
    assert first.locator("dd.a").text_content() == "Sam UNK UNK"
    assert [style(line, "direction") for line in first.locator("dd").all()] == ["ltr", "rtl", "rtl", "rtl"]


def test_a_link_to_a_row_that_shares_its_outputs_shows_that_row(visit, paired_store):
    page = visit(paired_store / SEEDED)
    page.goto(f"{page.url}?a=cell&b=reversed")
    assert page.locator("dt.a bdi").first.text_content() == "1 model, beam 12"
    assert page.locator(".item mark").count() == 0


def test_copied_outputs_are_listed_beside_their_training_pairs(visit, paired_store):
    page = visit(paired_store / SEEDED)
    page.select_option("#show", "a-copied")
    assert shown(page) == [2]
    assert page.locator("dd.a, dd.trained").all_text_contents() == ["فهرس", "An index", "فهرس"]
    page.select_option("#show", "b-copied")
    assert page.text_content("#count") == "No copied output is recorded for this system."


def test_a_claim_has_one_line_which_unfolds_other_runs_and_leads_to_its_report(visit, paired_store):
    page = visit(paired_store / "index.html")
    claim = page.locator(".claim").first
    assert claim.locator(".ours b:visible").all_text_contents() == ["+4.4 BLEU"]
    claim.locator("summary").click()
    assert claim.locator(".ours b:visible").all_text_contents() == ["+4.4 BLEU", "+5.4 BLEU"]
    claim.locator("details a").click()
    assert page.text_content(".claim:target .ours b") == "+5.4 BLEU"


@pytest.mark.parametrize(("width", "height"), [(1366, 660), (375, 620)])
def test_the_first_screen_has_each_of_the_four_papers_verdicts_and_effects(visit, tmp_path, width, height):
    for folder in run_folders(Path(__file__).parents[2] / "docs" / "results"):
        (tmp_path / folder.name).mkdir()
        shutil.copy(folder / "results.json", tmp_path / folder.name)
    page = visit(build_index(tmp_path))
    page.set_viewport_size({"width": width, "height": height})
    lines = page.locator("#leading .line:not(.headings)").all()[:4]
    papers = [line.locator(".what b").text_content().split()[0] for line in lines]
    assert papers == ["Sutskever", "Cho", "Bahdanau", "Vinyals"]
    for part in (line.locator(name) for line in lines for name in (".tag", ".ours b", ".theirs")):
        box = part.bounding_box()
        assert box["x"] + box["width"] <= width and box["y"] + box["height"] <= height
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_compare_keeps_papers_claims_apart_and_says_when_a_run_is_gone(visit, tmp_path):
    for name in "sutskever2014-demo", "vinyals2015-demo":
        with editing(translation_run(tmp_path, name, sentences=2, figures=False, grid=False)) as results:
            results.claims = results.claims[:1]
    page = visit(build_index(tmp_path).with_name("compare.html"))
    assert [text == "—" for text in page.locator("#claims td").all_text_contents()] == [
        False,
        True,
        True,
        False,
    ]
    assert page.is_hidden("#gone")
    page.goto(f"{page.url}?b=cho2014-demo")
    assert page.is_visible("#gone") and "“cho2014-demo”, which is not here" in page.text_content("#gone")


def test_an_empty_store_says_so(visit, tmp_path):
    index = build_index(tmp_path)
    for path in index, index.with_name("compare.html"):
        assert visit(path).get_by_text("No results yet").is_visible()


def test_a_damaged_run_is_named_and_hides_no_other(visit, tmp_path):
    sound = caption_run(tmp_path)
    (caption_run(tmp_path, "vinyals2015-cut") / "results.json").write_text('{"format": 1, "pa')
    (sound / "nearest.txt").unlink()
    build_report(sound)
    page = visit(build_index(tmp_path))
    assert "vinyals2015-cut cannot be shown" in page.text_content(".damaged")
    page.locator(".run .title").click()
    page.wait_for_selector(".item")
    assert "cannot read nearest.txt" in page.locator(".problem").first.text_content()


def test_real_photographs_keep_their_shapes(visit, tmp_path):
    from PIL import Image

    photographs = sorted(Path(os.environ.get("SEQREPRO_TEST_DATA", tmp_path), "coco-sample").rglob("*.jpg"))[
        ::150
    ][:10]
    if not photographs:
        pytest.skip("needs coco-sample in SEQREPRO_TEST_DATA")
    folder = caption_run(tmp_path, photographs=len(photographs))
    items = [{"source": path.name, "references": ["a"], "image": str(path)} for path in photographs]
    (folder / "test.jsonl").write_text("\n".join(map(json.dumps, items)))
    page = visit(build_report(folder))
    sizes = page.locator(".photograph").evaluate_all(
        "all => all.map(img => [img.naturalWidth, img.naturalHeight])"
    )
    for (width, height), path in zip(sizes, photographs, strict=True):
        with Image.open(path) as image:
            assert max(width, height) == 224
            assert width / height == pytest.approx(image.width / image.height, rel=0.02)


def test_a_phone_shows_the_published_score_enlarges_a_plot_and_keeps_row_labels(
    visit, built_store, paired_store
):
    page = visit(paired_store / SEEDED)
    page.set_viewport_size({"width": 390, "height": 700})
    published = page.locator("th.published").first.bounding_box()
    assert published["x"] + published["width"] < 390 - 45  # clear of the edge that fades
    page.get_by_text("Enlarge").first.click()
    assert page.locator(".plot").first.bounding_box()["width"] > 700
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    page.set_viewport_size({"width": 200, "height": 700})
    label = page.locator(".alignment tbody th").first
    before = label.bounding_box()["x"]
    assert (
        page.locator(".attention .scroll").first.evaluate("node => (node.scrollLeft = 500, node.scrollLeft)")
        > 20
    )
    assert label.bounding_box()["x"] == pytest.approx(before, abs=1)


def test_two_runs_are_set_side_by_side(visit, paired_store, built_store):
    def lines(section):
        return [row.locator("> *").all_text_contents() for row in page.locator(f"#{section} tbody tr").all()]

    page = visit(paired_store / "index.html")
    page.get_by_role("link", name="Compare").last.click()
    page.wait_for_selector("#settings tbody tr")
    assert lines("settings") == [["model.hidden", "256", "128"]]
    assert lines("scores")[3][1:] == ["29.50 (28.50 to 30.50)", "28.50 (27.50 to 29.50)", "-1.00"]
    assert lines("claims")[2][1:] == ["not run"] * 2
    page.select_option("#measure", label="Perplexity, lower is better")
    page.reload()
    assert lines("scores")[0][1:] == ["9.60", "9.60", "0.00"]
    assert page.is_hidden("#other-data")
    page = visit(built_store / "compare.html")
    assert page.is_visible("#other-data")


def test_sorting_by_difference_finds_the_outputs_that_differ(visit, tmp_path):
    folder = translation_run(tmp_path, sentences=12, figures=False, grid=False)
    references = [
        json.loads(line)["references"][0] for line in (folder / "test.jsonl").read_bytes().splitlines()
    ]
    for name, spoiled in [("forward", {11: "x y z"}), ("reversed", {4: references[4] + " x"})]:
        lines = [spoiled.get(index, line) for index, line in enumerate(references)]
        (folder / f"{name}.txt").write_text("\n".join(lines), "utf-8")
    page = visit(build_report(folder))
    for order, first in [("different", [12, 5]), ("b-closer", [12]), ("a-closer", [5])]:
        page.select_option("#sort", order)
        assert shown(page)[: len(first)] == first


def test_an_alignment_opens_and_a_table_downloads(visit, built_store):
    page = visit(built_store / TRANSLATION)
    second = page.locator(".item").nth(1)
    second.get_by_text("Alignment of Single reversed").click()
    second.locator("tbody tr").nth(1).locator("td").nth(1).dispatch_event(
        "click"
    )  # as a finger, with no hover
    assert second.locator("output").text_content() == "chat gives black 0.79"
    assert page.locator(".panels table").count() == 2
    with page.expect_download() as download:
        page.get_by_text("CSV", exact=True).first.click()
    stored = (built_store / TRANSLATION).parent / "tables" / download.value.suggested_filename
    assert download.value.path().read_bytes() == stored.read_bytes()


def test_right_to_left_text_starts_at_the_right_even_after_a_latin_name(visit, built_store):
    first = visit(built_store / TRANSLATION).locator(".item").first
    assert first.locator("dd.reference").text_content() == ARABIC
    assert [style(line, "direction") for line in first.locator("dd").all()] == ["ltr", "rtl", "rtl", "rtl"]
    name, later_word = (mark.bounding_box() for mark in first.locator("mark.a").all())
    assert name["x"] > later_word["x"]


def test_a_phone_needs_no_sideways_scrolling(visit, built_store, grid_folder):
    for name in ("index.html", "compare.html", CAPTIONS, grid_folder / "report.html", TRANSLATION):
        page = visit(built_store / name)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert all(grid.bounding_box()["width"] < 360 for grid in page.locator(".heat").all())
    labels = page.locator(".claim .tag").evaluate_all(_TEXT_HEIGHTS)
    assert max(labels) < 25, "a label is broken over two lines"


def test_text_has_enough_contrast_in_light_and_dark(visit, built_store):
    def luminance(colour):
        levels = [int(level) / 255 for level in colour.strip("rgb()").split(",")]
        return sum(
            weight * level**2.2 for weight, level in zip((0.2126, 0.7152, 0.0722), levels, strict=True)
        )

    page = visit(built_store / TRANSLATION)
    pairs = [(text, "body") for text in ("h1", ".note", "a", ".holds", ".unresolved", ".contradicted")]
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        assert (luminance(style(page.locator("body"), "backgroundColor")) < 0.1) == (scheme == "dark")
        for text, ground in [*pairs, (".item mark.a",) * 2, (".item mark.b",) * 2]:
            colours = (
                style(page.locator(text).first, "color"),
                style(page.locator(ground).first, "backgroundColor"),
            )
            darker, lighter = sorted(map(luminance, colours))
            assert (lighter + 0.05) / (darker + 0.05) > 4.5, (scheme, text)


def test_photographs_travel_inside_the_page(visit, built_store, tmp_path):
    page = visit(tmp_path / shutil.copy(built_store / CAPTIONS, tmp_path))
    assert (
        page.locator(".photograph").evaluate_all("all => all.map(image => image.naturalWidth)") == [224] * 5
    )
    assert page.locator(".item").first.locator("dd.reference").count() == 2
    assert page.locator(".item").first.locator("mark").all_text_contents() == ["square", "circle"]
    assert page.text_content(".problem").startswith("5 of 6 photographs are shown")


def test_corpus_text_is_shown_and_never_run(visit, tmp_path):
    page = visit(build_report(hostile_run(tmp_path)))
    first = page.locator(".item").first
    first.get_by_text("Alignment of").click()
    first.locator("table").wait_for()
    assert first.locator("dd").all_text_contents() == [safe_text(HOSTILE)] * 4
    assert page.locator("#items img, #items script, #items a").count() == 0
    assert page.evaluate("window.hacked") is None
    page = visit(build_index(tmp_path).with_name("compare.html"))
    assert safe_text(HOSTILE) in page.locator("#facts td").all_text_contents()
    assert (page.locator("img").count(), page.evaluate("window.hacked")) == (0, None)


def test_the_page_lays_out_only_the_sentences_in_view(visit, tmp_path):
    page = visit(build_report(translation_run(tmp_path, sentences=1003, figures=False, grid=False)))
    assert page.text_content("#count") == "1 to 10 of 1,003"
    assert page.locator("*").count() < 2000
