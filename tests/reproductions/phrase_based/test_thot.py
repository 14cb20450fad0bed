import importlib.util
import itertools
import math
import random

import pytest

from datamodules.errors import DataError
from reproductions.errors import UsageError
from reproductions.tasks.phrase_based import thot
from reproductions.tasks.phrase_based.nbest import read_nbest
from reproductions.tasks.phrase_based.thot import Words, write_language_model

needs_thot = pytest.mark.skipif(importlib.util.find_spec("thot") is None, reason="needs the baseline extra")

NOUNS = {"the cat": "le chat", "the dog": "le chien", "a bird": "un oiseau", "the child": "l'enfant"}
ADJECTIVES = {"black": "noir", "calm": "calme", "sad": "triste"}
VERBS = {"sees": "voit", "follows": "suit", "hears": "entend"}
ODD_SOURCES = ["", "Zork sees the cat.", "||| <s> NULL </s> <unk>", "the cat " * 101]


def sides(pairs):
    """The sources, and two sets of references, of which the second has gaps."""
    targets = [target for _, target in pairs]
    return [source for source, _ in pairs], [
        targets,
        [line if n % 2 else None for n, line in enumerate(targets)],
    ]


@pytest.fixture(scope="module")
def splits():
    phrases = list(NOUNS.items())
    for (noun, nom), (adjective, adjectif) in itertools.product(NOUNS.items(), ADJECTIVES.items()):
        phrases.append((noun.replace(" ", f" {adjective} "), f"{nom} {adjectif}"))
    pairs = [
        tuple(f"{s} {v} {o}.".capitalize() for s, v, o in zip(*parts, strict=True))
        for parts in itertools.product(phrases, VERBS.items(), phrases)
    ]
    random.Random(0).shuffle(pairs)
    return pairs[40:340], pairs[:20], pairs[20:40]


@pytest.fixture(scope="module")
def trained(splits, tmp_path_factory):
    train, valid, test = splits
    train = [*train, ("", "Rien."), ("word " * 81, "mot"), ("A ||| NULL ({ 1 }) #", "Un ||| <s> NULL")]
    folder = tmp_path_factory.mktemp("thot") / "with space é"
    sources = [source for source, _ in test] + ODD_SOURCES
    summary = thot.train_and_decode(iter(train), *sides(valid), sources, ("en", "fr"), folder, nbest=5)
    return summary, folder, read_nbest(folder / "test.nbest", len(sources))


@needs_thot
def test_new_sentences_are_translated_into_plain_text(trained, splits):
    summary, _, lists = trained
    right = sum(found[0].text == target for found, (_, target) in zip(lists, splits[2], strict=False))
    assert right >= 18
    assert max(summary["tuning_bleu"]) > 90
    assert summary["pairs"] == 301


@needs_thot
def test_lists_are_distinct_best_first_and_all_that_is_left(trained):
    _, folder, lists = trained
    lists = lists + read_nbest(folder / "valid.nbest", 20)
    assert max(map(len, lists)) == 5
    for found in lists:
        assert len({candidate.text for candidate in found}) == len(found)
        assert found == sorted(found, key=lambda candidate: -candidate.score)
    assert sorted(path.name for path in folder.iterdir()) == ["test.nbest", "valid.nbest"]


@needs_thot
def test_scores_are_the_weighted_features_that_tuning_assumes(trained):
    summary, _, lists = trained
    offsets = []
    for candidate in max(lists, key=len):
        fields = candidate.features.split()
        values = dict(zip(fields[::2], map(float, fields[1::2]), strict=True))
        offsets.append(candidate.score - sum(w * values[f"{n}="] for n, w in summary["weights"].items()))
    assert len(offsets) > 1
    assert max(offsets) - min(offsets) < 0.01


@needs_thot
def test_odd_sources_keep_their_lines(trained):
    summary, _, lists = trained
    empty, unknown, reserved, too_long = (found[0].text for found in lists[-len(ODD_SOURCES) :])
    assert empty == ""
    assert unknown == "Zork voit le chat."
    assert "|" in reserved
    assert too_long.lower().split() == ODD_SOURCES[-1].split()
    assert summary["untranslated"] == 1


class ShortByDefault:
    """A decoder whose right translation wins only once length is rewarded more than at first."""

    def decode(self, sources, weights):
        def listed(words):
            features = {" ".join(words): [-1, -1.3, *[0] * 6], " ".join(words[:-1]): [0] * 8}
            found = {text: thot._Translation(values, weights @ values) for text, values in features.items()}
            return dict(sorted(found.items(), key=lambda item: -item[1].score))

        return [listed(words) for words in sources]


def test_tuning_raises_bleu_until_it_settles_or_its_rounds_are_used():
    sentences = [list("abcdef"), list("ghijkl")]
    references = [[" ".join(words) for words in sentences]]
    first, second = thot._tune(ShortByDefault(), sentences, references, 1000)
    assert (first.bleu, second.bleu) == pytest.approx((100 * math.exp(1 - 6 / 5), 100))
    assert len(thot._tune(ShortByDefault(), sentences, references, 49)) == 1


@needs_thot
def test_thot_reads_the_language_model_that_was_fitted(splits, tmp_path):
    from thot.common import NGramLanguageModel

    train, valid = ([target.split() for _, target in pairs] for pairs in splits[:2])
    perplexity = write_language_model(tmp_path / "lm", train, valid)
    model = NGramLanguageModel()
    assert model.load(str(tmp_path / "lm"))
    log_probability = sum(map(model.get_sentence_log_probability, valid))
    assert 10 ** (-log_probability / sum(len(s) + 1 for s in valid)) == pytest.approx(perplexity, rel=0.02)


def test_first_words_take_their_usual_case_and_get_their_capital_back():
    words = Words(["Le chat voit le chien.", "Paul voit l'ami de Paul."], "fr")
    assert words.split("Le chien & Paul.") == ["le", "chien", "&amp;", "Paul", "."]
    assert words.split("Paul dort.")[0] == "Paul"
    assert words.join(words.split("L'ami voit le chat.")) == "L'ami voit le chat."


@needs_thot
@pytest.mark.parametrize(("train", "valid"), [([("a", "")], [("a", "b")]), ([("a", "b")], [])])
def test_a_corpus_without_usable_pairs_is_refused(train, valid, tmp_path):
    with pytest.raises(DataError, match="needs validation pairs"):
        thot.train_and_decode(train, *sides(valid), ["a"], ("en", "fr"), tmp_path)


def test_without_thot_the_install_command_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "sil-machine\[thot\]"'):
        thot.require_thot()
