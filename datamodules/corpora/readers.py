"""Raw pairs from one part of a corpus, whatever its form."""

from collections.abc import Iterator

from datamodules.corpora.aligned import read_aligned, refuse_shifted
from datamodules.corpora.columns import read_table
from datamodules.corpora.records import read_columnar, read_json
from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.corpora.synthetic import read_synthetic
from datamodules.corpora.tmx import read_tmx

_READERS = {"table": read_table, "jsonl": read_json, "tmx": read_tmx, "synthetic": read_synthetic}
_MOSES_ESCAPES = {
    "&apos;": "'",
    "&quot;": '"',
    "&lt;": "<",
    "&gt;": ">",
    "&#91;": "[",
    "&#93;": "]",
    "&#124;": "|",
    "&amp;": "&",
}


def read_part(part: Part, source: CorpusSource) -> Iterator[Pair]:
    crawled = source.kind == "wmt14" and part.split == "train"
    if part.form in _READERS:
        pairs = _READERS[part.form](part)
    elif part.form == "aligned":
        pairs = read_aligned(part.paths, crawled)
        if source.kind == "own":
            pairs = refuse_shifted(pairs, part.paths)
    else:
        pairs = read_columnar(part, crawled)
    return ((_unescape(one), _unescape(other)) for one, other in pairs) if source.tokenized else pairs


def _unescape(text: str) -> str:
    """Undo the Moses tokeniser's escapes, which a scorer would count as three words each."""
    if "&" in text:
        for escape, character in _MOSES_ESCAPES.items():
            text = text.replace(escape, character)
    return text
