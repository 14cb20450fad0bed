"""`compare` and `evaluate`, as a user runs them."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest
import sacrebleu

from lightning_modules.stored.description import locate_model
from lightning_modules.stored.pipelines import Translator
from reproductions import load_results
from reproductions.tasks.translation.given import training_corpus
from tests.support.cli import cli, settings

BUILTIN = "builtin:en-fr"
WHO = {"A man": "Un homme", "A woman": "Une femme", "A young boy": "Un jeune garçon", "A dog": "Un chien"}
DOES = {"runs": "court", "sleeps": "dort", "is waiting": "attend", "is eating bread": "mange du pain"}
WHERE = {
    "on the beach.": "sur la plage.",
    "near an old house.": "près d'une vieille maison.",
    "behind the red car.": "derrière la voiture rouge.",
    "in the evening.": "le soir.",
}
PAIRS = [
    [" ".join(side) for side in zip(*parts, strict=True)]
    for parts in product(WHO.items(), DOES.items(), WHERE.items())
]
TINY = settings(data__max_pairs=2000, training__steps=20, model__hidden=16, model__layers=1)
AXES = ["--ensembles", 1, 2, "--beams", 2, "--alphas", 0, 1]


def written(folder, name, pairs):
    paths = folder / f"{name}.en", folder / f"{name}.fr"
    for side, path in enumerate(paths):
        path.write_text("".join(pair[side] + "\n" for pair in pairs))
    return paths


def lines(results, relative):
    return Path(results["dir"], relative).read_text().split("\n")[:-1]


def decodes(out):
    return {path.parent.name: path.stat().st_mtime_ns for path in out.glob("jobs/decode-*/done.json")}


def by_id(results):
    return {row["id"]: row for row in results["rows"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("compare")


@pytest.fixture(scope="module")
def sets(folder):
    return written(folder, "test", PAIRS[::2]), written(folder, "valid", PAIRS[1::2])


@pytest.fixture(scope="module")
def command(folder, sets):
    copy = shutil.copytree(locate_model(BUILTIN), folder / "copy")
    return "compare", BUILTIN, copy, "--beams", 1, 3, "--valid", *sets[1], "--out", folder / "runs", "--json"


@pytest.fixture(scope="module")
def of_copies(command, sets):
    return cli(*command, "--test", *sets[0]).json


@pytest.fixture(scope="module")
def of_a_paper(folder):
    return cli(
        "compare", "sutskever2014", "--scale", "demo", *TINY, *AXES, "--out", folder / "paper", "--json"
    ).json


@pytest.fixture(scope="module")
def members(of_a_paper):
    return [Path(of_a_paper["dir"], model["folder"]).resolve() for model in of_a_paper["training"]]


def test_copies_of_one_model_gain_nothing_as_an_ensemble(of_copies):
    rows = by_id(of_copies)
    assert rows[of_copies["choice"]["row"]]["ensemble"] == 1
    for beam in (1, 3):
        one, two = rows[f"ensemble1-beam{beam}"], rows[f"ensemble2-beam{beam}"]
        assert (one["subsets"], two["subsets"]) == (2, 1)
        assert two["scores"]["bleu"] == one["scores"]["bleu"] > 20
        assert two["against_choice"] == one["against_choice"]
        assert two["scores"]["decoder_steps"] == pytest.approx(2 * one["scores"]["decoder_steps"])


def test_a_cell_has_the_searchs_outputs_and_explains_them(of_copies):
    greedy, wide = (by_id(of_copies)[f"ensemble1-beam{beam}"] for beam in (1, 3))
    sources, references = zip(*PAIRS[::2], strict=True)
    said = Translator(BUILTIN).translate(list(sources), beam=3)
    assert lines(of_copies, wide["hypotheses"]) == said
    assert wide["scores"]["bleu"] == pytest.approx(sacrebleu.corpus_bleu(said, [references]).score)
    assert wide["scores"]["oracle_bleu"] > wide["scores"]["bleu"]
    assert greedy["scores"]["oracle_bleu"] == pytest.approx(greedy["scores"]["bleu"])
    assert greedy["scores"]["search_errors"] > wide["scores"]["search_errors"]
    frame = load_results(of_copies["dir"]).scores()
    bleu = frame[frame.measure == "bleu"].pivot_table("value", "ensemble", "beam", aggfunc="sum")
    assert bleu.loc[1, 3] == wide["scores"]["bleu"]


def test_the_test_references_do_not_decide_the_choice(of_copies, command, folder):
    """They become the outputs of the beam that was not chosen, which then scores 100."""
    other = "ensemble1-beam1" if of_copies["choice"]["row"] == "ensemble1-beam3" else "ensemble1-beam3"
    outputs = lines(of_copies, by_id(of_copies)[other]["hypotheses"])
    rigged = written(
        folder, "rigged", [(pair[0], line) for pair, line in zip(PAIRS[::2], outputs, strict=True)]
    )
    results = cli(*command, "--test", *rigged).json
    assert by_id(results)[other]["scores"]["bleu"] == pytest.approx(100)
    assert results["choice"] == of_copies["choice"]


@pytest.mark.parametrize("validates_on_test", [False, True])
def test_without_other_sentences_there_is_no_choice(of_copies, sets, folder, validates_on_test):
    before, valid = decodes(folder / "runs"), ["--valid", *sets[0]] if validates_on_test else []
    results = cli(
        "compare", BUILTIN, "--test", *sets[0], *valid, "--beams", 1, 3, "--out", folder / "runs", "--json"
    ).json
    assert results["choice"] is None and results["no_choice"]
    assert all(row["intervals"]["bleu"] and row["against_choice"] is None for row in results["rows"])
    assert decodes(folder / "runs") == before


def test_evaluate_shares_the_cells_and_tests_models_and_beams(of_copies, sets, folder):
    before = decodes(folder / "runs")
    options = "--test", *sets[0], "--beams", 1, 3, "--ensemble", "--out", folder / "runs", "--json"
    results = cli("evaluate", BUILTIN, folder / "copy", *options).json
    assert decodes(folder / "runs") == before
    effects = {claim["id"]: claim["effect"] for claim in results["claims"]}
    greedy, wide = (by_id(of_copies)[f"ensemble1-beam{beam}"]["scores"]["bleu"] for beam in (1, 3))
    assert effects["model1-beam3-beats-beam1"] == pytest.approx(wide - greedy)
    assert effects["model2-beam3-beats-first"] == effects["ensemble-beam1-beats-first"] == 0
    assert cli("verify", results["dir"], "--json").json["checked"]["outputs"] > 0


@pytest.mark.parametrize("field", ["choice", "against_choice", "subset_range", "search_errors"])
def test_a_grid_verifies_until_one_of_its_numbers_is_changed(of_copies, tmp_path, field):
    assert cli("verify", of_copies["dir"]).status == 0
    path = shutil.copytree(of_copies["dir"], tmp_path / "run") / "results.json"
    results = json.loads(path.read_text())
    if field == "choice":
        results["choice"]["row"] = "ensemble2-beam3"
    elif field == "search_errors":
        results["rows"][0]["scores"][field] += 1
    else:
        results["rows"][0][field] = [1, 2]
    path.write_text(json.dumps(results))
    assert any(field in line for line in json.loads(cli("verify", path.parent, "--json").out)["differences"])


def test_alphas_share_a_search_whose_outputs_are_each_alphas_own(of_a_paper, members):
    assert of_a_paper["choice"]["row"] in by_id(of_a_paper)
    sources = [json.loads(line)["source"] for line in lines(of_a_paper, of_a_paper["test"]["items"])]
    for alpha in (0, 1):
        row = by_id(of_a_paper)[f"ensemble2-beam2-alpha{alpha}"]
        assert lines(of_a_paper, row["hypotheses"]) == Translator(*members).translate(
            sources, beam=2, alpha=alpha
        )
    jobs = list(members[0].parents[1].glob("decode-*"))
    assert 0 < sum(any(job.glob("alpha-*")) for job in jobs) < len(jobs)


def test_a_stores_models_bring_their_own_sets_and_the_papers_cells(of_a_paper, members, folder):
    before = decodes(folder / "paper")
    for path in folder.glob("paper/jobs/decode-*/.behaviour.json"):  # as after an upgrade
        path.write_text(json.dumps(json.loads(path.read_text()) | {"source": "earlier"}))
    names = [f"sutskever-{member.parent.name[6:12]}" for member in reversed(members)]
    results = cli("compare", *names, *AXES, "--out", folder / "paper", "--json").json
    assert decodes(folder / "paper") == before
    assert results["choice"] == of_a_paper["choice"]
    assert [row["scores"] for row in results["rows"]] == [row["scores"] for row in of_a_paper["rows"]]
    both = "--combine", "probability", "log-probability", "--ensembles", 1, 2, "--beams", 2, "--alphas", 0
    rows = cli("compare", *members, *both, "--out", folder / "paper", "--json").json["rows"]
    assert [row["combine"] for row in rows] == [None, "probability", "log-probability"]
    assert len(decodes(folder / "paper")) == len(before) + 2


def test_evaluate_leaves_out_what_was_trained_on_and_measures_memorisation(members, folder):
    corpus = training_corpus(members[0])
    seen, unseen = list(corpus.iter_text("train"))[:10], list(dict(corpus.iter_text("test")).items())[:20]
    again = (unseen[0][0], "une autre traduction")
    options = "--beams", 1, "--max-length", 2, "--out", folder / "paper"
    mixed = written(folder, "mixed", [*seen, *unseen, again])
    results = cli("evaluate", members[0], "--test", *mixed, *options, "--json").json
    items = [json.loads(line) for line in lines(results, results["test"]["items"])]
    assert [item["source"] for item in items] == [source for source, _ in unseen]
    assert items[0]["references"] == [unseen[0][1], again[1]] and results["data"]["sizes"] == {"test": 20}
    assert results["rows"][0]["scores"]["copied"] == 0 and "bleu_training" in results["rows"][0]["scores"]
    assert any("--max-length" in warning for warning in results["warnings"])
    cli("evaluate", members[0], "--test", *written(folder, "seen", seen), *options).refuses("--split train")


def test_train_and_evaluate_share_a_decode_and_its_memorisation(members, folder):
    out = "--out", folder / "paper"
    trained = cli(
        "train", "sutskever", "--scale", "demo", "--recipe", "paper", *TINY, "--test", *out, "--json"
    ).json
    assert members[0].samefile(trained["model"])
    recall, before = trained["memorisation"], sorted(folder.glob("paper/jobs/*"))
    (row,) = cli("evaluate", members[0], "--split", "test", *out, "--json").json["rows"]
    assert sorted(folder.glob("paper/jobs/*")) == before
    assert {key: row["scores"][key] for key in recall["scores"]} == pytest.approx(recall["scores"])
    assert recall["examples"][0]["nearest_source"] in cli("evaluate", members[0], "--split", "test", *out).out


def test_going_on_from_a_model_holds_out_nothing_that_it_was_trained_on(tmp_path):
    def model(name, pairs, *options):
        (tmp_path / name).write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
        data = "--data", tmp_path / name, "--langs", "en", "fr", "--out", tmp_path / "runs"
        return Path(
            cli("train", "cho", "--scale", "demo", "--steps", 2, *data, *options, "--json").json["model"]
        )

    parent = model("all.tsv", PAIRS[:44], *settings(model__hidden=8))
    corpus = training_corpus(model("later.tsv", PAIRS[8:], "--from", parent))
    held_out = {source for split in ("valid", "test") for source, _ in corpus.iter_text(split)}
    assert held_out and not held_out & {source for source, _ in training_corpus(parent).iter_text("train")}


def test_mistakes_are_refused_before_any_job(members, sets, tmp_path):
    out, test = tmp_path / "runs", ["--test", *sets[0]]
    for arguments, cause in [
        (["compare", BUILTIN, members[0], *test], "vocabularies"),
        (["compare", BUILTIN, BUILTIN, "--ensembles", 3, *test], "3 models"),
        (["compare", BUILTIN, "--test", *written(tmp_path, "blank", [])], "blank.en"),
        (["compare", BUILTIN], "--test"),
        (["compare", BUILTIN, *test, "--scale", "demo"], "--scale"),
        (["compare", "sutskever2014", *test], "--test"),
        (["compare", "sutskever2041"], "sutskever2014"),
        (["evaluate", members[0], "--split", "test", "--redo", "train"], "train"),
        (["evaluate", BUILTIN, "--test", sets[0][0], written(tmp_path, "one", PAIRS[:1])[1]], "one.fr"),
        (["evaluate", BUILTIN, "--test", sets[0][0]], "SOURCE REFERENCE"),
        (["evaluate", BUILTIN, "--test", "wmt41"], "Did you mean"),
        (["evaluate", BUILTIN, "--test", "wmt14/full"], "SEQREPRO_OFFLINE"),
        (["evaluate", BUILTIN, *test, "--ensemble"], "at least two"),
    ]:
        cli(*arguments, "--out", out).refuses(cause)
    assert not out.exists()
