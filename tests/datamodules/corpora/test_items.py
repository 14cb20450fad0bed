import pytest

from datamodules.corpora import CorpusOptions, PreparedCorpus, open_corpus, prepare_corpus
from reproductions.scoring.bleu import reference_sets
from tests.support.corpora import CASES
from tests.support.scores import score_translations


def test_a_source_with_several_translations_is_one_item_that_any_of_them_satisfies(tmp_path):
    prepare_corpus(open_corpus([CASES / "alternatives"]), CorpusOptions(), tmp_path)
    corpus = PreparedCorpus(tmp_path)
    items, (sources, _) = corpus.items("test"), corpus.text("test")
    assert len(sources) == 9
    assert sorted(len(item.references) for item in items) == [2, 2, 2, 3]
    assert [item.row for item in items] == [sources.index(item.source) for item in items]
    references = reference_sets(item.references for item in items)
    scores = score_translations([item.references[-1] for item in items], references, "fr")
    assert (scores.bleu, scores.bleu_tokenized, scores.chrf) == pytest.approx((100, 100, 100))


def test_a_missing_reference_does_not_lift_the_brevity_penalty():
    references = reference_sets([["a b c d e f g h i j"], ["k l m n", "k l m n o"]])
    assert score_translations(["a b c d", "k l m n"], references, "en").length_ratio == 8 / 14
