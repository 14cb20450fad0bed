import itertools
import math
import random
from unittest.mock import patch

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from datamodules.tokens import BOS, EOS, PAD, UNK
from lightning_modules.decoding import batches
from lightning_modules.decoding.batches import score_candidates, search_all, search_under
from lightning_modules.decoding.ensemble import Ensemble, LstmStack, joined
from lightning_modules.decoding.search import BeamSearch, SearchOptions, beam_search, best_continuations
from tests.support.networks import KINDS, TEXT_KINDS, WORDS, sources, tiny

sentences = st.lists(st.integers(EOS + 1, WORDS - 1), min_size=1, max_size=6)
A, B = 4, 5


def search(model, kind, batch, caps, **options):
    caps = torch.tensor([caps] * len(batch) if isinstance(caps, int) else caps)
    return beam_search(model, *sources(kind, batch), caps, SearchOptions(**options))


@torch.no_grad()
def teacher_forced(network, kind, sentence, tokens):
    target = torch.tensor([tokens])
    return network(*sources(kind, [sentence]), target)[0].gather(1, target.T)[:, 0]


def assert_same(found, expected):
    assert [hypothesis.tokens for hypothesis in found] == [hypothesis.tokens for hypothesis in expected]
    assert [hypothesis.score for hypothesis in found] == pytest.approx(
        [hypothesis.score for hypothesis in expected], abs=1e-9
    )


class Table:
    """A model given by its next-word probabilities after each prefix."""

    def __init__(self, table, otherwise):
        self.table, self.otherwise = table, otherwise

    def start(self, source, lengths):
        return [()] * len(source)

    def step(self, tokens, state):
        state = [
            prefix + (token,) * (token != BOS) for prefix, token in zip(state, tokens.tolist(), strict=True)
        ]
        probs = torch.zeros(len(state), 6, dtype=torch.float64)
        for row, prefix in enumerate(state):
            for word, probability in self.table.get(prefix, self.otherwise).items():
                probs[row, word] = probability
        return probs.log(), state, None

    def reorder(self, state, rows, sentences=None):
        return [state[row] for row in rows.tolist()]


def test_the_beam_finds_the_better_sentence_where_greedy_takes_the_better_first_word():
    model = Table(
        {(): {A: 0.6, B: 0.4}, (A,): {A: 0.35, B: 0.33, EOS: 0.32}, (B,): {B: 0.9, A: 0.1}}, {EOS: 1}
    )
    (greedy,), (beam,) = (search(model, "cho", [[A]], 5, width=width)[0] for width in (1, 2))
    assert (greedy.tokens, math.exp(greedy.log_prob)) == ([A, A], pytest.approx(0.21))
    assert (beam.tokens, math.exp(beam.log_prob)) == ([B, B], pytest.approx(0.36))


def test_length_normalisation_prefers_the_longer_sentence():
    model = Table({(): {EOS: 0.55, A: 0.45}, (A,): {B: 1}}, {EOS: 1})
    assert search(model, "cho", [[A]], 5, width=2)[0][0].tokens == []
    power = search(model, "cho", [[A]], 5, width=2, alpha=1)[0][0]
    assert (power.tokens, power.score) == ([A, B], pytest.approx(math.log(0.45) / 3))
    gnmt = search(model, "cho", [[A]], 5, width=2, alpha=2, penalty="gnmt")[0][0]
    assert (gnmt.tokens, gnmt.score) == ([A, B], pytest.approx(math.log(0.45) / (8 / 6) ** 2))


def test_a_model_that_never_ends_returns_its_best_unfinished_hypothesis_at_each_cap():
    found = search(Table({}, {A: 0.7, B: 0.3}), "cho", [[A], [A]], [2, 5], width=50)
    assert [(listed[0].tokens, listed[0].finished) for listed in found] == [
        ([A] * 2, False),
        ([A] * 5, False),
    ]


def test_a_poor_sentence_that_wins_because_the_best_was_cut_is_marked():
    model = Table({(): {A: 0.99, EOS: 0.01}, (A,) * 6: {EOS: 1}}, {A: 1})
    (short,), (whole,) = search(model, "cho", [[A], [A]], [4, 7], width=2)
    assert (short.tokens, short.finished, short.reached_cap) == ([], True, True)
    assert (whole.tokens, whole.reached_cap) == ([A] * 6, False)


def test_an_unlikely_hypothesis_at_the_cap_marks_nothing():
    model = Table({(): {A: 0.99, B: 0.01}, (A,): {EOS: 1}}, {B: 1})
    best, cut = search(model, "cho", [[A]], 4, width=2, nbest=2)[0]
    assert (best.tokens, best.reached_cap, cut.tokens, cut.reached_cap) == ([A], False, [B] * 4, True)


def test_an_ensemble_takes_its_members_longest_cap_unless_one_is_given():
    members, lengths = [tiny("cho"), tiny("cho")], torch.tensor([1, 10])
    assert batches.length_caps(members, lengths, SearchOptions()).tolist() == [12, 30]
    members[1].length_ratio = 3.25
    assert batches.length_caps(members, lengths, SearchOptions()).tolist() == [14, 43]
    assert batches.length_caps(members, lengths, SearchOptions(max_length=20)).tolist() == [20, 20]


def random_table(seed):
    """A model whose next word depends on the last two, and that makes some words impossible."""
    draw = random.Random(seed)
    rows = {}
    for context in itertools.product([None, UNK, A, B], repeat=2):
        weights = {word: draw.random() ** 3 for word in draw.sample([EOS, UNK, A, B], draw.randint(1, 4))}
        rows[context] = {word: weight / sum(weights.values()) for word, weight in weights.items()}
    prefixes = (words for length in range(6) for words in itertools.product([UNK, A, B], repeat=length))
    return Table({words: rows[(None, None, *words)[-2:]] for words in prefixes}, {})


def textbook_search(table, cap, options):
    """The same rules, one hypothesis at a time. Returns (tokens with any EOS, score), best first."""
    beam, finished, cut = [((), 0.0)], [], []
    for length in range(1, cap + 1):
        longer = [
            ((*words, word), log_prob + math.log(probability))
            for words, log_prob in beam
            for word, probability in table[words].items()
            if word != UNK or options.allow_unknown
        ]
        kept = sorted(longer, key=lambda pair: -pair[1])[: options.width]
        scored = [(words, log_prob / options.divisor(length)) for words, log_prob in kept]
        finished += [pair for pair in scored if pair[0][-1] == EOS]
        finished.sort(key=lambda pair: -pair[1])
        beam = [pair for pair in kept if pair[0][-1] != EOS]
        if length == cap:
            cut = [pair for pair in scored if pair[0][-1] != EOS]
        horizon = length if len(finished) >= options.width else cap
        to_beat = finished[options.nbest - 1][1] if len(finished) >= options.nbest else -math.inf
        if not beam or beam[0][1] / options.divisor(horizon) <= to_beat:
            break
    return (finished + cut)[: options.nbest]


@settings(max_examples=150)
@given(
    st.integers(0, 10**6),
    st.lists(st.integers(1, 6), min_size=1, max_size=3),
    st.integers(1, 6),
    st.sampled_from([0, 0.6, 1, 2]),
    st.sampled_from(["power", "gnmt"]),
    st.booleans(),
)
def test_the_batched_search_equals_a_textbook_one(seed, caps, width, alpha, penalty, allow_unknown):
    model = random_table(seed)
    options = SearchOptions(width, 1 + seed % width, alpha, penalty, allow_unknown)
    lists = beam_search(model, *sources("cho", [[A]] * len(caps)), torch.tensor(caps), options)
    for cap, found in zip(caps, lists, strict=True):
        expected = textbook_search(model.table, cap, options)
        assert [hypothesis.score for hypothesis in found] == pytest.approx([score for _, score in expected])
        assert len({tuple(hypothesis.tokens_with_end) for hypothesis in found}) == len(found)
        for hypothesis in found:
            words = tuple(hypothesis.tokens_with_end)
            probability = math.prod(model.table[words[:place]][word] for place, word in enumerate(words))
            assert hypothesis.log_prob == pytest.approx(math.log(probability))
            assert len(words) <= cap if hypothesis.finished else len(words) == cap


def test_padding_and_the_start_token_are_never_predicted_and_unknown_can_be_barred():
    model = Table({(): {PAD: 0.4, BOS: 0.3, UNK: 0.2, A: 0.1}}, {EOS: 1})
    assert [hypothesis.tokens for hypothesis in search(model, "cho", [[A]], 4, width=9, nbest=9)[0]] == [
        [UNK],
        [A],
    ]
    assert search(model, "cho", [[A]], 4, allow_unknown=False)[0][0].tokens == [A]


@pytest.mark.parametrize("kind", KINDS)
def test_width_one_equals_greedy(kind):
    network, batch = tiny(kind, 3), [[4, 5, 6], [7], [8, 9]]
    for sentence, (found,) in zip(batch, search(network, kind, batch, 7), strict=True):
        words = []
        while len(words) < 7 and EOS not in words:
            log_probs = network(*sources(kind, [sentence]), torch.tensor([[*words, EOS]]))[0, -1].detach()
            log_probs[[PAD, BOS]] = -math.inf
            words.append(int(log_probs.argmax()))
        assert found.tokens_with_end == words


@given(
    st.sampled_from([kind for kind in KINDS if "copier" not in kind]),
    st.integers(0, 999),
    sentences,
    st.sampled_from([(0, "power"), (1, "power"), (0.6, "gnmt")]),
)
def test_a_wide_beam_equals_exhaustive_search(kind, seed, sentence, normalisation):
    network, (alpha, penalty) = tiny(kind, seed, words=6), normalisation
    options = {"width": 200, "nbest": 5, "alpha": alpha, "penalty": penalty}
    everything = [
        list(words) for length in range(4) for words in itertools.product([UNK, A, B], repeat=length)
    ]
    target = torch.tensor([[*words, EOS] + [PAD] * (3 - len(words)) for words in everything])
    with torch.no_grad():
        log_probs = network(*sources(kind, [sentence] * len(target)), target).gather(2, target[..., None])[
            ..., 0
        ]
    scores = (log_probs * (target != PAD)).sum(1) / SearchOptions(**options).divisor(
        (target != PAD).sum(1).double()
    )
    best = scores.topk(5)
    found = search(network, kind, [sentence], 4, **options)[0]
    assert [hypothesis.tokens for hypothesis in found] == [everything[index] for index in best.indices]
    assert [hypothesis.score for hypothesis in found] == pytest.approx(best.values.tolist())


@given(
    st.sampled_from(list(KINDS)),
    st.integers(0, 999),
    st.lists(sentences, min_size=2, max_size=4),
    st.integers(1, 5),
)
def test_batch_neighbours_change_nothing(kind, seed, batch, width):
    network, options = tiny(kind, seed), {"width": width, "nbest": width, "alpha": seed % 2}
    caps = [2 * len(sentence) for sentence in batch]
    for sentence, cap, together in zip(
        batch, caps, search(network, kind, batch, caps, **options), strict=True
    ):
        assert_same(together, search(network, kind, [sentence], cap, **options)[0])


@pytest.mark.parametrize("kind", TEXT_KINDS)
def test_two_words_decode_the_same_beside_sixty(kind):
    network, options = tiny(kind), SearchOptions(4, 4, alpha=1)
    alone, beside = (
        search_all([network], batch, options)[0] for batch in ([[A, B]], [[A, B], [6, 7, 8] * 20])
    )
    assert_same(beside, alone)


@pytest.mark.parametrize("kind", KINDS)
def test_reported_log_probabilities_are_the_models(kind):
    network = tiny(kind, 1)
    for hypothesis in search(network, kind, [[6, 7, 8]], 6, width=4, nbest=4, alpha=1)[0]:
        tokens = hypothesis.tokens_with_end
        assert hypothesis.log_prob == pytest.approx(
            float(teacher_forced(network, kind, [6, 7, 8], tokens).sum())
        )


def test_kept_attention_is_that_of_the_hypothesis():
    kind, batch = "bahdanau-released", [[4, 5, 6, 7], [8, 9]]
    network = tiny(kind, 2)
    for sentence, found in zip(
        batch, search(network, kind, batch, [6, 4], width=3, nbest=3, keep_attention=True), strict=True
    ):
        for hypothesis in found:
            state = network.start(*sources(kind, [sentence]))
            for token, kept in zip([BOS, *hypothesis.tokens], hypothesis.attention, strict=False):
                _, state, weights = network.step(torch.tensor([token]), state)
                torch.testing.assert_close(kept[: len(sentence) + 1], weights[0].detach())


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_ensembled_with_itself_equals_itself(kind):
    network, batch = tiny(kind), [[4, 5, 6], [7]]
    alone, twice = (
        search(model, kind, batch, 6, width=3, nbest=3) for model in (network, Ensemble([network] * 2))
    )
    for found, expected in zip(twice, alone, strict=True):
        assert_same(found, expected)


def test_ensembles_average_probabilities_across_architectures():
    kinds, sentence = ["sutskever", "bahdanau-released"], [4, 5, 6]
    members = [tiny(kind) for kind in kinds]
    best = search(Ensemble(members), "cho", [sentence], 5, width=3)[0][0]
    each = torch.stack([teacher_forced(member, "cho", sentence, best.tokens_with_end) for member in members])
    assert best.log_prob == pytest.approx(float(each.exp().mean(0).log().sum()))
    assert best.log_prob != pytest.approx(float(each.mean(0).sum()))


@pytest.mark.parametrize("kinds", [["sutskever", "bahdanau-released"], ["sutskever", "sutskever-forward"]])
def test_ensembles_can_average_log_probabilities(kinds):
    members, sentence = [tiny(kind, seed) for seed, kind in enumerate(kinds)], [4, 5, 6]
    ((best,),) = search_all(members, [sentence], SearchOptions(3, combine="log-probability"))
    each = torch.stack([teacher_forced(member, "cho", sentence, best.tokens_with_end) for member in members])
    assert best.log_prob == pytest.approx(float(each.mean(0).sum()))


@given(
    st.sampled_from(["sutskever", "captioner", "captioner-state"]),
    st.integers(0, 999),
    st.lists(sentences, min_size=1, max_size=4),
    st.integers(1, 3),
    st.integers(1, 5),
    st.sampled_from(["probability", "log-probability"]),
)
def test_lstms_that_step_together_find_what_they_find_one_by_one(kind, seed, batch, size, width, combine):
    members = [tiny(kind, seed + member) for member in range(size)]
    together = joined(members, combine=combine)
    assert isinstance(together, LstmStack)
    found, expected = (
        search(model, kind, batch, 7, width=width, nbest=width, alpha=seed % 2)
        for model in (together, Ensemble(members, combine=combine))
    )
    for pair in zip(found, expected, strict=True):
        assert_same(*pair)


def test_an_lstm_whose_step_was_changed_steps_by_itself():
    changed = tiny("sutskever")
    changed.writer.register_forward_hook(lambda layer, inputs, outputs: (2 * outputs[0], outputs[1]))
    assert type(joined([tiny("sutskever"), changed])) is Ensemble
    assert type(joined([tiny("sutskever", kernels=False)] * 2)) is Ensemble


@settings(max_examples=150)
@given(st.integers(0, 10**6), st.lists(st.integers(1, 6), min_size=1, max_size=3), st.integers(1, 6))
def test_penalties_that_share_a_search_and_its_list_change_no_best_hypothesis(seed, caps, width):
    model, alphas = random_table(seed), [0, 0.6, 1, 3]
    given = *sources("cho", [[A]] * len(caps)), torch.tensor(caps)
    shared = BeamSearch(model, *given, SearchOptions(width, listed=width)).run_under(alphas)
    for alpha, lists in zip(alphas, shared, strict=True):
        assert lists == beam_search(model, *given, SearchOptions(width, alpha=alpha, listed=width))
        assert [found[:1] for found in lists] == beam_search(model, *given, SearchOptions(width, alpha=alpha))


def test_a_list_is_as_long_as_the_beam_under_every_penalty():
    network, options = tiny("sutskever"), SearchOptions(4, listed=4, max_length=60)
    network.output.bias.data[EOS] += 2
    for lists in search_under([0, 1], [network], [[4, 5], [6]], options):
        assert [len({tuple(hypothesis.tokens) for hypothesis in found}) for found in lists] == [4, 4]


@given(st.integers(0, 999), st.integers(1, 5), st.integers(60, 900), st.integers(1, 12))
def test_blocked_selection_equals_topk(seed, beam, words, count):
    generator = torch.Generator().manual_seed(seed)
    log_probs, prefixes = (
        torch.randn(shape, generator=generator).double() for shape in ((3, beam, words), (3, beam))
    )
    totals, parents, tokens = best_continuations(log_probs, prefixes, count)
    expected = (log_probs + prefixes[..., None]).flatten(1).topk(count)
    assert torch.equal(totals, expected.values) and torch.equal(parents * words + tokens, expected.indices)


def test_small_batches_keep_order_and_empty_sources_get_nothing(monkeypatch):
    network, batch = tiny("cho"), [[4], [], [5, 6, 7], [8, 9], [], [10, 11, 12, 13]]
    expected = search_all([network], batch, SearchOptions(3))
    monkeypatch.setattr(batches, "_MOST_NUMBERS", 1)
    assert [len(listed) for listed in expected] == [1, 0, 1, 1, 0, 1]
    for found, wanted in zip(search_all([network], batch, SearchOptions(3)), expected, strict=True):
        assert_same(found, wanted)


def test_a_batch_holds_about_as_many_hypotheses_at_every_width():
    network = tiny("bahdanau-released")
    rows = [len(next(batches.groups(network, [30] * 50_000, width))) * width for width in (1, 12, 200)]
    assert max(rows) < 1.1 * min(rows) < 50_000


@given(
    st.sampled_from([kind for kind in TEXT_KINDS if "copier" not in kind]),
    st.lists(
        st.tuples(sentences | st.just([]), st.lists(st.lists(st.integers(4, 6), max_size=4), max_size=5)),
        min_size=1,
        max_size=4,
    ),
)
def test_scoring_over_shared_prefixes_equals_teacher_forcing(kind, lists):
    network = tiny(kind)
    scores = score_candidates([network], *zip(*lists, strict=True))
    for (sentence, candidates), found in zip(lists, scores, strict=True):
        expected = [
            float(teacher_forced(network, kind, sentence, [*tokens, EOS]).sum()) for tokens in candidates
        ]
        assert found == pytest.approx(expected)


@given(
    st.sampled_from(list(KINDS)),
    st.integers(0, 999),
    st.lists(sentences, min_size=2, max_size=5),
    st.integers(1, 4),
)
def test_sentences_that_idle_in_the_batch_after_stopping_change_nothing(kind, seed, batch, width):
    network, options = tiny(kind, seed), {"width": width, "nbest": 1 + seed % width, "alpha": seed % 3}
    caps = [2 * len(sentence) for sentence in batch]
    found = {}
    for share in (0, 1):
        with patch("lightning_modules.decoding.search._IDLE_SHARE", share * width):
            found[share] = search(network, kind, batch, caps, **options)
    for at_once, at_the_end in zip(*found.values(), strict=True):
        assert_same(at_the_end, at_once)


def test_cudnn_keeps_whole_floats_while_decoding_and_gets_its_setting_back(monkeypatch):
    network, seen = tiny("sutskever"), []
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    rnn = torch.backends.cudnn.rnn

    def note(*_):
        seen.append(rnn.fp32_precision)

    network.reader.register_forward_hook(note)
    search_all([network], [[A]], SearchOptions())
    score_candidates([network], [[A]], [[[B]]])
    assert seen == ["ieee", "ieee"] and torch.backends.cudnn.allow_tf32


@given(st.lists(st.integers(0, 60), max_size=400), st.sampled_from([1, 3, 12, 200]))
def test_batches_hold_each_source_once_longest_first(lengths, width):
    order = [index for group in batches.groups(tiny("bahdanau-released"), lengths, width) for index in group]
    assert order == sorted((i for i, length in enumerate(lengths) if length), key=lambda i: -lengths[i])


def test_short_sources_are_not_padded_to_long_ones_unless_they_are_few():
    def sizes(lengths):
        return [len(group) for group in batches.groups(tiny("bahdanau-released"), lengths, 1)]

    assert sizes([40] * 60 + [10] * 100) == [60, 100]
    assert sizes([40] * 60 + [10] * 5) == [65]
