"""A clean line as the tokens of a word vocabulary and back, and as the plain words that lengths count.

A vocabulary's file names its tokeniser. What a name does never changes: a new behaviour takes a new name.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, NamedTuple

import regex

from datamodules.text.lines import clean_line
from datamodules.text.names import language_of

# The word joiner, which no clean line contains. It marks a token whose spacing is not the usual one.
JOINER = "\u2060"
# Scripts that put no spaces between words. Each character, with its marks, is a token.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "\u3001-\u303fー・！（），：；？]"
UNSPACED = regex.compile(rf"({_UNSPACED}[\p{{M}}\u200c\u200d]*)")
# Moses's rule for what stands alone, with Unicode's present letters, and with marks and joiners as letters.
_STANDS_ALONE = regex.compile(rf"({UNSPACED.pattern}|[^\p{{L}}\p{{M}}\p{{N}}\u200c\u200d\s.'`,\-])")
_SPLIT_APOSTROPHE = re.compile(r"(?<=\w) ’ (?=\w)")
# Chinese and Japanese, each of whose characters counts as a plain word.
_WORD_CHARACTER = re.compile("([\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff])")
_PUNCTUATION = string.punctuation + "«»‹›“”„‘’…–—¿¡،؛؟।"


class Tokenizer(NamedTuple):
    split: Callable[[str, str], list[str]]  # (line, language)
    join: Callable[[Sequence[str], str], str]


def moses_tokens(text: str, lang: str, any_script: bool = False) -> list[str]:
    """As the papers tokenised: cased, with no escaping and no dash splitting.

    Moses itself cuts words at joiners, combining marks and letters that it does not know.
    """
    return _moses(lang, any_script).tokenize(text, escape=False) if text else []


def unescape(text: str) -> str:
    """Undoes the Moses tokeniser's escapes, which a scorer would count as three words each."""
    return detokenizer("en").unescape_xml(text) if "&" in text else text


@cache
def detokenizer(lang: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(language_of(lang))


def _moses_text(tokens: Sequence[str], lang: str) -> str:
    # Moses cuts words at a curly apostrophe and never joins them again.
    return _SPLIT_APOSTROPHE.sub("’", detokenizer(lang).detokenize(tokens, unescape=False))


def _marked_tokens(text: str, lang: str) -> list[str]:
    """Moses's tokens, with JOINER wherever the spacing would otherwise be lost."""
    tokens = moses_tokens(text, lang, any_script=True)
    if "".join(tokens) != text.replace(" ", ""):  # Moses rewrites a word that looks like its placeholders
        tokens = text.split()
    marked, position = list(tokens), 0
    for index, token in enumerate(tokens):
        spaced = text[position] == " "
        position += spaced + len(token)
        if index and spaced != _usually_spaced(tokens[index - 1], token):
            if token[0].isalnum() and not tokens[index - 1][-1].isalnum():
                marked[index - 1] += JOINER  # punctuation bears the mark, so that a word needs one id
            else:
                marked[index] = JOINER + token
    return marked


def _marked_text(tokens: Sequence[str], _lang: str) -> str:
    text = list(tokens[:1])
    for before, token in zip(tokens, tokens[1:], strict=False):
        unusual = before.endswith(JOINER) or token.startswith(JOINER)
        if _usually_spaced(before.strip(JOINER), token.strip(JOINER)) != unusual:
            text.append(" ")
        text.append(token)
    return "".join(text).replace(JOINER, "")


def _usually_spaced(before: str, token: str) -> bool:
    return token.isascii() or not (UNSPACED.fullmatch(before) and UNSPACED.fullmatch(token))


def _characters(text: str, _lang: str) -> list[str]:
    return UNSPACED.sub(r" \g<0> ", text).split()


@cache
def _moses(lang: str, any_script: bool) -> Any:
    from sacremoses import MosesTokenizer

    # Not language_of: a stored vocabulary in "fra-latn" must go on splitting as it did when it was counted.
    tokenizer = MosesTokenizer(re.split("[-_]", lang.lower())[0])
    # The library rebuilds these sets of thousands of letters at every full stop inside a sentence.
    lower, letters = frozenset(tokenizer.IsLower), frozenset(tokenizer.IsAlpha)
    tokenizer.islower = lower.issuperset
    tokenizer.isanyalpha = lambda text: not letters.isdisjoint(text)
    if any_script:
        tokenizer.PAD_NOT_ISALNUM = _STANDS_ALONE, r" \1 "
    return tokenizer


TOKENIZERS = {
    "moses": Tokenizer(moses_tokens, _moses_text),  # the papers'; it guesses the spacing back
    "reversible": Tokenizer(_marked_tokens, _marked_text),
    "whitespace": Tokenizer(lambda text, _: text.split(), lambda tokens, _: " ".join(tokens)),
    "characters": Tokenizer(_characters, _marked_text),  # at spaces, and between unspaced characters
}


def plain_words(text: str) -> list[str]:
    """What stands between spaces, in lower case and without the punctuation around it."""
    return [word.strip(_PUNCTUATION) or word for word in _spaced(clean_line(text).lower()).split()]


def count_words(clean: str) -> int:
    """len(plain_words(clean)), faster, for a line that is already clean."""
    if clean.isascii() or not _WORD_CHARACTER.search(clean):
        return clean.count(" ") + bool(clean)
    return len(_spaced(clean).split())


def plain_word_counts(clean_lines: Iterable[str]) -> Counter[str]:
    """Counts of `plain_words`, which strips each distinct word only once."""
    counts: Counter[str] = Counter()
    for word, count in Counter(_spaced(" ".join(clean_lines).lower()).split()).items():
        counts[word.strip(_PUNCTUATION) or word] += count
    return counts


def _spaced(text: str) -> str:
    return text if text.isascii() else _WORD_CHARACTER.sub(r" \1 ", text)
