import json
import math
import re
import shutil
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.tokens import EOS
from datamodules.vocabulary import WordVocabulary
from lightning_modules import Translator, translator
from lightning_modules.model_folder import StoredModel
from tests.support.cli import ROOT, cli
from tests.support.networks import WORDS, tiny

LATIN, ARABIC = list("abcdefghij"), list("ابتثجحخدذر")
SUTSKEVER = ROOT / "tests/stored/format-1/runs/jobs/train-2731b6ad7d2bfde6/model"
texts = st.lists(st.sampled_from(LATIN), min_size=1, max_size=4).map(" ".join)
ensembles = st.sampled_from([("cho",), ("bahdanau-released",), ("sutskever", "bahdanau-main-text")])


def over(networks, letters=LATIN):
    source, target = (WordVocabulary(own, "en", "whitespace") for own in (LATIN, letters))
    assert len(target) == WORDS
    vocabularies = {"source": source, "target": target}
    members = [StoredModel(ROOT, "tiny", network, vocabularies, ["en", "fr"], None) for network in networks]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(translator, "read_members", lambda *_: members)
        return Translator(*["tiny"] * len(networks))


@cache
def tiny_translator(kinds, seed):
    return over([tiny(kind, seed) for kind in kinds])


def garden_path():
    """Greedy search writes "a a" with probability 0.21, and misses "b b" with 0.36."""
    network, a, b = tiny("cho"), 4, 5
    table = {(): {a: 0.6, b: 0.4}, (a,): {a: 0.35, b: 0.33, EOS: 0.32}, (b,): {b: 0.9, a: 0.1}}

    def step(tokens, state):
        state = [(*prefix, word) for prefix, word in zip(state, tokens.tolist(), strict=True)]
        probs = torch.full((len(state), WORDS), 1e-9, dtype=torch.float64)
        for row, prefix in enumerate(state):
            for word, probability in table.get(prefix[1:], {EOS: 1}).items():
                probs[row, word] = probability
        return probs.log(), state, None

    network.start, network.step = lambda source, lengths: [()] * len(source), step
    network.reorder = lambda state, rows, sentences=None: [state[row] for row in rows.tolist()]
    return over([network])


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
        (2, "b b", "none", None, "another token at step 1"),
        (2, "a a", "model", None, "stayed in the beam"),
        (2, "b a", "model", 2, "fell out of the beam at step 2"),
        (2, "b z", "vocabulary", 2, "vocabulary lacks"),
    ],
)
def test_the_fault_is_the_searchs_only_if_it_lost_a_better_sentence(beam, reference, fault, left, finding):
    seen = garden_path().inspect("a", beam=beam, alpha=0, reference=reference)
    assert (seen.fault, seen.reference.left_beam_at) == (fault, left)
    assert finding in " ".join(seen.findings())


def test_each_member_votes_as_it_would_alone():
    kinds = ("sutskever", "bahdanau-main-text")
    together, *alone = (
        tiny_translator(own, 0).inspect("a b", reference="c d").reference.words
        for own in (kinds, kinds[:1], kinds[1:])
    )
    for word, first, second in zip(together, *alone, strict=True):
        assert [vote.probability for vote in word.votes] == [first.probability, second.probability]
        assert word.attention == second.attention and first.attention is None


@pytest.mark.parametrize(("letters", "sign"), [(LATIN, 1), (ARABIC, -1)])
def test_the_tree_grows_in_the_direction_of_its_script(letters, sign):
    seen = over([tiny("cho")], letters).inspect("a b", beam=2, reference=" ".join(letters[:3]))
    tree = ElementTree.fromstring(re.search(r'<svg class="tree".*?</svg>', seen._repr_html_(), re.S)[0])
    boxes = [re.findall(r"[\d.]+", box.get("transform")) for box in tree.findall("{*}g")]
    assert len({tuple(box) for box in boxes}) == len(seen.nodes)
    assert sign * (float(boxes[-1][0]) - float(boxes[0][0])) > 0


def test_text_stays_text_and_the_page_needs_no_other_file(tmp_path):
    markup = [f"<script>{letter}</script>" for letter in LATIN]
    seen = over([tiny("bahdanau-released")] * 2, markup).inspect("a <img>", reference=markup[0] + " <img>")
    replace(seen, models=["<img>"] * 2).save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;a" in page and not re.search(r"<script|<img|src=|href=|url\(", page)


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
