"""Every paper from the command line to its report, with models far too small to be good."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import sacrebleu
import torch
from safetensors.torch import load_file

from datamodules.corpora import locate_corpus
from datamodules.digit_strings import as_text, held_out
from datamodules.text.vocabulary import load_vocabulary
from lightning_modules import Translator
from lightning_modules.stored.cnn import load_encoder
from reproductions.design.papers import PAPERS
from reproductions.jobs import files
from reproductions.jobs.inventory import _of_job
from reproductions.jobs.records import files_in, stored_jobs
from tests.support.cli import cli, settings

SMALL = settings(training__steps=20, model__hidden=16, model__embedding=16)
TEXT = [*SMALL, *settings(data__max_pairs=150), "--recipe", "modern"]
ONE_SEED = settings(experiment__headline_seeds=1)
IMAGES = [*SMALL, *settings(data__images=60)]
STUDY = settings(experiment__widths=24, experiment__lengths=4, data__length=6, experiment__beams="1,4,200")


@pytest.fixture(scope="module")
def papers(store):
    answer = cli("all", "--scale", "demo", *TEXT, *IMAGES, *STUDY, *ONE_SEED, "--out", store, "--json").json
    return {results["paper"]: results for results in answer["papers"]}


def rows_of(results):
    return {row["id"]: row for row in results["rows"]}


def lines(results, relative):
    return Path(results["dir"], relative).read_text().split("\n")[:-1]


def marks(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("jobs/train-*/done.json")}


def test_all_gives_an_index_of_every_paper(papers, store):
    assert list(papers) == list(PAPERS)
    index = (store / "index.html").read_text()
    for results in papers.values():
        folder = Path(results["dir"])
        assert f"{folder.name}/report.html" in index and results["data"]["synthetic"]
        assert "synthetic" in (folder / "report.md").read_text().lower()
        assert json.loads((folder / "results.json").read_text()) == results
        assert results["claims"] and results["departures"] and results["provenance"]["versions"]["torch"]


def test_every_file_that_a_job_writes_is_known_to_be_ours(papers, store):
    jobs = stored_jobs(store).values()
    written = {job.folder / name for job in jobs for name in files_in(job.folder)}
    assert written and written == {path for job in jobs for path in _of_job(job.name, job).files}


def test_every_paper_verifies(papers):
    for results in papers.values():
        assert cli("verify", results["dir"], "--json").json["checked"]["outputs"] > 0


def test_sutskevers_rows_hold_the_papers_values_and_those_not_run_stay_empty(papers):
    rows = rows_of(papers["sutskever2014"])
    ran = {"forward-beam12": 26.17, "reversed-beam12": 30.59, "ensemble2-beam12": 33.27}
    ran |= {"ensemble5-beam1": 33.00, "ensemble5-beam2": 34.50, "ensemble5-beam12": 34.81}
    assert {name: rows[name]["published"] for name in ran} == ran
    assert [len(set(rows[name]["models"])) for name in ran] == [1, 1, 2, 5, 5, 5]
    assert [(rows[name]["published"], rows[name]["scores"]) for name in ("phrase-based", "best-2014")] == [
        (33.3, None),
        (37, None),
    ]
    shapes = [
        json.loads(Path(papers["sutskever2014"]["dir"], rows[name]["models"][0], "model.json").read_text())[
            "shape"
        ]
        for name in ran
    ]
    assert [shape["reverse_source"] for shape in shapes[:2]] == [False, True]


@pytest.mark.parametrize("name", ["sutskever2014", "cho2014", "bahdanau2015", "koehn2017"])
def test_scores_are_sacrebleus_on_the_stored_text(papers, name):
    results = papers[name]
    references = [json.loads(line)["references"][0] for line in lines(results, results["test"]["items"])]
    scored = [row for row in results["rows"] if row["hypotheses"] and (row["subsets"] or 1) == 1]
    assert len(scored) >= 4
    for row in scored:
        hypotheses = lines(results, row["hypotheses"])
        assert row["scores"]["bleu"] == pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score)
        assert row["scores"]["chrf"] == pytest.approx(sacrebleu.corpus_chrf(hypotheses, [references]).score)


def test_a_rows_hypotheses_are_what_its_models_make_of_the_sources_alone(papers):
    results = papers["sutskever2014"]
    row = rows_of(results)["ensemble2-beam12"]
    sources = "".join(json.loads(line)["source"] + "\n" for line in lines(results, results["test"]["items"]))
    models = [Path(results["dir"], model) for model in row["models"]]
    assert cli("translate", *models, "--beam", 12, "--alpha", row["alpha"], stdin=sources).lines == lines(
        results, row["hypotheses"]
    )


def test_a_claims_two_numbers_stand_in_its_rows_and_tiny_runs_decide_nothing(papers):
    for results in papers.values():
        rows = rows_of(results)
        for claim in results["claims"]:
            assert claim["verdict"] == "unresolved" and claim["remedy"], claim
            assert claim["reason"] in ("not-run", "not-testable", "too-little-data", "not-learnt")
            if claim["compared"] and claim["id"] != "beam2-gives-most":
                shown = [abs(value) for name in claim["rows"] for value in rows[name]["scores"].values()]
                for number in claim["compared"]:  # which are rounded to nine places
                    assert pytest.approx(abs(number), rel=1e-6, abs=1e-8) in shown, claim


def test_both_numbers_of_every_claim_are_named(papers):
    for results in papers.values():
        for claim in results["claims"]:
            assert not claim["compared"] or len(set(claim["compared_names"])) == 2, claim


def test_perplexity_is_that_of_the_references_under_the_rows_model(papers):
    results = papers["sutskever2014"]
    row = rows_of(results)["forward-beam12"]
    folder = Path(results["dir"], row["models"][0])
    items = [json.loads(line) for line in lines(results, results["test"]["items"])]
    scores = Translator(folder).score(
        [item["source"] for item in items], [item["references"] for item in items]
    )
    vocabulary = load_vocabulary(folder, "target")
    tokens = sum(len(vocabulary.encode(item["references"][0])) + 1 for item in items)
    assert row["scores"]["perplexity"] == pytest.approx(
        math.exp(-sum(own[0] for own in scores) / tokens), 1e-4
    )


def test_outputs_that_were_stored_with_one_metrics_statistics_give_the_same_claims(
    papers, store, monkeypatch
):
    monkeypatch.setattr(
        files,
        "statistics_file",
        lambda metric, real=files.statistics_file: (
            "absent" if metric in ("bleu_tokenized", "bleu4") else real(metric)
        ),
    )
    for name, options in (("sutskever2014", TEXT), ("vinyals2015", [*IMAGES, "--recipe", "modern"])):
        again = cli(name, "--scale", "demo", *options, *ONE_SEED, "--out", store, "--json").json
        assert again["claims"] == papers[name]["claims"]


def test_bahdanaus_rows_have_equal_updates_and_count_what_they_copy(papers, store):
    rows = rows_of(papers["bahdanau2015"])
    assert all(
        rows[f"rnn{name}"]["note"].endswith("for 20 updates.") for name in ("search-short", "encdec-long")
    )
    assert rows["rnnsearch-converged"]["note"].endswith("for 46 updates.")
    assert {"bleu_training", "copied"} <= rows["rnnencdec-long"]["scores"].keys()


def test_reverse_copy_measures_what_its_outputs_show(papers):
    results = papers["bottleneck"]
    row, wanted = rows_of(results)["length6"], held_out("test", 6)[:, ::-1]
    written = [(line.split() + ["-"] * 6)[:6] for line in lines(results, row["hypotheses"])]
    right = np.array(written) == np.array([as_text(digits.tolist()).split() for digits in wanted])
    after = [own[list(own).index(False) + 1 :] for own in right if not own.all()]
    assert row["scores"]["per_word_free"] == pytest.approx(100 * right.mean())
    assert row["scores"]["per_word_after_error"] == pytest.approx(100 * np.concatenate(after).mean())
    assert row["scores"]["whole_predicted"] == pytest.approx(100 * (row["scores"]["per_word"] / 100) ** 7)


def test_a_second_run_and_a_grid_retrain_nothing(papers, store):
    before = marks(store)
    again = cli("sutskever2014", "--scale", "demo", *TEXT, *ONE_SEED, "--out", store, "--json").json
    assert again["rows"] == papers["sutskever2014"]["rows"] and again["dir"] == papers["sutskever2014"]["dir"]
    axes = ["--ensembles", 1, 3, "--beams", 1, 3, "--alphas", 0, 0.6]
    grid = cli("compare", "sutskever2014", "--scale", "demo", *TEXT, *axes, "--out", store, "--json").json
    assert len({(row["ensemble"], row["beam"], row["alpha"]) for row in grid["rows"]}) == 8
    assert all(
        {"bleu", "length_ratio", "sentences_per_second"} <= row["scores"].keys() for row in grid["rows"]
    )
    assert marks(store) == before and grid["dir"] != again["dir"]


def test_the_bare_command_falls_back_to_the_demo_and_says_how_to_supply_the_data(papers, store):
    answer = cli("sutskever2014", *TEXT, *ONE_SEED, "--set", "experiment.seeds=2", "--out", store, "--json")
    assert (
        answer.json["scale"] == "demo"
        and "SEQREPRO_DATA" in answer.err
        and "demo scale instead" in answer.err
    )
    assert rows_of(answer.json)["ensemble5-beam12"]["scores"] is None


def test_the_first_forward_and_reversed_rows_are_printed_before_the_other_models_train(store):
    options = [*SMALL, *settings(data__max_pairs=40, experiment__seeds=2), "--jobs", 1, "--out", store]
    told = cli("sutskever2014", "--scale", "demo", *options).err
    assert told.count("first seed: tokenised BLEU") == 2 and "Recipe   paper: sgd" in told
    assert told.rindex("first seed:") < told.index("seed 2")


def test_bahdanaus_short_models_see_fewer_pairs_and_attention_is_stored(papers):
    results = papers["bahdanau2015"]
    rows = rows_of(results)
    short, long = (int(rows[f"rnnsearch-{length}"]["note"].split()[2]) for length in ("short", "long"))
    assert short < long < 150 and rows["rnnencdec-long"]["alignments"] is None
    for alignment in map(json.loads, lines(results, rows["rnnsearch-long"]["alignments"])):
        assert [sum(row) for row in alignment["weights"]] == pytest.approx(
            [1] * len(alignment["target"]), abs=0.03
        )
    assert sum(results["figures"][0]["counts"]) == results["data"]["sizes"]["test"]


def test_the_captioners_rows_are_computed(papers):
    results = papers["vinyals2015"]
    rows = rows_of(results)
    assert all({"bleu4", "cider"} <= row["scores"].keys() for row in rows.values())
    assert (rows["nic"]["published"], rows["nic-ensemble"]["published"], rows["human"]["published"]) == (
        None,
        27.7,
        None,
    )
    metrics = {claim["id"]: claim["metric"] for claim in results["claims"]}
    assert [metrics[name] for name in ("beam-helps", "narrow-beam-is-best", "ensembles-help")] == [
        "bleu4"
    ] * 3
    assert rows["human"]["scores"]["cider"] > rows["random"]["scores"]["cider"]
    assert rows["nearest-neighbour"]["scores"]["in_training"] == 100
    assert sorted(lines(results, rows["nic-shuffled"]["hypotheses"])) == sorted(
        lines(results, rows["nic"]["hypotheses"])
    )
    submitted = json.loads(Path(results["dir"], rows["nic"]["submission"]).read_text())
    assert [one["caption"] for one in submitted] == lines(results, rows["nic"]["hypotheses"])


def test_caption_describes_files_as_the_paper_did_and_names_an_unreadable_one(papers, tmp_path):
    results = papers["vinyals2015"]
    row = rows_of(results)["nic-ensemble"]
    images = [
        Path(results["dir"], json.loads(line)["image"]) for line in lines(results, results["test"]["items"])
    ]
    command = [
        "caption",
        "--beam",
        20,
        "--model",
        *(Path(results["dir"], model) for model in row["models"]),
        "--images",
    ]
    assert [one["caption"] for one in cli(*command, *images, "--json").json["captions"]] == lines(
        results, row["hypotheses"]
    )
    (tmp_path / "broken.jpg").write_text("no picture")
    answer = cli(*command, tmp_path / "broken.jpg", images[0])
    answer.refuses("broken.jpg")
    assert answer.out.startswith(f"{images[0]}\t")
    cli("translate", command[4]).refuses("cannot translate")


def test_a_captioner_records_the_commit_of_its_hub_cnn_and_keeps_to_it(store, tmp_path, monkeypatch):
    cached, first, later = tmp_path / "hub" / "models--ada--cnn", "a" * 40, "b" * 40

    def publish(commit, side):
        load_encoder("random").save(folder := cached / "snapshots" / commit)
        for name in "config.json", "preprocessor_config.json", "model.safetensors":
            (folder / name).touch()
        record = json.loads((folder / "encoder.json").read_text())
        record["preprocessing"]["size"] = side
        (folder / "encoder.json").write_text(json.dumps(record))
        (cached / "refs").mkdir(exist_ok=True)
        (cached / "refs" / "main").write_text(commit)

    monkeypatch.setenv("SEQREPRO_DATA", str(tmp_path))
    options = ["--scale", "demo", *IMAGES, *settings(data__encoder="ada/cnn"), "--out", store, "--json"]
    publish(first, 48)
    frozen = Path(cli("train", "show-and-tell", *options).json["model"])
    assert json.loads((frozen / "model.json").read_text())["encoder"] == f"ada/cnn@{first}"
    publish(later, 40)
    tuned = Path(cli("train", "show-and-tell", *options, *settings(training__finetune_steps=1)).json["model"])
    assert load_encoder(tuned / "encoder").preprocess.size == 48


def test_fine_tuning_changes_the_cnn_and_frozen_training_does_not(store, tmp_path):
    load_encoder("random").save(tmp_path / "cnn")
    options = [
        "--scale",
        "demo",
        *IMAGES,
        *settings(data__encoder=tmp_path / "cnn"),
        "--out",
        store,
        "--json",
    ]
    frozen, tuned = (
        Path(
            cli(
                "train",
                "show-and-tell",
                *options,
                *settings(training__finetune_steps=steps, training__finetune_rate=0.1),
            ).json["model"]
        )
        for steps in (0, 3)
    )
    before, kept, after = (
        load_file(folder / "encoder.safetensors")
        for folder in (tmp_path / "cnn", frozen / "encoder", tuned / "encoder")
    )
    for name, weights in before.items():
        assert torch.equal(kept[name], weights)
        assert torch.equal(after[name], weights) != name.endswith(("weight", "bias")), name
    grid = cli(
        "compare",
        "vinyals2015",
        *options,
        "--ensembles",
        1,
        "--beams",
        2,
        *settings(training__finetune_steps=3, training__finetune_rate=0.1),
    ).json
    assert Path(grid["dir"], grid["rows"][0]["models"][0]).resolve() == tuned.resolve()
    shutil.rmtree(tmp_path / "cnn")
    image = Path(grid["dir"], json.loads(lines(grid, grid["test"]["items"])[0])["image"])
    assert (
        cli("caption", "--model", tuned, "--beam", 2, "--images", image, "--json").json["captions"][0][
            "caption"
        ]
        == lines(grid, grid["rows"][0]["hypotheses"])[0]
    )


def test_the_baseline_fills_both_papers_rescoring_tables(papers, store):
    pytest.importorskip("thot", reason="needs the baseline extra")
    options = [
        "--scale",
        "demo",
        *TEXT,
        *settings(experiment__tuning_seconds=0, experiment__candidates=5),
        *ONE_SEED,
        "--with-baseline",
    ]
    sutskever, cho = (
        rows_of(cli(name, *options, "--out", store, "--json").json) for name in ("sutskever2014", "cho2014")
    )
    bleu = {name: row["scores"]["bleu"] for name, row in (sutskever | cho).items() if row["hypotheses"]}
    rescored = [
        bleu[name] for name in ("rescored", "rescored-forward", "rescored-reversed", "rescored-ensemble5")
    ]
    assert bleu["oracle"] >= max(bleu["phrase-based"], *rescored) and min(rescored) > bleu["reversed-beam12"]
    assert len(list(store.glob("jobs/lists-*"))) == 1


def test_a_users_own_lists_fill_the_table(papers, store, tmp_path):
    results = papers["sutskever2014"]
    references = [json.loads(line)["references"][0] for line in lines(results, results["test"]["items"])]
    text = "".join(
        f"{n} ||| rien ||| LM= 1 ||| 0\n{n} ||| {line} ||| LM= 1 ||| -900\n"
        for n, line in enumerate(references)
    )
    (tmp_path / "own.nbest").write_text(text)
    options = [*TEXT, *settings(experiment__nbest=tmp_path / "own.nbest", experiment__seeds=1)]
    rows = rows_of(cli("sutskever2014", "--scale", "demo", *options, "--out", store, "--json").json)
    assert [
        round(rows[name]["scores"]["bleu"]) for name in ("phrase-based", "rescored-reversed", "oracle")
    ] == [0, 0, 100]


def test_train_shares_the_papers_model_and_can_score_it(papers, store):
    command = ["train", "cho", "--scale", "demo", *TEXT, "--test", "--out", store]
    scores = rows_of(papers["cho2014"])["rnnenc"]["scores"]
    assert cli(*command, "--json").json["test"]["scores"].items() <= scores.items()
    assert f"test set: sacreBLEU {scores['bleu']:.2f}" in cli(*command).out


def test_a_loss_that_turns_nan_fails_with_one_message_and_keeps_finished_work(papers, store):
    before = marks(store)
    wild = settings(training__optimizer="sgd", training__learning_rate=1e30, training__clip_norm=1e30)
    cli("train", "cho", "--scale", "demo", *TEXT, *wild, "--out", store).refuses("diverged", status=1)
    assert marks(store) == before


def test_changed_data_is_never_served_a_stale_model(store, tmp_path):
    from datamodules.corpora.synthetic import read_synthetic

    pairs = list(read_synthetic(locate_corpus("synthetic", ("en", "fr"), 200).parts[0]))
    models = []
    for name, kept in (("a.tsv", pairs), ("moved.tsv", pairs), ("a.tsv", pairs[1:])):
        (tmp_path / name).write_text("".join(f"{source}\t{target}\n" for source, target in kept))
        options = ["--data", tmp_path / name, "--langs", "en", "fr", *SMALL, "--out", store, "--json"]
        models.append(cli("train", "cho", *options).json["model"])
    assert models[0] == models[1] != models[2]


def test_sources_with_several_translations_go_through_every_job_of_sutskevers(tmp_path):
    pytest.importorskip("thot", reason="needs the baseline extra")
    from datamodules.corpora.synthetic import read_synthetic

    pairs = list(dict(read_synthetic(locate_corpus("synthetic", ("en", "fr"), 400).parts[0])).items())
    (tmp_path / "data").mkdir()
    for split, own in {"train": pairs[:200], "valid": pairs[200:220], "test": pairs[220:260]}.items():
        own = [*own, *((source, f"Oui, {target}") for source, target in own[::4])]
        (tmp_path / "data" / f"{split}.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in own))
    quick = settings(experiment__tuning_seconds=0, experiment__candidates=3, data__join=2)
    claims = ["beats-phrase-based-on-novel", "rescoring-uses-the-source", "long-sentences-do-not-suffer"]
    options = [
        "--data",
        tmp_path / "data",
        "--langs",
        "en",
        "fr",
        "--with-baseline",
        "--out",
        tmp_path / "runs",
    ]
    results = cli(
        "sutskever2014", "--scale", "demo", *SMALL, *quick, *options, "--claim", *claims, "--json"
    ).json
    assert results["data"]["sizes"] == {"train": 250, "valid": 20, "test": 40}
    measured = [claim for claim in results["claims"] if claim["effect"] is not None]
    assert [claim["id"] for claim in measured] == claims
    row = rows_of(results)["phrase-based"]
    items = [json.loads(line)["references"] for line in lines(results, results["test"]["items"])]
    references = [[own[0] for own in items], [own[1] if own[1:] else None for own in items]]
    assert row["scores"]["bleu"] == pytest.approx(
        sacrebleu.corpus_bleu(lines(results, row["hypotheses"]), references).score
    )
    assert measured[0]["compared"][1] == pytest.approx(row["scores"]["bleu_novel"])
    figures = {figure["id"]: figure for figure in results["figures"]}
    neural, rival = figures["bleu-by-training-work"]["series"]
    assert neural["x"] == rival["x"] == [20, 100] and "kept-by-joined-length" in figures
    assert rival["y"] == pytest.approx([row["scores"]["bleu_tokenized"]] * 2)
    assert cli("verify", results["dir"], "--json").json["checked"]["claims"] == 3
