"""Lines as tokens and back: a word vocabulary's, another toolkit's, and the plain words that lengths count.

A vocabulary's file names its tokeniser. What a name does never changes: a new behaviour takes a new name.
"""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import regex

from datamodules.text.lines import clean_line
from datamodules.text.names import language_of

# One token under every BLEU tokeniser, which "<unk>" is not, and sharing no character with any word.
UNKNOWN_MARK = "\u2047"
# The word joiner, which no clean line contains. It marks a token whose spacing is not the usual one.
JOINER = "\u2060"
# Scripts that put no spaces between words. Each character, with its marks, is a token.
_SCRIPTS = ("Han", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan")
_UNSPACED = "[" + "".join(rf"\p{{{script}}}" for script in _SCRIPTS) + "\u3001-\u303fー・！（），：；？]"
UNSPACED = regex.compile(rf"({_UNSPACED}[\p{{M}}\u200c\u200d]*)")
# Moses's rule for what stands alone, with Unicode's present letters, and with marks and joiners as letters.
_STANDS_ALONE = regex.compile(rf"({UNSPACED.pattern}|[^\p{{L}}\p{{M}}\p{{N}}\u200c\u200d\s.'`,\-])")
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
    return _detokenizer("en").unescape_xml(text) if "&" in text else text


def detokenize(text: str, lang: str) -> str:
    """Undoes another toolkit's Moses tokeniser, its escapes included."""
    return re.sub(r"(?<=\w) ?’ (?=\w)", "’", _detokenizer(lang).detokenize(text.split()))


@cache
def _detokenizer(lang: str) -> Any:
    from sacremoses import MosesDetokenizer

    return MosesDetokenizer(language_of(lang))


def _moses_text(tokens: Sequence[str], lang: str) -> str:
    # Moses cuts words at a curly apostrophe and never joins them again.
    return re.sub(r"(?<=\w) ’ (?=\w)", "’", _detokenizer(lang).detokenize(tokens, unescape=False))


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
    "characters": Tokenizer(lambda text, _: UNSPACED.sub(r" \g<0> ", text).split(), _marked_text),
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


def _from_bytes(line: str) -> str:
    """Byte-level BPE writes each byte that is not a visible character as one from U+0100 on."""
    hidden = dict(enumerate([*range(33), *range(127, 161), 173], 256))
    return line.replace(" ", "").translate(hidden).encode("latin-1", "replace").decode(errors="replace")


_MARKED_SHARE, _TOKENIZED_SHARE = 0.02, 0.25  # of lines
_MARKER = r"([<\[]/?(s|start|end|sos|bos|eos|cls|sep)[>\]]|startseq|endseq)"
_MARKERS = rf"(?i)^\s*{_MARKER}\s*|\s?{_MARKER}\s*$"
_UNKNOWN = re.compile(r"(?i)<<unk>>|<unk>|\[unk\]")
_SIGN_OF_TOKENS = re.compile(r" [.,](?: |$)|&apos;|&quot;| @-@ ")
_SIGN_OF_PLAIN_TEXT = re.compile(r"[^\W\d_]{2}[.,]$|[^\W\d_], ")
# For each kind, what shows it in a line and what undoes it, in the order of undoing.
_KINDS: dict[str, tuple[str, Callable[[str], str]]] = {
    "sentence markers": (_MARKERS, lambda line: re.sub(_MARKERS, "", line)),
    "subword marks (@@)": (r"\S@@( |$)", lambda line: re.sub("@@( |$)", "", line)),
    "subword marks (▁)": (r"(^| )▁", lambda line: line.replace(" ", "").replace("▁", " ").strip()),
    "subword marks (##)": (r"\S ##\w", lambda line: line.replace(" ##", "")),
    "subword marks (Ġ)": (r" Ġ[a-z]* Ġ", _from_bytes),
    "subword marks (</w>)": (r"\S</w>( |$)", lambda line: line.replace(" ", "").replace("</w>", " ").strip()),
    "subword marks (￭)": ("￭", lambda line: re.sub("￭ ￭| ￭|￭ ?", "", line)),
    "Moses's escapes": (r" @-@ |&apos;|&quot; ", lambda line: unescape(line.replace(" @-@ ", "-"))),
}


JoinTokens = Literal["always", "never", "if marked"]


@dataclass(frozen=True)
class Marks:
    """What another toolkit left in text, and would be learnt or scored as words. False for plain text."""

    kinds: tuple[str, ...] = ()
    unknowns: bool = False  # such as <unk>, which a scorer would count as three words
    tokens: bool = False  # punctuation that stands apart from its words

    @classmethod
    def of(cls, lines: Sequence[str], join_tokens: JoinTokens = "if marked") -> "Marks":
        """Text that is only tokenised may be meant so, as Flickr's captions are."""
        kinds, unknowns = [], any(map(_UNKNOWN.search, lines))
        for kind, (sign, _) in _KINDS.items():
            if sum(map(bool, map(re.compile(sign).search, lines))) > _MARKED_SHARE * len(lines):
                kinds.append(kind)
                if kind != "Moses's escapes":  # which are signs of tokens themselves
                    lines = [cls((kind,)).undo(line, "") for line in lines]
        signs = sum(bool(_SIGN_OF_TOKENS.search(line)) for line in lines)
        plain = sum(bool(_SIGN_OF_PLAIN_TEXT.search(line)) for line in lines)
        wanted = join_tokens == "always" or join_tokens == "if marked" and bool(kinds)
        return cls(tuple(kinds), unknowns, wanted and signs > max(plain, _TOKENIZED_SHARE * len(lines)))

    def __bool__(self) -> bool:
        return bool(self.kinds) or self.unknowns or self.tokens

    def undo(self, line: str, lang: str) -> str:
        for kind in self.kinds:
            sign, undo = _KINDS[kind]
            if re.search("Ġ" if undo is _from_bytes else sign, line):  # a plain line keeps its spaces
                line = undo(line)
        line = _UNKNOWN.sub(UNKNOWN_MARK, line) if self.unknowns else line
        return detokenize(line, lang) if self.tokens else line

    def note(self, name: object) -> str:
        others = {"marks of unknown words": self.unknowns, "split-off punctuation": self.tokens}
        found = [*self.kinds, *filter(others.get, others)]
        return f"{name} was read as plain text, without its {' and '.join(found)}."
