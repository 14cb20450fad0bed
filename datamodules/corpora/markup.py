"""Pairs in markup: TMX, NIST's and WMT's SGML, IWSLT's XML, and WMT's XML since 2021.

No XML parser reads the published test sets, which have bare & and < in their text. So there the few tags that
matter are scanned for, and nothing is expanded but character references.
"""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import ParseError, iterparse

from datamodules.corpora.source import Pair, Part
from datamodules.errors import DataError
from datamodules.text.lines import read_text, read_whole
from datamodules.text.names import Langs, choose_sides, label_of, language_of, without_variants

MAX_TEST_CHARACTERS = 100_000_000

_SAMPLE_UNITS = 2000
_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # in TMX, these hold the original document's markup
# XML forbids these controls, but translation tools write them, raw or as character references.
_SPACING_CONTROLS = re.compile(r"[\x0b\x0c\x1c-\x1f]|&#(x0*([bc]|1[c-f])|0*(1[12]|2[89]|3[01]));", re.I)
_CONTROLS = re.compile(r"[\x00-\x08\x0e-\x1b]|&#(x0*([0-8ef]|1[\dab])|0*([0-8]|1[4-9]|2[0-7]));", re.I)
_ROLES = {"src": "src", "srcset": "src", "ref": "ref", "refset": "ref", "hyp": "hyp", "tstset": "hyp"}
_TAG = re.compile(
    r"<!--.*?(?:-->|\Z)"
    rf"|<(?P<closes>/?)(?P<name>seg|doc|supplemental|{'|'.join(_ROLES)})(?=[\s/>])(?P<attributes>[^<>]*)>",
    re.I | re.S,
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
        raise DataError(f"{path} declares XML entities, which are not read. Remove its DOCTYPE.")
    xml = bool(re.match(r"\s*<(\?xml|dataset|mteval)", content))
    texts: dict[tuple[str, str], Segments] = defaultdict(lambda: defaultdict(list))
    side, document, system, documents, depth = ("ref", ""), "", "", 0, 0
    seen: Counter[tuple[str, str, str]] = Counter()
    tags = (tag for tag in _TAG.finditer(content) if tag["name"])
    for tag in tags:
        name, empty = tag["name"].lower(), tag["attributes"].endswith("/")
        attributes = {key.lower(): "".join(value) for key, *value in _ATTRIBUTE.findall(tag["attributes"])}
        if name == "seg":
            end = tag if empty else next((later for later in tags if later["name"].lower() == "seg"), None)
            if tag["closes"] or not end or not (empty or end["closes"]):
                line = content.count("\n", 0, tag.start()) + 1
                raise DataError(f"{path}, line {line}, has a <seg> that is not one whole element.")
            place = system, document, attributes.get("id", "")
            texts[side][document, place[2], seen[place]].append(_plain(content[tag.end() : end.start()], xml))
            seen[place] += 1
        elif not empty:
            depth += -1 if tag["closes"] else 1
            if name == "doc" and not tag["closes"]:
                documents += 1
                document = attributes.get("docid") or attributes.get("id") or str(documents)
                system = attributes.get("sysid", "")
            elif not tag["closes"]:
                side = _ROLES.get(name, name), attributes.get("lang", "").lower().replace("_", "-")
                seen.clear()
    if xml and depth:
        raise DataError(f"{path} is cut short or damaged: not every element is closed.")
    return {key: dict(segments) for key, segments in texts.items()}


def _plain(segment: str, xml: bool) -> str:
    """Only in XML are the tags inside a segment markup."""
    text = _INLINE.sub(lambda m: html.unescape(m[2]) if m[2] else m[1] or ("" if xml else m[0]), segment)
    return re.sub(r"[\r\n]+", " ", text)


def inspect_tmx(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    units = list(islice(_units(path), _SAMPLE_UNITS))
    tags = _distinct_tags([unit for unit, _ in units], langs)
    if not tags:
        raise DataError(f"{path} has no translation units (<tu> with <tuv xml:lang=...> and <seg>).")
    if langs is None and len(tags) == 2 and language_of(tags[0]) != language_of(tags[1]):
        original = units[0][1]
        order = sorted(tags, key=lambda tag: (language_of(tag) != original, language_of(tag) != "en"))
        langs = without_variants(*order)
    source, target, langs = choose_sides(tags, langs, str(path))
    return Part(split, "tmx", (str(path),), (tags[source], tags[target])), langs


def _distinct_tags(units: list[dict[str, str]], langs: Langs | None) -> list[str]:
    """The first of en-GB and en-US stands for both, unless a unit holds the two or `langs` name the other."""
    tags: list[str] = []
    for tag in dict.fromkeys(tag for unit in units for tag in unit):
        variants = [earlier for earlier in tags if language_of(earlier) == language_of(tag)]
        side_by_side = any(tag in unit and variant in unit for variant in variants for unit in units)
        if not variants or side_by_side or tag in (langs or ()):
            tags.append(tag)
    return tags


def read_tmx(part: Part) -> Iterator[Pair]:
    regional = len(set(map(language_of, part.fields))) == 1
    for unit, _ in _units(part.paths[0]):
        related = {} if regional else {language_of(tag): text for tag, text in unit.items()}
        source, target = (unit.get(tag, related.get(language_of(tag), "")) for tag in part.fields)
        yield source, target


def _units(path: str | Path) -> Iterator[tuple[dict[str, str], str]]:
    """Each unit of a TMX file as {language: text}, with the language that the header names as the source."""
    texts = (_CONTROLS.sub("", _SPACING_CONTROLS.sub(" ", text)) for text in read_text(path))
    # Given text, the parser ignores the declared encoding, which an editor may have left wrong.
    blocks, original = filter(None, chain([next(texts, "").lstrip()], texts)), ""
    try:
        for _, element in iterparse(SimpleNamespace(read=lambda _: next(blocks, ""))):
            name = element.tag = _local(element.tag)
            if name == "header":
                original = language_of(_language(element, "srclang"))
            elif name in _FORMATTING:
                element.text, element[:] = "", []
            elif name == "tu":
                unit: dict[str, str] = {}
                for side in element.iter("tuv"):
                    if (lang := _language(side, "lang")) and (segment := side.find("seg")) is not None:
                        unit.setdefault(lang, "".join(segment.itertext()))
                yield unit, original
                element.clear()
    except DefusedXmlException:
        raise DataError(f"{path} declares XML entities, which are not read. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise DataError(f"{path} is not well-formed XML: {error}.") from None


def _local(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _language(element: Any, attribute: str) -> str:
    tag = next((value for key, value in element.items() if _local(key) == attribute), "")
    tag = tag.strip().lower().replace("_", "-")
    return (label_of(tag, None) or tag) if re.fullmatch(r"[a-z0-9-]{1,35}", tag) else ""
