"""Marks that another toolkit's preprocessing left in text, which would be learnt and scored as words."""

import re
from collections.abc import Iterator, Sequence

_SAMPLE_LINES = 1000
_SHARE_OF_LINES = 0.02
_MARKS = {
    r"\S@@( |$)": "subword marks (@@, from BPE). Delete each '@@ '",
    r"(^| )▁": "subword marks (▁, from SentencePiece). Delete the spaces, then turn each ▁ into one",
    r"\S ##\w": "subword marks (##, from WordPiece). Delete each ' ##'",
    r" Ġ[a-z]* Ġ": "subword marks (Ġ, from byte-level BPE). Decode the text with its tokeniser",
    r"\S</w>( |$)": "subword marks (</w>, from BPE). Delete the spaces, then turn each </w> into one",
    r"￭": "subword marks (￭, from OpenNMT). Delete each with the space beside it",
    r" @-@ |&apos;|&quot; ": "the Moses tokeniser's marks (@-@, &apos;, &quot;). Detokenise it",
}


def mark_warnings(name: object, lines: Sequence[str]) -> Iterator[str]:
    sample = [line[:1000] for line in lines[:_SAMPLE_LINES]]
    for pattern, what in _MARKS.items():
        if sum(bool(re.search(pattern, line)) for line in sample) > _SHARE_OF_LINES * len(sample):
            yield f"{name} still has {what}: scores that count them compare with no others."
