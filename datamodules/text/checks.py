"""Warnings about text that would give a plausible but wrong score. Every command takes them from here."""

import re
from collections.abc import Sequence

from datamodules.text.vocabulary import unknown_warnings as unknown_warnings

_SAMPLE_LINES = _SAMPLE_CHARACTERS = 1000
_MARKED_SHARE = 0.02  # of lines
_MARKER = r"([<\[]/?(s|start|end|sos|bos|eos|cls|sep)[>\]]|startseq|endseq)"
_MARKS = {
    r"\S@@( |$)": "subword marks (@@, from BPE). Delete each '@@ '",
    r"(^| )▁": "subword marks (▁, from SentencePiece). Delete the spaces, then turn each ▁ into one",
    r"\S ##\w": "subword marks (##, from WordPiece). Delete each ' ##'",
    r" Ġ[a-z]* Ġ": "subword marks (Ġ, from byte-level BPE). Decode the text with its tokeniser",
    r"\S</w>( |$)": "subword marks (</w>, from BPE). Delete the spaces, then turn each </w> into one",
    r"￭": "subword marks (￭, from OpenNMT). Delete each with the space beside it",
    r" @-@ |&apos;|&quot; ": "the Moses tokeniser's marks (@-@, &apos;, &quot;). Detokenise it",
    rf"(?i)^\s*{_MARKER}|{_MARKER}\s*$": "sentence markers ({found}). Delete them, as models add their own",
}


def mark_warnings(name: object, lines: Sequence[str]) -> list[str]:
    """Marks that another toolkit's preprocessing left behind, which would be learnt and scored as words."""
    sample = [line[:_SAMPLE_CHARACTERS] for line in lines[:_SAMPLE_LINES]]
    warnings = []
    for pattern, description in _MARKS.items():
        marked = [line for line in sample if re.search(pattern, line)]
        if len(marked) > _MARKED_SHARE * len(sample):
            found = " and ".join(mark[0].strip() for mark in re.finditer(pattern, marked[0]))
            marks = description.format(found=found)
            warnings.append(f"{name} still has {marks}: scores that count them compare with no others.")
    return warnings
