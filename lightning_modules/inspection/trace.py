"""Runs the real search on one sentence while watching its model, and then follows single sentences."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from datamodules.errors import DataError
from datamodules.text import clean_line
from datamodules.tokens import BOS, EOS, PAD, UNK
from lightning_modules.decoding.batches import joined
from lightning_modules.decoding.precision import without_tf32
from lightning_modules.decoding.search import BeamSearch, Hypothesis, SearchOptions, Stepper
from lightning_modules.inspection.result import (
    Choice,
    Direction,
    Fate,
    Fault,
    Inspection,
    Node,
    Sentence,
    Vote,
    Word,
)

if TYPE_CHECKING:
    from lightning_modules.translator import TranslationPipeline

WIDEST_BEAM = 100
MOST_TOKENS = 200  # of the sentence, and of the reference
_PRUNED_SHOWN = 3  # at each step
_ALTERNATIVES = 4
_NEVER_WRITTEN = (PAD, BOS)

Prefix = tuple[int, ...]


@without_tf32()
@torch.inference_mode()
def inspect_search(
    pipeline: "TranslationPipeline", sentence: str, options: SearchOptions, reference: str | None
) -> Inspection:
    if options.width > WIDEST_BEAM:
        raise DataError(f"A beam of at most {WIDEST_BEAM} can be drawn, not {options.width}.")
    source = _drawable(pipeline.source.encode(sentence), "sentence")
    wanted = None if reference is None else (*_drawable(pipeline.target.encode(reference), "reference"), EOS)
    trace = _Trace(pipeline, source, options)
    best, greedy = (trace.follow(_prefix(found)) for found in (trace.best, trace.greedy))
    followed, fault = None, None
    if reference is not None and wanted is not None:
        followed = replace(trace.follow(wanted), text=clean_line(reference))
        fault = "vocabulary" if UNK in wanted else _fault(best, followed)
    return Inspection(
        sentence=clean_line(sentence),
        source=pipeline.source.tokens([*source, EOS]),
        models=pipeline.names,
        directions=(
            _direction(sentence),
            _direction(pipeline.target.decode(range(len(pipeline.target))[:500])),
        ),
        beam=options.width,
        alpha=options.alpha,
        penalty=options.penalty,
        nodes=trace.nodes,
        best=best,
        greedy=greedy,
        reference=followed,
        fault=fault,
    )


def _drawable(tokens: list[int], name: str) -> list[int]:
    if not 1 <= len(tokens) <= MOST_TOKENS:
        raise DataError(f"The {name} has {len(tokens):,} tokens, and only 1 to {MOST_TOKENS} can be drawn.")
    return tokens


def _prefix(found: list[Hypothesis]) -> Prefix:
    if not found:
        raise DataError("The model gives no translation any probability. Its training may have diverged.")
    return (*found[0].tokens, *[EOS] * found[0].finished)


def _fault(best: Sentence, reference: Sentence) -> Fault:
    if reference.nodes == best.nodes or reference.text == best.text:
        return "none"
    outranks = not best.finished or reference.score > best.score
    return "search" if outranks and reference.left_beam_at is not None else "model"


def _direction(text: str) -> Direction:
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

    def __init__(self, pipeline: "TranslationPipeline", source: list[int], options: SearchOptions) -> None:
        self._pipeline, self._options = pipeline, options
        first = pipeline.networks[0]
        self._source = torch.tensor([source], device=first.output.weight.device)
        self._lengths = torch.tensor([len(source)])
        self.nodes: list[Node] = []
        self._places: dict[Prefix, int] = {}

        model: Any = _Watched(joined(pipeline.networks), options.width + _PRUNED_SHOWN)
        search = BeamSearch(model, self._source, self._lengths, first.length_caps(self._lengths), options)
        (self.best,) = search.run()
        (self.greedy,) = pipeline.search([source], replace(options, width=1))
        self._add_search(search, model)

    def _add_search(self, search: BeamSearch, model: _Watched) -> None:
        made: list[Prefix] = []  # by the search's own numbers
        beam: list[tuple[Prefix, float]] = [((), 0.0)]
        for step, likeliest in zip(search.steps, model.likeliest, strict=True):
            candidates = [
                ((*prefix, word), log_prob + more)
                for (prefix, log_prob), words in zip(beam, likeliest, strict=True)
                if EOS not in prefix
                for word, more in words
            ]
            tokens, parents, log_probs = (part[0].tolist() for part in step)
            prefixes = [
                (*(made[node] if made else ()), word) for node, word in zip(parents, tokens, strict=True)
            ]
            made += prefixes
            beam = list(zip(prefixes, log_probs, strict=True))
            if not max(log_probs) > -torch.inf:  # a GPU's search idles for a few steps after it has stopped
                break
            for prefix, log_prob in beam:
                self._add(prefix, log_prob, "finished" if prefix[-1] == EOS else "kept")
            pruned = sorted(
                (one for one in candidates if one[0] not in self._places), key=lambda one: -one[1]
            )
            for prefix, log_prob in pruned[:_PRUNED_SHOWN]:
                self._add(prefix, log_prob, "pruned")

    def _add(self, prefix: Prefix, log_prob: float, fate: Fate) -> None:
        if log_prob > -torch.inf:
            self._places[prefix] = len(self.nodes)
            parent = self._places.get(prefix[:-1])
            self.nodes.append(Node(len(prefix), self._label(prefix[-1]), parent, log_prob, fate))

    def follow(self, tokens: Prefix) -> Sentence:
        words, log_probs = zip(*self._teacher_forced(tokens), strict=True)
        totals = list(accumulate(log_probs))
        searched = max(node.step for node in self.nodes if node.fate in ("kept", "finished"))
        nodes, left = [], None
        for step, total in enumerate(totals, 1):
            if tokens[:step] not in self._places:
                self._add(
                    tokens[:step], total, "pruned" if left is None and step <= searched else "unreached"
                )
            nodes.append(self._places[tokens[:step]])
            if left is None and self.nodes[nodes[-1]].fate not in ("kept", "finished"):
                left = step
        log_prob = self.nodes[nodes[-1]].log_prob
        score = log_prob / self._options.divisor(len(tokens))
        text = self._pipeline.target.decode(tokens)
        return Sentence(text, list(words), log_prob, score, tokens[-1] == EOS, nodes, left)

    def _teacher_forced(self, tokens: Prefix) -> Iterator[tuple[Word, float]]:
        """Each word with its log-probability. The members step apart, so that their votes show."""
        members = self._pipeline.networks
        states = [member.start(self._source, self._lengths) for member in members]
        for previous, token in zip((BOS, *tokens), tokens, strict=False):
            fed = torch.tensor([previous], device=self._source.device)
            steps = [member.step(fed, state) for member, state in zip(members, states, strict=True)]
            states = [state for _, state, _ in steps]
            each = torch.cat([log_probs for log_probs, _, _ in steps]).cpu().double()  # [members, V]
            mean = each.exp().mean(0)
            weights = [attention[0] for _, _, attention in steps if attention is not None]
            others = [one for one in _likeliest(mean, _ALTERNATIVES + 1) if one[0] != token][:_ALTERNATIVES]
            word = Word(
                token=self._label(token),
                probability=float(mean[token]),
                alternatives=[self._choice(*one) for one in others],
                votes=[Vote(float(own[token]), self._choice(*_likeliest(own, 1)[0])) for own in each.exp()],
                attention=torch.stack(weights).mean(0).tolist() if weights else None,
            )
            yield word, float(mean[token].log())

    def _choice(self, token: int, probability: float) -> Choice:
        return Choice(self._label(token), probability)

    def _label(self, token: int) -> str:
        return self._pipeline.target.tokens([token])[0]
