"""Warnings about text that would give a plausible but wrong score. Every command takes them from here."""

import re
import string
from collections.abc import Sequence

from datamodules.text.languages import language_of, language_of_text

_SAMPLE_LINES = _SAMPLE_CHARACTERS = 1000
_MARKED_SHARE = 0.02  # of lines
_OVERLAP_SHARE = 0.005  # of sentences; fewer, even learnt by heart, add well under half a point of BLEU
_UNKNOWN_SHARE = 0.2  # of tokens; the papers' shortlists miss well under half as many
_SPACING = f" {string.punctuation}".encode()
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


def swap_warnings(
    name: str, sources: Sequence[str], targets: Sequence[str], langs: Sequence[str]
) -> list[str]:
    """One side reads like the other's language, and neither like its own."""
    if not langs:
        return []
    source_lang, target_lang = map(language_of, langs)
    source_guess, target_guess = language_of_text(sources), language_of_text(targets)
    if source_guess == source_lang or target_guess == target_lang:
        return []
    if source_guess != target_lang and target_guess != source_lang:
        return []
    return [
        f"{name} seems to have its languages swapped: it should go from {source_lang} to {target_lang}, "
        f"and reads like {target_lang} to {source_lang}. Check the order of the files or columns."
    ]


def overlap_key(clean: str) -> bytes:
    """The same for sentences that differ only in case, spaces or ASCII punctuation."""
    return clean.lower().encode().translate(None, _SPACING)


def overlap_warnings(shared: int, sentences: int, split: str, training: str = "training") -> list[str]:
    """`shared` of the `sentences` of a held-out `split` were trained on."""
    if shared <= _OVERLAP_SHARE * sentences:
        return []
    verb = "occurs" if shared == 1 else "occur"
    return [
        f"{shared:,} of the {sentences:,} {split} sentences also {verb} in {training}, "
        "which inflates the scores in proportion."
    ]


def unknown_warnings(share: float, tokens: str, advice: str) -> list[str]:
    """`share` of the `tokens` are outside the vocabulary."""
    if share <= _UNKNOWN_SHARE:
        return []
    return [
        f"{share:.0%} of the {tokens} are unknown words, which a model cannot tell apart or write. "
        f"They lower BLEU and flatter the perplexity. {advice}"
    ]
