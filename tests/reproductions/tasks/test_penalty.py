import json
from types import SimpleNamespace

from datamodules.corpora import PreparedCorpus
from reproductions.jobs import files
from reproductions.jobs.job import JobContext
from reproductions.tasks.translation import penalty
from tests.support.tiny_corpus import prepare


def test_the_penalty_is_chosen_on_validation_even_where_another_suits_the_test_set(tmp_path, monkeypatch):
    data = prepare(tmp_path)
    valid, test = (dict(PreparedCorpus(data).iter_text(split)) for split in ("valid", "test"))
    items = [json.dumps({"source": source, "references": [target]}) for source, target in test.items()]
    files.write_lines(tmp_path / files.ITEMS, items)
    known = {0.3: valid, 1.0: test}

    def search(sources, options):
        return [known.get(options.alpha, {}).get(source, f"alpha {options.alpha}") for source in sources]

    pipeline = SimpleNamespace(encode=list, search=search, text=str)
    monkeypatch.setattr(penalty, "TranslationPipeline", lambda device: pipeline)
    context = JobContext(
        tmp_path,
        {"options": {"width": 2}, "alphas": [0.0, 0.3, 1.0]},
        inputs={"data": data, "items": tmp_path},
        input_results={"items": {}},
    )
    assert penalty.translate(context)["scores"]["chosen_alpha"] == 0.3
    assert files.stored_lines(tmp_path / files.HYPOTHESES) == ["alpha 0.3"] * len(test)
