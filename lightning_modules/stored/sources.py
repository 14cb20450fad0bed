"""Turns a line as a user typed it into sources like those that a model was trained on."""

import re
import textwrap
import unicodedata
import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from datamodules.text.lines import clean_line
from datamodules.text.vocabulary import PieceVocabulary, Vocabulary
from datamodules.tokens import SPECIAL_TOKENS

_MOST_TOKENS, _PART_CHARACTERS = 1000, 200  # a sentence of more tokens is translated in parts of this size
_SAMPLED_SOURCES, _COVERED_SOURCES = 500, 0.99
# Its group is the next sentence's first letter. Chinese and Japanese put no space before that.
_SENTENCE_END = re.compile(
    r"[.!?…؟।][\"'”’»)\]]*(?: »)? (?=(?:[\"'“‘«¿¡(\[] ?)*(\w))|[。！？]+[」』”）]*(?=(\w))"
)


def split_sentences(line: str, lang: str) -> list[str]:
    """A small letter begins a sentence only in a line without capitals, and a digit never does."""
    sentences, begin, uncased = [], 0, line.islower()
    for end in _SENTENCE_END.finditer(line):
        if first := end[1]:
            word = line[line.rfind(" ", 0, end.start()) + 1 : end.start()].lstrip("\"'“‘«([")
            if first.isdigit() or (first.islower() and not uncased):
                continue
            if end[0][0] == "." and ("." in word.strip(".") or word.lower() in _abbreviations(lang)):
                continue
        sentences.append(line[begin : end.end()].strip())
        begin = end.end()
    return [*sentences, line[begin:]]


@cache
def _abbreviations(lang: str) -> set[str]:
    from sacremoses.corpus import NonbreakingPrefixes

    return {word.lower() for word in NonbreakingPrefixes().words(re.split("[-_]", lang)[0])}


def most_sentences_in(data: Any) -> int:
    """The most sentences in a training source of a TranslationDataModule, leaving out the rarest."""
    examples = data.examples("train")
    drawn = examples.sampler(1, None, 0).shuffled(np.random.default_rng(0))[:_SAMPLED_SOURCES]
    texts = map(data.source_vocabulary.decode, examples.batch(drawn).source.tolist())
    counts = [len(split_sentences(text, data.langs[0])) for text in texts]
    return int(np.quantile(counts, _COVERED_SOURCES, method="lower"))


class SourceSplitter:
    """Given more sentences than it ever saw at once, a model leaves some out. Given <unk>, it invents."""

    def __init__(self, vocabulary: Vocabulary, lang: str, most_sentences: int) -> None:
        self._vocabulary, self._lang, self._most_sentences = vocabulary, lang, most_sentences
        self._alphabet = {" ", *"".join(vocabulary.tokens(range(len(SPECIAL_TOKENS), len(vocabulary))))}
        self._reads_words = any(letter.isalnum() for letter in self._alphabet)

    def parts(self, lines: Sequence[str]) -> list[list[str]]:
        """For each line, the texts to translate one by one. A warning names the characters left out."""
        lines = [clean_line(line) for line in lines]
        unknown = set("".join(lines)) - self._alphabet
        if not isinstance(self._vocabulary, PieceVocabulary):  # a shortlist has learnt <unk> for words
            unknown = {letter for letter in unknown if unicodedata.category(letter)[0] not in "LN"}
        if unknown:
            named = " ".join(sorted(unknown)[:40]) + " and others" * (len(unknown) > 40)
            warnings.warn(
                f"The model does not know these characters, and read past them: {named}", stacklevel=3
            )
        return [self._parts_of(line, unknown) for line in lines]

    def has_words(self, part: str) -> bool:
        """Bare punctuation needs no translating."""
        return not self._reads_words or any(letter.isalnum() for letter in part)

    def _parts_of(self, line: str, unknown: set[str]) -> list[str]:
        if missing := unknown.intersection(line):
            line = self._without(line, missing)
        sentences = split_sentences(line, self._lang)
        if len(sentences) <= self._most_sentences and self._fits(line):
            return [line]
        wrapped = ([one] if self._fits(one) else textwrap.wrap(one, _PART_CHARACTERS) for one in sentences)
        return [part for parts in wrapped for part in parts]

    def _fits(self, text: str) -> bool:
        return len(text) < _MOST_TOKENS or len(self._vocabulary.encode(text)) <= _MOST_TOKENS

    def _without(self, line: str, missing: set[str]) -> str:
        """An unknown letter loses its accent, where that helps. Anything else leaves at most a space."""
        for letter in missing:
            known = "".join(filter(self._alphabet.__contains__, unicodedata.normalize("NFKD", letter)))
            line = line.replace(letter, known or "\0")
        return re.sub(r" ?\0[ \0]*(\w?)", lambda gap: f" {gap[1]}" if gap[1] else "", line).strip()
