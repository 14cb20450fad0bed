"""Pairs from a TMX translation memory, streamed, with XML entities refused."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from datamodules.corpora.source import Pair, Part
from datamodules.errors import DataError
from datamodules.languages import Langs, choose_sides, label_of, primary
from datamodules.text import MAX_LINE_CHARACTERS, open_binary, read_text

_SAMPLE_UNITS = 2000
_LONGEST_UNIT = 2_000_000  # characters of XML, which bounds nesting and attributes too
_FORMATTING = {"bpt", "ept", "it", "ph", "ut"}  # these hold the original document's markup, not text
_DECLARATION = re.compile(r"\A\s*<\?xml[^>]*>")
_CODE_PAGE = re.compile(rb"""(?i)\s*<\?xml[^>]*?encoding\s*=\s*["'](?!utf|us-ascii)([\w.-]+)""")
# XML forbids these controls, but translation tools write them, raw or as character references.
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]|&#(?:x0*(1?[0-9a-fA-F])|0*([12]?\d|3[01]));")


def inspect_tmx(path: Path, split: str, langs: Langs | None) -> tuple[Part, Langs | None]:
    collector = _Collector()
    tags = list(
        dict.fromkeys(tag for unit in islice(_units(str(path), collector), _SAMPLE_UNITS) for tag in unit)
    )
    if not tags:
        raise DataError(f"{path} has no translation units (<tu> with <tuv xml:lang=...> and <seg>).")
    if langs is None and len(tags) == 2 and primary(tags[0]) != primary(tags[1]):
        first, second = sorted(tags, key=lambda tag: (primary(tag) != collector.source, primary(tag) != "en"))
        langs = primary(first), primary(second)
    source, target, langs = choose_sides(tags, langs, str(path))
    return Part(split, "tmx", (str(path),), (tags[source], tags[target])), langs


def read_tmx(part: Part) -> Iterator[Pair]:
    source, target = part.fields
    regional = primary(source) == primary(target)
    for unit in _units(part.paths[0], _Collector()):
        related = {} if regional else {primary(tag): text for tag, text in unit.items()}
        yield (
            unit.get(source, related.get(primary(source), "")),
            unit.get(target, related.get(primary(target), "")),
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
            self.source = primary(_tag(attributes.get("srclang", "")))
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
    """An editor that saves a file as Unicode leaves its declaration as it was, so that is only a hint."""
    with open_binary(path) as stream:
        declared = _CODE_PAGE.match(stream.read(200))
    try:
        held = ""
        for text in read_text(path, declared[1].decode() if declared else None):
            text = held + _DECLARATION.sub(lambda found: "\n" * found[0].count("\n"), text)
            cut = text.rfind("&", -12) if "&" in text[-12:] else len(text)  # keep a reference in one piece
            held = text[cut:]
            yield text[:cut]
        yield held
    except DataError:
        raise
    except ValueError:
        raise DataError(f"{path} declares an unknown encoding. Save it as UTF-8.") from None


def _without_control(found: re.Match[str]) -> str:
    code = int(found[1], 16) if found[1] else int(found[2]) if found[2] else ord(found[0])
    return " " if chr(code).isspace() else ""


def _local(name: str) -> str:
    return name.rpartition("}")[2].lower()


def _tag(lang: str) -> str:
    lang = lang.strip().lower().replace("_", "-")
    return (label_of(lang, None) or lang) if re.fullmatch(r"[a-z0-9-]{1,35}", lang) else ""
