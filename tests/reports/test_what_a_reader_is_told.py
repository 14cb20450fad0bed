"""The terminal, the Markdown report and the page say the same, and enough not to mislead."""

import csv
import html
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reports import claims
from reports.alignments import readable, readable_figures
from reports.files import load_results
from reports.glossary import Glossary
from reports.measures import column_name
from reports.outline import finding, other_claims, outline
from reports.peers import flat_settings
from reports.schema import Alignment, Claim, Column, Side
from reports.terminal import print_results

OLD, SEEDED = "sutskever2014-laptop", "sutskever2014-wide"


def renderings(folder):
    """Each renderer's words, without its markup."""
    stream = io.StringIO()
    print_results(load_results(folder), stream)
    page = (folder / "report.html").read_text("utf-8").split("<body>")[1].split("<script")[0]
    texts = [
        stream.getvalue(),
        re.sub(r"[\\*]", "", (folder / "report.md").read_text("utf-8")),
        html.unescape(re.sub("<[^>]*>", " ", page)),
    ]
    return [" ".join(text.split()) for text in texts]


def test_a_report_opens_with_its_warnings_and_its_finding(paired_store):
    for text in renderings(paired_store / SEEDED):
        opening = text.split("Table 1")[0]
        assert "paper recipe" in opening and "model.hidden=256" in opening
        assert (
            "Warning: 12 test sentences are also in the training set." in opening.split("The main claim")[0]
        )
        assert (
            "The main claim is: “Reversing the source helps.” Here it holds, judged on 3 seeds. "
            "In tokenised BLEU, we measure 29.50 (Single reversed LSTM, beam 12, mean of 3 seeds) "
            "against 24.10 (Single forward LSTM, beam 12, mean of 3 seeds), "
            "a difference of +5.40 (95% interval +4.60 to +6.20). The published difference is +4.42."
        ) in opening


def test_a_term_is_explained_once_in_the_part_that_first_uses_it(paired_store):
    for text in renderings(paired_store / SEEDED):
        for explanation, early in [
            ("BLEU, from 0 to 100", True),
            ("The beam is", True),
            ("A reversed model reads", True),
            ("chrF measures", False),
        ]:
            assert text.count(explanation) == 1
            assert (text.index(explanation) < text.index("Table 1")) == early
        assert "CIDEr" not in text


def test_each_reason_has_its_own_tag_and_meaning(paired_store):
    for text in renderings(paired_store / SEEDED):
        assert "unresolved" not in text
        assert "not run: add --with-baseline" in text
        for tag in (
            "not testable",
            "too little data",
            "not learnt",
            "seeds disagree",
            "within the noise",
            "one seed",
        ):
            assert tag in text and f"{tag.capitalize()}: " in text
        assert len(re.findall(r"not learnt \(?rests on one trained model", text)) == 1
        assert len(re.findall(r"(?<!verdict )rests on one trained model", text)) == 1
        for remark in (
            "No trained model is involved.",
            "This claim is ours",
            "lies above -1.00.",
            "lies within ±1.00.",
            "erplexity, where lower is better",
            "bootstrap interval over seeds and test items.",
            "It sets 5 seeds (20.00 to 22.00) against 3 seeds (19.50 to 21.00). To settle it, train 9 seeds.",
            "seqrepro sutskever2014 --claim within-noise",
            "of the 4 claims that were weighed, chance alone would on average give up to 0.2 a wrong verdict",
            "This claim is the lecture's.",
        ):
            assert remark in text


def test_results_without_a_recipe_say_what_their_verdicts_rest_on(built_store):
    for text in renderings(built_store / OLD):
        assert "1 is contradicted, 1 is within the noise and 1 was not run." in text
        assert "28.91 (Single reversed LSTM, beam 12) against 24.91 (Single forward LSTM, beam 12)" in text
        assert "+4.42 in tokenised BLEU" in text
        assert "over test items only, and not over seeds" in text
        assert "3 seeds, whose differences run from -0.10 to +0.60. The difference is their mean" in text
        assert len(re.findall(r"(?:holds|contradicted) \(?rests on one trained model", text)) == 2


@pytest.mark.parametrize(
    ("effect", "note", "reason"),
    [
        (None, "", "not-run"),
        (None, "The evaluation set has no items of the kind that it needs.", "not-testable"),
        (2, "The seeds disagree in sign. Our ablation.", "seeds-disagree"),
        (0.1, "", "within-noise"),
    ],
)
def test_a_reason_that_was_not_stored_is_derived(effect, note, reason):
    claim = Claim(id="", statement="", verdict="unresolved", metric="bleu", effect=effect, note=note)
    assert claims.status(claim) == reason


def test_a_report_opens_with_its_first_curves_or_else_with_its_claims(built_store):
    folder = built_store / OLD
    assert "figures/length.png" in (folder / "report.md").read_text("utf-8").split("The main claim")[0]
    assert 'alt="BLEU by source length"' in (folder / "report.html").read_text("utf-8").split("</header>")[0]
    results = load_results(folder)
    results.claims[0].id = "reversal-helps"
    (section,) = outline(results).picture.sections
    assert [line.tag for line in section.runs[0].lines] == ["holds", "within the noise", "contradicted"]


def test_the_finding_is_of_a_claim_that_was_run(built_store):
    results = load_results(built_store / OLD)
    results.claims.reverse()
    assert finding(results)[0].startswith("The first claim that was run is: “Beam 2 gives")
    assert other_claims(results) == "Of the other 3 claims, 1 holds, 1 is within the noise and 1 was not run."


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"metric": "kept_3", "compared": (96, 55), "compared_names": ("A", "B"), "effect": 41},
            "We measure 96.0% of BLEU kept (A) against 55.0% (B), a difference of +41.00 points.",
        ),
        (
            {"metric": "kept_3", "compared": (96, 55)},
            "96.0% of BLEU kept on 3 joined sentences against 55.0%",
        ),
        (
            {"metric": "perplexity", "compared": (8.5, 8), "effect": 0.5, "published_effect": 1.1},
            "we measure 8.50 against 8.00, a drop of 0.50. Published: a drop of 1.10.",
        ),
        ({"compared": (-0.001, 0.001), "effect": -0.002}, "0.00 against 0.00, a difference of +0.00"),
        (
            {"seeds": 3, "seed_effects": [1, 2, 3, 4, 5]},
            "It rests on 3 seeds on one side and 5 on the other.",
        ),
        (
            {"seed_spread": "borrowed", "sides": [Side(seeds=1, ensemble=5), Side(seeds=5)]},
            "It sets one ensemble of 5 against 5 seeds. The interval supposes",
        ),
    ],
)
def test_a_claim_reads_as_what_was_measured(built_store, fields, words):
    plain = {"id": "", "statement": "", "verdict": "holds", "metric": "chrf", "effect": 1}
    text = claims.evidence(load_results(built_store / OLD), Claim(**plain | fields))
    assert words in text and "-0.00" not in text


def test_a_drop_that_was_stored_in_points_is_not_called_a_percentage():
    names = [column_name(Column(key="length_drop", label=label)) for label in ("Drop", "Drop, %")]
    assert names == ["Drop", "% of BLEU lost"]


@pytest.mark.parametrize(
    "term",
    ["decoding.alpha", "RNNsearch", "RNNencdec", "NIC", "Moses", "lecture", "reader's note", "5.9% copied"],
)
def test_a_term_has_one_explanation(term):
    (sentence,) = Glossary().explain([f"We say {term} here."])
    assert term.removeprefix("5.9") in sentence


def test_the_lectures_study_speaks_of_no_paper(paired_store):
    results = load_results(paired_store / SEEDED)
    results.paper, results.claims = "bottleneck", results.claims[:2]
    stream = io.StringIO()
    print_results(results, stream)
    text = " ".join(stream.getvalue().split())
    assert "Departures from the lecture" in text and text.count("This claim is the lecture's.") == 2
    assert "recipe" not in text and "paper's" not in text


def test_a_run_on_own_data_does_not_name_the_scales_corpus(built_store):
    results = load_results(built_store / OLD)
    results.provenance.settings, results.data.name = {"data": {"corpus": "multi30k"}}, "mine.tsv"
    assert flat_settings(results) == {"data": "mine.tsv", "seeds": "0,1"}


def test_two_rows_are_not_named_for_an_effect_that_is_not_their_difference(built_store):
    results = load_results(built_store / OLD)
    results.claims[0].effect = 3.5
    assert claims.sides(results, results.claims[0]) == []


def test_differences_that_are_compared_are_named_so_that_they_do_not_read_as_scores(paired_store):
    results = load_results(paired_store / SEEDED)
    results.claims[0].compared_names = ("its drop", "the control's drop")
    assert "we measure 29.50 (its drop) against 24.10 (the control's drop)" in finding(results)[1]


def test_a_table_names_its_measures_its_recipe_and_its_intervals(paired_store):
    tables = paired_store / SEEDED / "tables"
    markdown = (tables / "table1.md").read_text("utf-8")
    assert markdown.startswith(
        "| System | Tokenised BLEU, ours | Tokenised BLEU, published | sacreBLEU, ours | chrF, ours "
        "| Perplexity ↓, ours |"
    )
    for text in [markdown, (tables / "table1.tex").read_text("utf-8"), *renderings(tables.parent)]:
        assert re.search(r"\(23\.10( to|,) 25\.10\)", text)
        assert re.search(r"Ours: multi30k en-ar, laptop scale, paper recipe\. .* Lower is better", text)
    mean = list(csv.DictReader(io.StringIO((tables / "table1.csv").read_text("utf-8"))))[2]
    keys = ("bleu_tokenized", "bleu_tokenized_low", "bleu_tokenized_high", "recipe", "seeds")
    assert [mean[key] for key in keys] == ["24.10", "23.10", "25.10", "paper", "3"]


def test_other_claims_that_share_a_verdict_are_counted_once(paired_store):
    results = load_results(paired_store / SEEDED)
    results.claims = [results.claims[0].model_copy() for _ in range(4)]
    assert other_claims(results) == "The other 3 claims hold."


def test_results_without_claims_lead_with_their_best_row(paired_store):
    results = load_results(paired_store / SEEDED)
    results.claims, results.tables[0].rows = [], ["forward-mean", "reversed-mean"]
    assert finding(results) == [
        "Of 2 trained systems, the best tokenised BLEU is 29.50 (28.50 to 30.50), "
        "for “Single reversed LSTM, beam 12, mean of 3 seeds”.",
        "The worst is 24.10 (23.10 to 25.10), for “Single forward LSTM, beam 12, mean of 3 seeds”. "
        "The 95% intervals of the leading two do not overlap.",
        "Our data is multi30k en-ar, at laptop scale with the paper recipe.",
    ]
    results.tables[0].rows = ["forward"]
    results.rows[1].scores["own"], results.tables[0].columns = 3, [Column(key="own", label="Own score")]
    assert finding(results)[0] == "In Own score, we measure 3.00, for “Single forward LSTM, beam 12”."


def test_a_new_run_makes_both_pages_and_the_index_name_what_differs(paired_store):
    index = (paired_store / "index.html").read_text("utf-8")
    for name, setting in ("narrow", "model.hidden=128"), ("wide", "model.hidden=256"):
        page = (paired_store / f"sutskever2014-{name}" / "report.html").read_text("utf-8")
        assert f"<title>{setting} · sutskever2014-{name} · paper recipe</title>" in page
        assert setting in page.split("<header>")[1].split("</header>")[0] and setting in index
    assert "model.layers" not in index


def test_an_alignment_figure_shows_the_words_that_the_model_saw_as_unknown(paired_store):
    folder = paired_store / SEEDED
    panel = readable_figures(load_results(folder), folder)[1].panels[0]
    assert panel.source[:5] == ["The", "zebra (UNK)", "'", "s", "foal (UNK)"]
    assert panel.target[1] == "UNK"


@given(st.lists(st.sampled_from(["a", "the", "l'", ",", "Zoë", "well-known", "3.5", "كتاب"]), max_size=12))
def test_an_unknown_word_is_named_rightly(words):
    known = {"a", "the", "l'", ","}
    source = [word if word in known else "<unk>" for word in words] + ["</s>"]
    shown = readable(Alignment(source=source, target=[], weights=[]), " ".join(words)).source
    assert shown == [word if word in known else f"{word} (UNK)" for word in words] + ["</s>"]
