"""Pairs from a TMX translation memory, streamed, with XML entities refused."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from datamodules.corpora.source import Pair, Part
from datamodules.errors import DataError
from datamodules.text.languages import Langs, choose_sides, label_of, language_of, without_variants
from datamodules.text.lines import MAX_LINE_CHARACTERS, read_text

_SAMPLE_UNITS = 2000
_LONGEST_UNIT = 2_000_000  # characters of XML, which bounds nesting and attributes too
_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original document's markup, not text
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
# XML forbids these controls, but translation tools write them, raw or as character references.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0*(1?[0-9a-fA-F])|0*([12]?\d|3[01]));")


def inspect_tmx(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    collector = _Collector()
    tags = _distinct_tags(list(islice(_units(str(path), collector), _SAMPLE_UNITS)), langs)
    if not tags:
        raise DataError(f"{path} has no translation units (<tu> with <tuv xml:lang=...> and <seg>).")
    if langs is None and len(tags) == 2 and language_of(tags[0]) != language_of(tags[1]):
        first, second = sorted(
            tags, key=lambda tag: (language_of(tag) != collector.source, language_of(tag) != "en")
        )
        langs = without_variants(first, second)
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
    source, target = part.fields
    regional = language_of(source) == language_of(target)
    for unit in _units(part.paths[0], _Collector()):
        related = {} if regional else {language_of(tag): text for tag, text in unit.items()}
        yield (
            unit.get(source, related.get(language_of(source), "")),
            unit.get(target, related.get(language_of(target), "")),
        )


class _Collector:
    """The XML parser's target: gathers each unit as {language: text} and builds no tree."""

    def __init__(self) -> None:
        self.source = ""
        self.units: list[dict[str, str]] = []
        self._unit: dict[str, str] = {}
        self._lang = ""
        self._text: list[str] | None = None
        self._hidden = 0

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        tag = _local(tag)
        if tag == "header":
            self.source = language_of(_tag(attributes.get("srclang", "")))
        elif tag == "tuv":
            self._lang = _tag(next((value for key, value in attributes.items() if _local(key) == "lang"), ""))
        elif tag == "seg":
            self._text = []
        self._hidden += tag in _FORMATTING

    def data(self, text: str) -> None:
        if self._text is not None and not self._hidden:
            self._text.append(text)

    def end(self, tag: str) -> None:
        tag = _local(tag)
        self._hidden -= tag in _FORMATTING
        if tag == "seg" and self._text is not None:
            if self._lang:
                self._unit.setdefault(self._lang, "".join(self._text))
            self._text = None
        elif tag == "tu":
            self.units.append(self._unit)
            self._unit = {}

    def close(self) -> None:
        pass


def _units(path: str, collector: _Collector) -> Iterator[dict[str, str]]:
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import DefusedXMLParser, ParseError

    parser = DefusedXMLParser(target=collector)
    unfinished = 0
    try:
        for text in _text_blocks(path):
            parser.feed(_CONTROLS.sub(_without_control, text))
            unfinished = 0 if collector.units else unfinished + len(text)
            longest = max((len(side) for unit in collector.units for side in unit.values()), default=0)
            if unfinished > _LONGEST_UNIT or longest > MAX_LINE_CHARACTERS:
                raise DataError(
                    f"{path} has a unit that is longer than the limit: {MAX_LINE_CHARACTERS:,} characters "
                    f"in a segment, {_LONGEST_UNIT:,} with its markup."
                )
            yield from collector.units
            collector.units.clear()
        parser.close()
        yield from collector.units
    except DefusedXmlException:
        raise DataError(f"{path} declares XML entities, and the limit is none. Remove its DOCTYPE.") from None
    except ParseError as error:
        raise DataError(f"{path} is not well-formed XML: {error}.") from None


def _text_blocks(path: str) -> Iterator[str]:
    """Without the declaration: the text is decoded already, and an editor may have left a wrong one."""
    held = ""
    for text in read_text(path):
        text = held + _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text)
        cut = text.rfind("&", -12) if "&" in text[-12:] else len(text)  # keep a reference in one piece
        held = text[cut:]
        yield text[:cut]
    yield held


def _without_control(found: re.Match[str]) -> str:
    code = int(found[1], 16) if found[1] else int(found[2]) if found[2] else ord(found[0])
    return " " if chr(code).isspace() else ""


def _local(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _tag(lang: str) -> str:
    lang = lang.strip().lower().replace("_", "-")
    return (label_of(lang, None) or lang) if re.fullmatch(r"[a-z0-9-]{1,35}", lang) else ""
