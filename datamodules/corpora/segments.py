"""Test sets in markup: NIST's and WMT's SGML, IWSLT's XML, and WMT's XML since 2021.

No XML parser reads them all, since the published files have bare & and < in their text. So the few tags that
matter are scanned for, and nothing is expanded but character references.
"""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from datamodules.corpora.source import Pair, Part
from datamodules.errors import DataError
from datamodules.text.languages import Langs, choose_sides, language_of
from datamodules.text.lines import MAX_LINE_CHARACTERS, read_whole

MAX_TEST_CHARACTERS = 100_000_000

_ROLES = {"src": "src", "srcset": "src", "ref": "ref", "refset": "ref", "hyp": "hyp", "tstset": "hyp"}
_TAG = re.compile(
    rf"<!--.*?(?:-->|\Z)|<(/?)(seg|doc|supplemental|{'|'.join(_ROLES)})(?=[\s/>])([^<>]*)>", re.I | re.S
)
_ATTRIBUTE = re.compile(r"""\b(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")
_INLINE = re.compile(r"<!\[CDATA\[(.*?)(?:\]\]>|\Z)|(&#?\w{1,8};)|</?[A-Za-z][^<>]*>", re.S)

# For each (document, segment, repetition), its text in every version: one, or one for each translator.
Segments = dict[tuple[str, str, int], list[str]]


def read_segments(path: str | Path, role: str, lang: str | None = None) -> Segments:
    """What the file has as "src", "ref" or "hyp". A file of one text serves as any of them."""
    texts = _texts(path)
    found = [key for key in texts if key[0] == role or len(texts) == 1]
    if len(found) > 1 and lang:
        found = [key for key in found if language_of(key[1]) == language_of(lang)]
    if len(found) != 1:
        held = ", ".join(f"<{tag}> in {language or 'no named language'}" for tag, language in texts)
        raise DataError(f"{path} holds {held or 'no segments'}, where <{role}> in one language is needed.")
    if role == "src" and (translated := [texts[key] for key in texts if key[0] == "ref"]):
        # WMT adds test suites that have no references, and that are not scored.
        return {key: text for key, text in texts[found[0]].items() if any(key in ref for ref in translated)}
    return texts[found[0]]


def in_order_of(first: Segments, other: Segments) -> list[list[str]]:
    """Systems' files often list the documents in another order. If their names differ, position decides."""
    return [other[key] for key in (first if first.keys() == other.keys() else other)]


def inspect_segments(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    sides = sorted((key for key in _texts(path) if key[0] in ("src", "ref")), key=lambda key: key[0] != "src")
    if len(sides) < 2:
        raise DataError(f"{path} holds one side only. Give the source's file and the reference's.")
    if langs is None and len(sides) == 2 and all(lang for _, lang in sides):
        langs = language_of(sides[0][1]), language_of(sides[1][1])
    labels = [lang or {"src": "src", "ref": "tgt"}[role] for role, lang in sides]
    source, target, langs = choose_sides(labels, langs, str(path))
    return Part(split, "segments", (str(path),), (" ".join(sides[source]), " ".join(sides[target]))), langs


def read_segment_pairs(part: Part) -> Iterator[Pair]:
    """Of several references, the first."""
    texts = _texts(part.paths[0])
    sources, targets = (texts[field.partition(" ")[::2]] for field in part.fields)
    for key in sources | targets:
        yield sources.get(key, [""])[0], targets.get(key, [""])[0]


def _texts(path: str | Path) -> dict[tuple[str, str], Segments]:
    """Each (role, language) that the file holds."""
    content = read_whole(path, MAX_TEST_CHARACTERS, "Convert it to one sentence a line.")
    if "<!ENTITY" in content:
        raise DataError(f"{path} declares XML entities, and the limit is none. Remove its DOCTYPE.")
    xml = bool(re.match(r"\s*<(\?xml|dataset|mteval)", content))
    texts: dict[tuple[str, str], Segments] = defaultdict(lambda: defaultdict(list))
    side, document, system, documents, depth = ("ref", ""), "", "", 0, 0
    seen: Counter[tuple[str, str, str]] = Counter()
    for name, closes, attributes, text in _elements(path, content, xml):
        depth += 0 if name == "seg" else -1 if closes else 1
        if name == "seg":
            place = system, document, attributes.get("id", "")
            texts[side][document, place[2], seen[place]].append(text)
            seen[place] += 1
        elif name == "doc" and not closes:
            documents += 1
            document = attributes.get("docid") or attributes.get("id") or str(documents)
            system = attributes.get("sysid", "")
        elif not closes:
            side = _ROLES.get(name, name), attributes.get("lang", "").lower().replace("_", "-")
            seen.clear()
    if xml and depth:
        raise DataError(f"{path} is cut short or damaged: not every element is closed.")
    return {key: dict(segments) for key, segments in texts.items()}


def _elements(path: str | Path, content: str, xml: bool) -> Iterator[tuple[str, bool, dict[str, str], str]]:
    """(Name, whether it closes, attributes, text) for each whole segment, and for each tag around them."""

    def plain(found: re.Match[str]) -> str:
        return html.unescape(found[2]) if found[2] else found[1] or ("" if xml else found[0])

    def refusal(tag: re.Match[str], fault: str) -> DataError:
        line = content.count("\n", 0, tag.start()) + 1
        return DataError(f"{path}, line {line}, has a <seg> that {fault}.")

    tags = (tag for tag in _TAG.finditer(content) if tag[2])
    for tag in tags:
        name, text, empty = tag[2].lower(), "", tag[3].endswith("/")
        if name == "seg" and not empty:
            end = None if tag[1] else next((later for later in tags if later[2].lower() == "seg"), None)
            if end is None or not end[1]:
                raise refusal(tag, "is not one whole element")
            if end.start() - tag.end() > MAX_LINE_CHARACTERS:
                raise refusal(tag, f"is longer than the limit of {MAX_LINE_CHARACTERS:,} characters")
            text = re.sub(r"[\r\n]+", " ", _INLINE.sub(plain, content[tag.end() : end.start()]))
        if name == "seg" or not empty:
            attributes = {key.lower(): "".join(value) for key, *value in _ATTRIBUTE.findall(tag[3])}
            yield name, bool(tag[1]), attributes, text
