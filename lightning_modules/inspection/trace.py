"""Runs the real search on one sentence while watching its model, and then follows single sentences."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, Protocol

import torch
from torch import Tensor

from datamodules.errors import DataError
from datamodules.text.lines import clean_line
from datamodules.text.vocabulary import Vocabulary
from datamodules.tokens import BOS, EOS, PAD, UNK
from lightning_modules.decoding.batches import length_caps, search_all
from lightning_modules.decoding.ensemble import joined
from lightning_modules.decoding.search import BeamSearch, Hypothesis, SearchOptions, Stepper
from lightning_modules.inspection import record
from lightning_modules.inspection.page import Inspection
from lightning_modules.inspection.record import Candidate, Choice, Node, Sentence, Stop, Vote, Word
from lightning_modules.layers.network import Network
from lightning_modules.precision import in_float32

_MOST_TOKENS = 200  # of the sentence, and of the reference
_MOST_STEPS = 500  # the page lists whole prefixes, so it grows with the square of this
_ALTERNATIVES = 4
_NEVER_WRITTEN = (PAD, BOS)
_SCRIPT_SAMPLE = 500  # this many of a vocabulary's tokens show which way its script runs

Prefix = tuple[int, ...]


class Models(Protocol):
    """One model or an ensemble, with its vocabularies."""

    names: list[str]
    networks: list[Network]
    source: Vocabulary
    target: Vocabulary


@in_float32()
@torch.inference_mode()
def inspect_search(
    models: Models, sentence: str, options: SearchOptions, reference: str | None
) -> Inspection:
    if options.width > record.WIDEST_BEAM:
        raise DataError(f"A beam of at most {record.WIDEST_BEAM} can be drawn, not {options.width}.")
    source = _drawable(models.source.encode(sentence), "sentence")
    wanted = None if reference is None else (*_drawable(models.target.encode(reference), "reference"), EOS)
    trace = _Trace(models, source, options)
    best, greedy = trace.follow(trace.best), trace.follow(trace.greedy)
    followed, fault, unknown_in_reference = None, None, {}
    if reference is not None and wanted is not None:
        followed = replace(trace.follow(wanted), text=clean_line(reference))
        unknown_in_reference = _unknown(models.target, reference)
        fault = "vocabulary" if unknown_in_reference else _fault(best, followed)
    target_sample = models.target.decode(range(min(len(models.target), _SCRIPT_SAMPLE)))
    return Inspection(
        sentence=clean_line(sentence),
        source=models.source.tokens([*source, EOS]),
        models=models.names,
        directions=(_direction(sentence), _direction(target_sample)),
        beam=options.width,
        alpha=options.alpha,
        penalty=options.penalty,
        nodes=trace.nodes,
        best=best,
        greedy=greedy,
        reference=followed,
        fault=fault,
        candidates=trace.candidates(),
        stop=trace.stop(),
        unknown_in_source=_unknown(models.source, sentence),
        unknown_in_reference=unknown_in_reference,
    )


def _drawable(tokens: list[int], name: str) -> list[int]:
    if not 1 <= len(tokens) <= _MOST_TOKENS:
        raise DataError(f"The {name} has {len(tokens):,} tokens, but only 1 to {_MOST_TOKENS} can be drawn.")
    return tokens


def _unknown(vocabulary: Vocabulary, text: str) -> dict[int, str]:
    tokens = zip(vocabulary.encode(text), vocabulary.spell(text), strict=True)
    return {position: spelled for position, (token, spelled) in enumerate(tokens) if token == UNK}


def _best_prefix(found: list[Hypothesis]) -> Prefix:
    if not found:
        raise DataError("The model gives no translation any probability. Its training may have diverged.")
    return tuple(found[0].tokens_with_end)


def _fault(best: Sentence, reference: Sentence) -> record.Fault:
    if reference.nodes == best.nodes or reference.text == best.text:
        return "none"
    outranks = not best.finished or reference.score > best.score
    return "search" if outranks and reference.left_beam_at is not None else "model"


def _direction(text: str) -> record.Direction:
    classes = [unicodedata.bidirectional(letter) for letter in text]
    return "rtl" if classes.count("R") + classes.count("AL") > classes.count("L") else "ltr"


class _Watched:
    """A model that notes, at each step, the likeliest next words of each hypothesis."""

    def __init__(self, model: Stepper, count: int) -> None:
        self.start, self.reorder = model.start, model.reorder
        self._model, self._count = model, count
        self.likeliest: list[list[list[tuple[int, float]]]] = []  # step, hypothesis: words and log p

    def step(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any, Tensor | None]:
        log_probs, state, attention = self._model.step(tokens, state)
        self.likeliest.append([_likeliest(row, self._count) for row in log_probs])
        return log_probs, state, attention


def _likeliest(scores: Tensor, count: int) -> list[tuple[int, float]]:
    values, words = scores.topk(min(count + len(_NEVER_WRITTEN), len(scores)))
    ranked = zip(words.tolist(), values.tolist(), strict=True)
    return [(word, value) for word, value in ranked if word not in _NEVER_WRITTEN][:count]


class _Trace:
    """The tree of one search, which grows as further sentences are followed through it."""

    def __init__(self, models: Models, source: list[int], options: SearchOptions) -> None:
        self._models, self._options = models, options
        self._source = torch.tensor([source], device=models.networks[0].output.weight.device)
        self._lengths = torch.tensor([len(source)])
        caps = length_caps(models.networks, self._lengths, options)
        self._length_limit = int(caps[0])
        self.nodes: list[Node] = []
        self._places: dict[Prefix, int] = {}  # positions in `nodes`

        watched: Any = _Watched(joined(models.networks), options.width + record.NEAREST_MISSES)
        search = BeamSearch(watched, self._source, self._lengths, caps, options)
        self.best = _best_prefix(search.run()[0])
        if len(search.steps) > _MOST_STEPS:
            raise DataError(
                f"The search took {len(search.steps):,} steps, and only {_MOST_STEPS} can be drawn. "
                "Set a lower maximum length."
            )
        self.greedy = _best_prefix(search_all(models.networks, [source], replace(options, width=1))[0])
        self._add_search(search, watched)
        self._last_step = self.nodes[-1].step
        fates = {prefix: self.nodes[index].fate for prefix, index in self._places.items()}
        self._finished = [prefix for prefix in fates if fates[prefix] == "finished"]
        self._unfinished = [one for one in fates if fates[one] == "kept" and len(one) == self._last_step]

    def _add_search(self, search: BeamSearch, watched: _Watched) -> None:
        made: list[Prefix] = []  # by the search's own numbers
        beam: list[tuple[Prefix, float]] = [((), 0.0)]
        for step, likeliest in zip(search.steps, watched.likeliest, strict=True):
            continuations = {
                (*prefix, word): log_prob + word_log_prob
                for (prefix, log_prob), words in zip(beam, likeliest, strict=True)
                if EOS not in prefix
                for word, word_log_prob in words
            }
            tokens, parents, log_probs = (part[0].tolist() for part in step)
            if not max(log_probs) > -torch.inf:  # a GPU's search idles for a few steps after it has stopped
                break
            stems = [made[parent] if made else () for parent in parents]
            prefixes = [(*stem, word) for stem, word in zip(stems, tokens, strict=True)]
            made += prefixes
            beam = list(zip(prefixes, log_probs, strict=True))
            for prefix, log_prob in beam:
                self._add(prefix, log_prob, "finished" if prefix[-1] == EOS else "kept")
            pruned = [prefix for prefix in continuations if prefix not in self._places]
            pruned.sort(key=lambda prefix: -continuations[prefix])
            for prefix in pruned[: record.NEAREST_MISSES]:
                self._add(prefix, continuations[prefix], "pruned")

    def _add(self, prefix: Prefix, log_prob: float, fate: record.Fate) -> None:
        if log_prob > -torch.inf:
            self._places[prefix] = len(self.nodes)
            parent = self._places.get(prefix[:-1])
            self.nodes.append(Node(len(prefix), self._label(prefix[-1]), parent, log_prob, fate))

    def candidates(self) -> list[Candidate]:
        candidates = []
        for prefix in self._finished or self._unfinished:
            text, index = self._models.target.decode(prefix), self._places[prefix]
            log_prob = self.nodes[index].log_prob
            score = log_prob / self._options.divisor(len(prefix))
            candidates.append(Candidate(text, index, log_prob, len(prefix), score))
        winner = self._places[self.best]  # it comes first even in a tie
        return sorted(candidates, key=lambda candidate: (candidate.node != winner, -candidate.score))

    def stop(self) -> Stop:
        """Which of the rules in `BeamSearch._stop_hopeless` ended the search."""
        step, limit, unfinished = self._last_step, self._length_limit, self._unfinished
        if not unfinished:
            return Stop(step, "all-finished", limit, None)
        if step == limit:
            return Stop(step, "length-limit", limit, None)
        log_prob = max(self.nodes[self._places[prefix]].log_prob for prefix in unfinished)
        if len(self._finished) >= self._options.width:
            return Stop(step, "enough-finished", limit, log_prob / self._options.divisor(step))
        return Stop(step, "out-of-reach", limit, log_prob / self._options.divisor(limit))

    def follow(self, tokens: Prefix) -> Sentence:
        words, log_probs = zip(*self._teacher_forced(tokens), strict=True)
        nodes, left_beam_at = [], None
        for step, total in enumerate(accumulate(log_probs), 1):
            prefix = tokens[:step]
            if prefix not in self._places:
                was_considered = left_beam_at is None and step <= self._last_step
                self._add(prefix, total, "pruned" if was_considered else "unreached")
            nodes.append(self._places[prefix])
            if left_beam_at is None and not self.nodes[nodes[-1]].in_beam:
                left_beam_at = step
        log_prob = self.nodes[nodes[-1]].log_prob
        score = log_prob / self._options.divisor(len(tokens))
        text = self._models.target.decode(tokens)
        return Sentence(text, list(words), log_prob, score, tokens[-1] == EOS, nodes, left_beam_at)

    def _teacher_forced(self, tokens: Prefix) -> Iterator[tuple[Word, float]]:
        """Each word with its log-probability. The members step apart, so that their votes show."""
        members = self._models.networks
        states = [member.start(self._source, self._lengths) for member in members]
        for previous, token in zip((BOS, *tokens), tokens, strict=False):
            fed = torch.tensor([previous], device=self._source.device)
            steps = [member.step(fed, state) for member, state in zip(members, states, strict=True)]
            states = [state for _, state, _ in steps]
            by_member = torch.cat([log_probs for log_probs, _, _ in steps]).cpu().double().exp()  # [M, V]
            mean = by_member.mean(0)
            weights = [attention[0] for _, _, attention in steps if attention is not None]
            attended = torch.stack(weights).mean(0).tolist() if weights else None
            others = self._choices(mean, _ALTERNATIVES, token)
            votes = [Vote(float(own[token]), self._choices(own, 1)[0]) for own in by_member]
            word = Word(self._label(token), float(mean[token]), others, votes, attended)
            yield word, float(mean[token].log())

    def _choices(self, probabilities: Tensor, count: int, but: int | None = None) -> list[Choice]:
        ranked = _likeliest(probabilities, count + 1)
        return [Choice(self._label(word), probability) for word, probability in ranked if word != but][:count]

    def _label(self, token: int) -> str:
        return self._models.target.tokens([token])[0]
