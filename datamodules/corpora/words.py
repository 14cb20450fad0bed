"""Words as lengths and frequencies count them, the same under every vocabulary."""

import re
import string
from collections import Counter
from collections.abc import Iterable

from datamodules.text.lines import clean_line

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff])")
_PUNCTUATION = string.punctuation + "«»‹›“”„‘’…–—¿¡،؛؟।"


def plain_words(text: str) -> list[str]:
    """What stands between spaces, in lower case and without the punctuation around it."""
    return [word.strip(_PUNCTUATION) or word for word in _spaced(clean_line(text).lower()).split()]


def count_words(clean: str) -> int:
    """len(plain_words(clean)), faster, for a line that is already clean."""
    if clean.isascii() or not _UNSPACED.search(clean):
        return clean.count(" ") + bool(clean)
    return len(_spaced(clean).split())


def plain_word_counts(clean_lines: Iterable[str]) -> Counter[str]:
    """Counts of `plain_words`, which strips each distinct word only once."""
    counts: Counter[str] = Counter()
    for word, count in Counter(_spaced(" ".join(clean_lines).lower()).split()).items():
        counts[word.strip(_PUNCTUATION) or word] += count
    return counts


def _spaced(text: str) -> str:
    return text if text.isascii() else _UNSPACED.sub(r" \1 ", text)
