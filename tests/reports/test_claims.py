"""What a claim's line shows, which run judges it, and how a run is named."""

import itertools
import json

import pytest

from reports import claims, words
from reports.files import load_results
from reports.schema import Claim, Side
from tests.support.sample_results import translation_run


@pytest.fixture
def results(paired_store):
    return load_results(paired_store / "sutskever2014-wide")


def line_of(results, **fields):
    results.claims = [Claim(**{"id": "", "statement": "", "verdict": "holds", "metric": "chrf"} | fields)]
    return claims.lines(results)[0]


def run(results, name, effect=1.0, verdict="holds", **request):
    made = results.model_copy(deep=True, update={"dir": name})
    made.provenance.request, made.claims = request, made.claims[:1]
    made.claims[0].effect, made.claims[0].verdict = effect, verdict
    return made


@pytest.mark.parametrize(
    ("fields", "shown"),
    [
        (
            {
                "metric": "kept_4",
                "level": True,
                "effect": 90.51,
                "interval": (88.5, 92.5),
                "bounds": (90, None),
            },
            "90.5% kept (88.5 to 92.5)",
        ),
        (
            {"metric": "whole_beam", "effect": 5.5, "interval": (1.3, 9.7), "bounds": (None, 1)},
            "+5.5 points (+1.3 to +9.7)",
        ),
        ({"metric": "perplexity", "effect": 0.8, "interval": (0.6, 1)}, "a drop of 0.8 (0.6 to 1.0)"),
        ({"metric": "perplexity", "effect": -5.4, "interval": (-13.3, 2.5)}, "a rise of 5.4 (-2.5 to 13.3)"),
        ({"effect": 2.83, "interval": (-0.02, 5.7)}, "+2.83 chrF (-0.02 to +5.70)"),
        ({"effect": -0.002, "interval": (-0.1, 0.1)}, "+0.00 chrF (-0.10 to +0.10)"),
        ({"effect": float("nan")}, ""),
    ],
)
def test_a_line_shows_the_measured_quantity(results, fields, shown):
    assert line_of(results, **fields).measured == shown


@pytest.mark.parametrize(
    ("fields", "marks"),
    [
        ({"effect": 4, "interval": (3, 5), "published_effect": 6.5}, (30, 60, 70, 80, 100)),
        ({"effect": 5.5, "interval": (4.5, 6.5), "bounds": (None, 1)}, (0, 75, 85, 95, 40)),
        ({"effect": 89, "interval": (87.5, 91), "bounds": (90, None), "level": True}, (30, 5, 20, 40, 100)),
    ],
)
def test_a_bar_sets_the_interval_against_where_the_claim_holds(results, fields, marks):
    found = line_of(results, **fields).marks
    assert tuple(found[name] for name in ("from", "low", "ours", "high", "to")) == marks


def test_a_verdict_that_rests_on_one_model_says_so(results):
    sides = [Side(seeds=1, ensemble=5), Side(seeds=5)]
    caveats = {
        spread: bool(line_of(results, effect=1, sides=sides, seeds=seeds, seed_spread=spread).caveats)
        for spread, seeds in [("borrowed", 1), ("same-models", 1), ("measured", 3), ("given", 1)]
    }
    assert caveats == {"borrowed": True, "same-models": True, "measured": False, "given": False}


def test_under_claim_only_those_claims_are_shown(results):
    results.provenance.request = {"claims": ["perplexity"]}
    assert [line.claim.id for line in claims.lines(results)] == ["perplexity"]


def test_a_claim_is_judged_by_the_main_run_whatever_its_verdict_and_the_others_are_folded(results):
    runs = [
        run(results, "tuned", settings=["model.hidden=8"]),
        run(results, "modern", recipe="modern"),
        run(results, "main", verdict="contradicted", with_baseline=True),
        run(results, "unmeasured", effect=None, seed=2),
    ]
    ((line,),) = papers = claims.scoreboard(runs)
    assert [found.results.dir for found in (line, *line.others)] == ["main", "modern", "tuned"]
    assert "holds" in claims.leading(papers)[0].caveats
    runs[2].claims[0].effect = None
    assert claims.scoreboard(runs)[0][0].results.dir == "modern"


def test_the_default_run_leads_and_other_runs_on_its_data_fill_its_gaps(results):
    def made(name, data, year, rescoring, **request):
        found = run(results, name, **request)
        found.data.name, found.provenance.finished = data, f"{year}-01-01T00:00:00+00:00"
        found.claims.append(found.claims[0].model_copy(update={"id": "rescoring", "effect": rescoring}))
        return found

    runs = [
        made("older", "Multi30k", 2020, None),
        made("older-baseline", "Multi30k", 2023, 1.0, with_baseline=True),
        made("modern", "Tatoeba", 2022, 2.0, recipe="modern", with_baseline=True),
        made("default", "Tatoeba", 2021, None),
    ]
    for order in itertools.permutations(runs):
        (paper,) = claims.scoreboard(list(order))
        judges = [[found.results.dir for found in (line, *line.others)] for line in paper]
        assert judges == [["default", "modern", "older", "older-baseline"], ["modern", "older-baseline"]]


def test_a_title_names_what_the_user_set_and_a_study_all_its_values(results):
    results.provenance.settings = {"data": {"max_pairs": 7250}, "training": {"steps": 123}}
    results.provenance.request = {"settings": ["model.hidden=64"], "scale": "laptop"}
    results.varied = {"data.max_pairs": ["7250", "14500", "null"]}
    title = words.run_title(results)
    assert all(part in title for part in ("Sutskever 2014", "model.hidden=64", "7250", "14500"))
    assert "null" not in title and "123" not in title
    assert words.flat_settings(results)["data.max_pairs"] == "7250 / 14500 / unlimited"
    assert "29,000" not in words.provenance_facts(results)["Data"]


def test_older_results_are_converted_as_they_are_read(tmp_path):
    path = translation_run(tmp_path, figures=False) / "results.json"
    stored = json.loads(path.read_bytes())
    for part in [stored, stored["data"], *stored["claims"], *stored["training"]]:
        for key in "varied", "no_choice", "own", "bounds", "level", "reason", "precision":
            part.pop(key, None)
    stored["provenance"]["request"] = {"vary": {"model.hidden": ["8", "16"]}, "data": ["mine.tsv"]}
    stored["provenance"]["settings"]["training"] = {"precision": "32"}
    stored["claims"][1] |= {"margin": 2, "either_way": True, "remedy": "use about 7,900,000 test items"}
    path.write_text(json.dumps(stored))

    results = load_results(path.parent)
    assert [claim.reason for claim in results.claims] == [None, "within-noise", None, "not-run"]
    assert (results.claims[1].bounds, results.claims[1].remedy) == ((-2, 2), "")
    assert (results.varied, results.training[0].precision) == ({"model.hidden": ["8", "16"]}, "32")
    assert results.data.own and results.no_choice
