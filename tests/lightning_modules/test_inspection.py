import json
import math
import re
import shutil
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from datamodules.errors import DataError
from datamodules.text.vocabulary import WordVocabulary
from datamodules.tokens import EOS, UNK
from lightning_modules import Translator
from lightning_modules.stored import pipelines
from lightning_modules.stored.model_folder import StoredModel, Trained
from tests.support.browser import chromium
from tests.support.cli import ROOT, cli
from tests.support.networks import WORDS, tiny

LATIN, ARABIC = list("abcdefghij"), list("ابتثجحخدذر")
A, B, C = 4, 5, 6  # the ids of the first letters
SUTSKEVER = ROOT / "tests/stored/format-1/runs/jobs/train-2731b6ad7d2bfde6/model"
LONG_SENTENCE = (
    "When I came home late last night, my sister told me that she had bought a new car "
    "and that she wanted to sell it."
)
texts = st.lists(st.sampled_from(LATIN), min_size=1, max_size=4).map(" ".join)
ensembles = st.sampled_from([("cho",), ("bahdanau-released",), ("sutskever", "bahdanau-main-text")])


def over(networks, letters=LATIN):
    source, target = (WordVocabulary(words, "en", "whitespace") for words in (LATIN, letters))
    assert len(target) == WORDS
    vocabularies = {"source": source, "target": target}
    members = [StoredModel(network, Trained(vocabularies, ["en", "fr"])) for network in networks]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipelines, "read_members", lambda *_: members)
        return Translator(*["tiny"] * len(networks))


@cache
def tiny_translator(kinds, seed):
    return over([tiny(kind, seed) for kind in kinds])


def scripted(table, attention=None):
    """A model that gives each prefix's next words the table's probabilities, and ends any other prefix."""
    network = tiny("cho")

    def step(tokens, state):
        state = [(*prefix, word) for prefix, word in zip(state, tokens.tolist(), strict=True)]
        probs = torch.full((len(state), WORDS), 1e-9, dtype=torch.float64)
        for row, prefix in enumerate(state):
            for word, probability in table.get(prefix[1:], {EOS: 1}).items():
                probs[row, word] = probability
        return probs.log(), state, attention

    network.start, network.step = lambda source, lengths: [()] * len(source), step
    network.reorder = lambda state, rows, sentences=None: [state[row] for row in rows.tolist()]
    return over([network])


def garden_path():
    """Greedy search writes "a a" with probability 0.21, and misses "b b" with 0.36."""
    return scripted({(): {A: 0.6, B: 0.4}, (A,): {A: 0.35, B: 0.33, EOS: 0.32}, (B,): {B: 0.9, A: 0.1}})


@pytest.mark.filterwarnings("ignore:The search reached its length cap")
@example(("cho",), 1, "d", "a", 2, 0)  # it stops at a step at which nothing ends
@given(ensembles, st.integers(0, 9), texts, texts, st.sampled_from([1, 2, 3, 20]), st.sampled_from([0, 1]))
def test_the_trace_agrees_with_translate_and_score(kinds, seed, text, reference, beam, alpha):
    model = tiny_translator(kinds, seed)
    seen = model.inspect(text, beam=beam, alpha=alpha, reference=reference)
    assert [seen.translation] == model.translate([text], beam=beam, alpha=alpha)
    assert [seen.greedy.text] == model.translate([text], beam=1, alpha=alpha)
    assert seen.reference.log_prob == pytest.approx(model.score([text], [[reference]])[0][0])
    assert seen.best.left_beam_at is None
    for sentence in (seen.best, seen.greedy, seen.reference):
        assert [seen.nodes[node].parent for node in sentence.nodes] == [None, *sentence.nodes[:-1]]
        assert sum(math.log(word.probability) for word in sentence.words) == pytest.approx(sentence.log_prob)
    for pruned in (node for node in seen.nodes if node.fate == "pruned"):
        held = [n.log_prob for n in seen.nodes if n.step == pruned.step and n.fate in ("kept", "finished")]
        assert len(held) == beam and pruned.log_prob <= min(held) + 1e-9
        assert pruned.parent is None or seen.nodes[pruned.parent].fate == "kept"
    assert not {"<pad>", "<s>"} & {node.token for node in seen.nodes}
    # The winner has the highest score, and the reason given for stopping is one that the search had.
    assert seen.candidates[0].node == seen.best.nodes[-1]
    assert seen.best.score == pytest.approx(max(candidate.score for candidate in seen.candidates))
    assert seen.stop.reach is None or seen.stop.reach <= seen.best.score + 1e-6


@pytest.mark.parametrize(
    ("beam", "reference", "fault", "left", "finding"),
    [
        (
            1,
            "b b",
            "search",
            1,
            "at step 1. Its log-probability there was -0.92, and the last to be kept had -0.51",
        ),
        (2, "b b", "none", None, "parts from the translation at step 1"),
        (2, "a a", "model", None, "stayed in the beam"),
        (2, "b a", "model", 2, "fell out of the beam at step 2"),
        (2, "b z", "vocabulary", 2, "vocabulary lacks"),
    ],
)
def test_the_fault_is_the_searchs_only_if_it_lost_a_better_sentence(beam, reference, fault, left, finding):
    seen = garden_path().inspect("a", beam=beam, alpha=0, reference=reference)
    assert (seen.fault, seen.reference.left_beam_at) == (fault, left)
    assert finding in " ".join(seen.findings())


def test_a_likelier_candidate_loses_by_its_length():
    model = scripted({(): {A: 0.55, B: 0.45}, (B,): {B: 1}, (B, B): {B: 1}})
    seen = model.inspect("a", beam=2)
    ranked = [(candidate.text, candidate.length, candidate.score) for candidate in seen.candidates]
    assert ranked[0] == ("b b b", 4, pytest.approx(math.log(0.45) / 4))
    assert ranked[1] == ("a", 2, pytest.approx(math.log(0.55) / 2))
    assert "-0.60 against -0.80, but its length is 2 against 4, so it scores -0.299" in seen.findings()[0]
    unnormalised = model.inspect("a", beam=2, alpha=0)
    assert unnormalised.translation == "a" and "alpha is 0" in unnormalised._repr_html_()


@pytest.mark.parametrize(
    ("table", "options", "step", "reason", "finding"),
    [
        ({(): {A: 0.6, B: 0.4}}, {}, 2, "all-finished", "everything in the beam had finished"),
        ({(): {A: 0.6, B: 0.4}}, {"max_length": 1}, 1, "length-limit", "No candidate finished"),
        ({(): {EOS: 0.99, A: 0.01}}, {}, 1, "out-of-reach", "limit of 12 tokens, it would score -0.384"),
        ({(): {EOS: 0.5, A: 0.5}, (A,): {EOS: 0.9, A: 0.1}}, {}, 2, "enough-finished", "-1.498 so far"),
    ],
)
def test_the_search_says_why_it_stopped(table, options, step, reason, finding):
    seen = scripted(table).inspect("a", beam=2, **options)
    assert (seen.stop.step, seen.stop.reason) == (step, reason)
    assert finding in " ".join(seen.findings()) and f"Step {step} of {step}" in seen._repr_html_()


def test_a_search_that_is_too_long_to_draw_is_refused():
    endless = scripted({(A,) * length: {A: 1} for length in range(600)})
    with pytest.raises(DataError, match="600 steps, and only 500 can be drawn"):
        endless.inspect("a", beam=1, max_length=600)


def test_the_step_is_named_where_the_beam_lost_greedy_searchs_better_path():
    """Both continuations of "b" push "a a" out of the beam, and then lead nowhere."""
    nowhere = {EOS: 0.4, A: 0.3, B: 0.3}
    table = {(): {A: 0.52, B: 0.48}, (A,): {A: 0.4, B: 0.3, C: 0.3}, (B,): {A: 0.5, B: 0.5}}
    seen = scripted({**table, (B, A): nowhere, (B, B): nowhere}).inspect("a", beam=2, alpha=0)
    assert seen.greedy.text == "a a" and seen.greedy.score > seen.best.score
    lost = "This better path fell out of the beam at step 2. Its log-probability there was -1.57"
    assert lost in " ".join(seen.findings())


def test_the_word_behind_each_unknown_token_is_named():
    model = scripted({(): {UNK: 1}}, attention=torch.tensor([[0.1, 0.8, 0.1]]))
    seen = model.inspect("a zebra", beam=1, reference="a b okapi")
    assert (seen.unknown_in_source, seen.unknown_in_reference) == ({1: "zebra"}, {2: "okapi"})
    assert '"zebra"' in seen.findings()[0] and '"okapi"' in seen.findings()[-1]
    text = re.sub("<.*?>", "", seen._repr_html_())
    assert "attends most to &lt;unk&gt; zebra" in text and "&lt;unk&gt; okapi" in text
    in_pieces = Translator("builtin:en-fr").inspect("I like \N{SNOWMAN}.", beam=1)
    ((position, spelled),) = in_pieces.unknown_in_source.items()
    assert (in_pieces.source[position], spelled) == ("<unk>", "\N{SNOWMAN}")


def test_the_reference_has_its_own_alignment():
    seen = tiny_translator(("bahdanau-released",), 0).inspect("a b", beam=2, reference="c d e")
    grid = re.search('<figure class="reference".*?</figure>', seen._repr_html_(), re.S)[0]
    weights = [round(100 * weight) for word in seen.reference.words for weight in word.attention]
    assert (
        re.findall(r"--share: (\d+)", grid) == [str(weight) for weight in weights] and len(weights) == 4 * 3
    )


def test_each_member_votes_as_it_would_alone():
    kinds = ("sutskever", "bahdanau-main-text")
    together, *alone = (
        tiny_translator(members, 0).inspect("a b", reference="c d").reference.words
        for members in (kinds, kinds[:1], kinds[1:])
    )
    for word, first, second in zip(together, *alone, strict=True):
        assert [vote.probability for vote in word.votes] == [first.probability, second.probability]
        assert word.attention == second.attention and first.attention is None


@pytest.mark.parametrize(("letters", "sign"), [(LATIN, 1), (ARABIC, -1)])
def test_the_tree_grows_in_the_direction_of_its_script(letters, sign, tmp_path):
    seen = over([tiny("cho")], letters).inspect("a b", beam=2, reference=" ".join(letters[:3]))
    seen.save(tmp_path / "tree.svg")
    columns = ElementTree.parse(tmp_path / "tree.svg").findall("{*}g[@class='column']")
    lefts = [float(re.search(r"[\d.]+", column.get("transform"))[0]) for column in columns]
    boxes = {
        (left, box.get("transform"))
        for left, column in zip(lefts, columns, strict=True)
        for box in column.findall(".//{*}g[@class='node']")
    }
    assert len(boxes) == len(seen.nodes) and sign * (lefts[-1] - lefts[0]) > 0
    assert "var(" not in (tmp_path / "tree.svg").read_text()


def test_text_stays_text_and_the_page_needs_no_other_file(tmp_path):
    markup = [f"<script>{letter}</script>" for letter in LATIN]
    seen = over([tiny("bahdanau-released")] * 2, markup).inspect("a <img>", reference=markup[0] + " <img>")
    for file in (tmp_path / "page.html", tmp_path / "tree.svg"):
        replace(seen, models=["<img>"] * 2).save(file)
        page = file.read_text()
        assert "&lt;script&gt;a" in page and not re.search(r"<script|<img|src=|href=|url\(", page)


@pytest.fixture
def browser():
    with chromium() as browser:
        yield browser


def test_a_long_search_can_be_followed_in_a_browser_without_scripts(browser, tmp_path):
    seen = Translator("builtin:en-fr").inspect(LONG_SENTENCE, beam=12)
    seen.save(tmp_path / "page.html")
    page = browser.new_page(java_script_enabled=False, offline=True, viewport={"width": 390, "height": 500})
    page.goto((tmp_path / "page.html").as_uri())
    scores = page.locator(".candidates [data-name=score]").all_inner_texts()
    assert scores == [f"{candidate.score:.3f}" for candidate in seen.candidates]
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    shown = page.locator(".step:visible")
    page.locator(".stepper > label").nth(9).click()
    shown.get_by_text("Next", exact=True).click()
    page.keyboard.press("ArrowRight")
    assert shown.locator("h3").inner_text() == f"Step 12 of {seen.stop.step}"
    kept = sorted((node.log_prob for node in seen.nodes if node.step == 12 and node.in_beam), reverse=True)
    *above, cut_off = shown.locator("tbody td:last-child").all_inner_texts()[:13]
    assert above == [f"{log_prob:.2f}" for log_prob in kept] and cut_off.startswith("The cut-off")
    winner = shown.locator(".text:has(.tag.best) .prefix").inner_text()
    tokens = "".join(word.token for word in seen.best.words[:12])
    assert re.sub("[ ·_]", "", winner) == tokens.replace("\u2581", "")

    grid = page.locator(".grid")
    assert grid.evaluate("grid => (grid.scrollTo(1e4, 1e4), Math.min(grid.scrollLeft, grid.scrollTop))") > 0
    corner = grid.bounding_box()
    assert grid.locator("thead th").last.bounding_box()["y"] == pytest.approx(corner["y"], abs=1)
    assert grid.locator("tbody th").last.bounding_box()["x"] == pytest.approx(corner["x"], abs=1)

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # about a sheet's printable area
    assert shown.count() == seen.stop.step
    assert page.evaluate("document.documentElement.scrollWidth") == 700

    # Two inspections in one notebook keep their own steps.
    page.emulate_media(media="screen")
    short = garden_path().inspect("a", beam=2)
    page.set_content(short._repr_html_() + short._repr_html_())
    shown.last.get_by_text("Next", exact=True).click()
    assert [text[:6] for text in shown.locator("h3").all_inner_texts()] == ["Step 1", "Step 2"]
    page.close()


@pytest.mark.parametrize(("width", "height", "fits"), [(1366, 768, True), (390, 700, False)])
def test_the_page_stays_put_and_hides_neither_alignment_nor_winner(browser, tmp_path, width, height, fits):
    seen = Translator("builtin:en-fr").inspect(LONG_SENTENCE, beam=12)
    seen.save(tmp_path / "page.html")
    page = browser.new_page(java_script_enabled=False, viewport={"width": width, "height": height})
    page.goto((tmp_path / "page.html").as_uri())
    shown = page.locator(".step:visible")
    shown.evaluate("step => step.scrollIntoView()")
    assert page.locator(".stepper > label").first.bounding_box()["y"] < 0
    scrolled, button = page.evaluate("scrollY"), shown.get_by_text("Next", exact=True).bounding_box()
    for _ in range(seen.stop.step - 1):
        page.mouse.click(button["x"] + 5, button["y"] + 5)
        assert page.evaluate("scrollY") == scrolled
    assert shown.locator("h3").inner_text() == f"Step {seen.stop.step} of {seen.stop.step}"
    assert len(seen.best.words) < seen.stop.step and shown.locator(".winner").inner_text() == seen.translation

    hidden = "grid => Math.max(grid.scrollWidth - grid.clientWidth, grid.scrollHeight - grid.clientHeight)"
    assert (page.locator(".grid").evaluate(hidden) == 0) == fits
    counts = re.findall(r"\d+", page.locator("figcaption small:visible").inner_text())
    assert counts == [str(len(seen.best.words)), str(len(seen.source))]
    page.close()


def test_the_command_writes_its_page_and_says_where(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = shutil.copytree(SUTSKEVER, tmp_path / "model")
    (translation,) = cli("translate", model, stdin="the dog").lines
    lines = cli("inspect", model, "--text", "the dog").lines
    assert (lines[0], lines[-1]) == (translation, f"Page: {tmp_path / 'inspection.html'}")
    assert "<h2>The alignment" not in (tmp_path / "inspection.html").read_text()
    answer = cli(
        "inspect", model, model, "--text", "a", "--reference", "le", "--page", "new/a.html", "--json"
    )
    found = json.loads(answer.out, parse_constant=pytest.fail)
    assert found["page"] == str(tmp_path / "new/a.html") and len(found["best"]["words"][0]["votes"]) == 2
    assert "Member 2" in (tmp_path / "new/a.html").read_text()
    assert found["candidates"][0]["text"] == found["translation"]
    flags = ["--page", "tree.svg", "--max-length", 1, "--accelerator", "cpu", "--json"]
    assert json.loads(cli("inspect", model, "--text", "the dog", *flags).out)["stop"]["length_limit"] == 1
    assert ElementTree.parse(tmp_path / "tree.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--text", " "], "sentence has 0 tokens"),
        (["--text", "the " * 300], "only 1 to 200"),
        (["--text", "a", "--reference", ""], "reference has 0 tokens"),
        (["--text", "a", "--beam", 101], "1 to 100"),
        (["--text", "a", "--page", "corpus.en"], ".html"),
        (["--text", "a", "--out", "page.html"], "--page"),
    ],
)
def test_what_cannot_be_drawn_is_refused(flags, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cli("inspect", SUTSKEVER, *flags).refuses(cause)
    assert not list(tmp_path.iterdir())
