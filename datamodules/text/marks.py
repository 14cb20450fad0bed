"""What another toolkit's preprocessing left in text, which would be learnt and scored as words."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from datamodules.text.tokenizers import detokenizer, unescape
from datamodules.text.vocabulary import UNKNOWN_MARK

_MARKED_SHARE = 0.02  # of lines
_TOKENIZED_SHARE = 0.25
_MARKER = r"([<\[]/?(s|start|end|sos|bos|eos|cls|sep)[>\]]|startseq|endseq)"
_MARKERS = rf"(?i)^\s*{_MARKER}\s*|\s?{_MARKER}\s*$"
_UNKNOWN = re.compile(r"(?i)<<unk>>|<unk>|\[unk\]")
_SIGN_OF_TOKENS = re.compile(r" [.,](?: |$)|&apos;|&quot;| @-@ ")
_SIGN_OF_PLAIN_TEXT = re.compile(r"[^\W\d_]{2}[.,]$|[^\W\d_], ")
# Moses splits a typographic apostrophe from both neighbours and cannot put it back.
_LOOSE_APOSTROPHE = re.compile(r"(?<=\w) ?’ (?=\w)")
# Byte-level BPE writes each byte that is not a visible character as one from U+0100 on.
_HIDDEN_BYTES = dict(enumerate([*range(33), *range(127, 161), 173], 256))


def _from_bytes(line: str) -> str:
    return (
        line.replace(" ", "").translate(_HIDDEN_BYTES).encode("latin-1", "replace").decode(errors="replace")
    )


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


@dataclass(frozen=True)
class Marks:
    """False for plain text."""

    kinds: tuple[str, ...] = ()
    unknowns: bool = False  # such as <unk>, which a scorer would count as three words
    tokens: bool = False  # punctuation that stands apart from its words

    @classmethod
    def of(
        cls, lines: Sequence[str], join_tokens: Literal["always", "never", "if marked"] = "if marked"
    ) -> "Marks":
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
        found = [
            *self.kinds,
            *["marks of unknown words"] * self.unknowns,
            *["split-off punctuation"] * self.tokens,
        ]
        return f"{name} was read as plain text, without its {' and '.join(found)}."


def detokenize(text: str, lang: str) -> str:
    """Undoes the Moses tokeniser, its escapes included."""
    return _LOOSE_APOSTROPHE.sub("’", detokenizer(lang).detokenize(text.split()))
