"""The jobs that decode, on tiny untrained models."""

import json
from types import SimpleNamespace

import pytest

from datamodules.corpora import PreparedCorpus
from lightning_modules.decoding.batches import score_candidates, search_all
from lightning_modules.decoding.search import SearchOptions
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.tasks.translation import jobs
from tests.support.networks import tiny
from tests.support.tiny_corpus import prepare


def test_the_penalty_is_chosen_on_validation_even_where_another_suits_the_test_set(tmp_path, monkeypatch):
    data = prepare(tmp_path)
    valid, test = (dict(PreparedCorpus(data).iter_text(split)) for split in ("valid", "test"))
    items = [json.dumps({"source": source, "references": [target]}) for source, target in test.items()]
    files.write_lines(tmp_path / files.ITEMS, items)
    known = {0.3: valid, 1.0: test}

    def search(alphas, networks, sources, options):
        return [
            [known.get(alpha, {}).get(source, f"alpha {alpha}") for source in sources] for alpha in alphas
        ]

    monkeypatch.setattr(
        jobs, "translator_of", lambda context: SimpleNamespace(encode=list, text=str, networks=[])
    )
    monkeypatch.setattr(jobs, "search_under", search)
    context = JobContext(
        tmp_path,
        {"options": {"width": 2}, "alphas": [0.0, 0.3, 1.0]},
        inputs={"data": data, "items": tmp_path},
        input_results={"items": {}},
    )
    assert jobs.with_best_alpha(context)["scores"]["chosen_alpha"] == 0.3
    assert files.stored_lines(tmp_path / files.HYPOTHESES) == ["alpha 0.3"] * len(test)


@pytest.mark.parametrize("alpha", [0, 1])
def test_a_search_error_is_another_cells_output_that_these_models_rank_higher(alpha):
    networks = [tiny("sutskever", seed) for seed in range(3)]
    sources = [[word, 4 + word % 3, 5] for word in range(4, 14)] + [[]]
    searches = [
        (members, {"width": width, "alpha": alpha})
        for members in ([0], [1, 2], [0, 1, 2])
        for width in (1, 8)
    ]
    outputs = [
        [
            tuple(found[0].tokens if found else ())
            for found in search_all([networks[m] for m in members], sources, SearchOptions(**search))
        ]
        for members, search in searches
    ]
    translator = SimpleNamespace(networks=networks, target=SimpleNamespace(decode=str))
    errors = jobs.search_errors(translator, sources, outputs, searches)
    pools = list(zip(*outputs, strict=True))
    for number, (members, _) in enumerate(searches):
        log_probs = score_candidates([networks[m] for m in members], sources, pools)
        for erred, pool, totals in zip(errors[number], pools, log_probs, strict=True):
            ranks = [total / (len(tokens) + 1) ** alpha for total, tokens in zip(totals, pool, strict=True)]
            assert erred == (max(ranks) > ranks[number] + 1e-4)
    assert 0 < errors.mean() < 1
