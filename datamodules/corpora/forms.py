"""Which form a file of text has. Its content decides, since files are so often called .txt."""

import re
from pathlib import Path

from datamodules.errors import DataError
from datamodules.text.lines import plain_name, read_text
from datamodules.text.records import is_parquet

# Lines that describe a talk in IWSLT's train.tags files, or a sitting in Europarl's own.
TAG_LINE = re.compile(
    r"\s*(</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|CHAPTER|SPEAKER)\b.*>"
    r"|</?transcript>|<P>)\s*"
)
_HEAD_CHARACTERS = 20_000
_NOT_READ = {
    r"\A\s*<[^\0]*?<(\w+:)?xliff\b": "XLIFF: convert it to TMX with translate-toolkit's xliff2po and po2tmx",
    r'(?m)^msgid[ \t]+".*\n(".*\n|msgid_plural.*\n)*msgstr': (
        "a gettext PO file: convert it to TMX with translate-toolkit's po2tmx"
    ),
    r"\A\s*(WEBVTT|\d+\s+\d\d:\d\d:\d\d[,.]\d+ *-->)": "subtitles: convert them to aligned sentences",
}


def form_of(path: str | Path) -> str:
    """parquet, tmx, segments (SGML or XML with <seg>), tagged (lines among TAG_LINEs), jsonl or lines."""
    if is_parquet(path):
        return "parquet"
    head = next(read_text(path), "")[:_HEAD_CHARACTERS].lstrip()
    suffix = Path(plain_name(path)).suffix.lower()
    for pattern, name in _NOT_READ.items():
        if re.search(pattern, head):
            raise DataError(f"{path} is in a format that is not read. It is {name}.")
    markup = head.startswith("<")
    if suffix == ".tmx" or markup and re.search(r"(?i)<(\w+:)?(tmx|tuv)\b", head):
        return "tmx"
    if (markup or suffix in (".sgm", ".sgml")) and re.search(r"(?i)<seg[\s/>]", head):
        return "segments"
    if TAG_LINE.fullmatch(re.split("[\r\n]", head, maxsplit=1)[0]):
        return "tagged"
    if re.match(r"(?i)<(\?xml|!DOCTYPE|html\b|(src|ref|tst)set\b)", head):
        raise DataError(
            f"{path} is XML, SGML or HTML with neither <seg> elements nor TMX's translation units. "
            "Convert it to one sentence a line."
        )
    if suffix in (".jsonl", ".ndjson", ".json") or re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', head):
        return "jsonl"
    return "lines"
