"""Which column, key or file holds which language, from the names that people give them."""

import re
from collections import Counter
from collections.abc import Sequence

from datamodules.errors import DataError
from datamodules.text import clean_line

Langs = tuple[str, str]

UNKNOWN_LANGS = ("src", "tgt")

_TABLE = """
af afr afrikaans; am amh amharic; ar ara arb arabic arabe العربية عربي; az aze azerbaijani; be bel belarusian;
bg bul bulgarian; bn ben bengali bangla; ca cat catalan; cs ces cze czech; cy cym welsh; da dan danish;
de deu ger german deutsch allemand; el ell greek; en eng english anglais englisch inglés الإنجليزية;
eo epo esperanto; es spa spanish español espagnol; et estonian; eu eus basque; fa fas pes persian farsi;
fi fin finnish; fr fra fre french français francais französisch francés; ga gle irish; gl glg galician;
gu guj gujarati; ha hau hausa; he heb hebrew; hi hin hindi; hr hrv croatian; hu hun hungarian;
hy hye armenian;
id ind indonesian; ig ibo igbo; is isl icelandic; it ita italian italiano italien; ja jpn jp japanese 日本語;
ka kat georgian; kk kaz kazakh; km khm khmer; kn kan kannada; ko kor korean 한국어; ku kur kurdish;
la lat latin; lt lit lithuanian; lv lav latvian; mk mkd macedonian; ml mal malayalam; mn mongolian;
mr mar marathi;
ms msa malay; mt mlt maltese; my mya burmese; ne nep nepali; nl nld dutch nederlands; no nor nob norwegian;
pa pan punjabi; pl pol polish polski; ps pus pashto; pt por portuguese português; ro ron romanian;
ru rus russian русский; si sin sinhala; sk slk slovak; sl slv slovenian; so som somali; sq sqi albanian;
sr srp serbian; sv swe swedish; sw swa swahili; ta tam tamil; te tel telugu; th tha thai; tl tgl tagalog;
tr tur turkish türkçe; uk ukr ukrainian; ur urd urdu; uz uzb uzbek; vi vie vietnamese; wo wol wolof;
xh xho xhosa; yo yor yoruba; zh zho chi cmn chinese mandarin 中文; zu zul zulu
"""
_CODES = {name: names[0] for entry in _TABLE.split(";") if (names := entry.split()) for name in names}
_ROLES = dict.fromkeys(("source", "src", "input", "original", "sentence1", "text1"), "src") | dict.fromkeys(
    ("target", "tgt", "trg", "output", "translation", "translated", "traduction", "cible", "reference"), "tgt"
)
_ROLES |= {"sentence2": "tgt", "text2": "tgt"}
_FILLERS = {
    "texte",
    *(word + end for word in ("text", "sentence", "word", "phrase") for end in ("", "s")),
    "segment",
}
_ROW_NUMBERS = ("id", "no")  # also Indonesian and Norwegian, but only for someone who asks for those
_EVERYDAY_WORDS = {"my", "no", "so", "be", "is", "am", "he", "hi", "id", "cat", "pan", "mar", "fin", "ben"}
_COMMON_WORDS = {
    "en": "the and of is with are that",
    "fr": "le les des une et est dans sur du pour",
    "it": "di che della per gli è sono",
    "de": "der die und das ist ein eine mit",
    "es": "el los las y por está",
}
_COMMON_WORD_SHARE = 0.04
_TAG = re.compile(r"([a-z]{2,3})(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*")


def checked_langs(langs: Sequence[str]) -> Langs:
    """Two language tags, with known names and three-letter codes turned into two-letter codes."""
    tags = [_CODES.get(lang.lower(), lang.lower().replace("_", "-")) for lang in langs]
    if len(tags) != 2 or not all(re.fullmatch(r"[a-z]{2,12}(-[a-z0-9]{1,8})*", tag) for tag in tags):
        raise DataError(f"Give two language codes, such as en fr, not {list(langs)!r}.")
    return tags[0], tags[1]


def label_of(name: str, langs: Langs | None) -> str | None:
    """The language tag, "src" or "tgt" that a column's name or a key stands for, if any."""
    name = clean_line(name).lower().strip(" :#*")
    asked = {primary(lang) for lang in langs or ()}
    if name.replace("_", "-") in (langs or ()):
        return name.replace("_", "-")
    if name in _ROW_NUMBERS or re.search(r"[.!?]|[-_ ](id|no|lang|language|url|len|length)$", name):
        return name if name in asked else None
    if (tag := _TAG.fullmatch(name)) and (tag[1] in _CODES or tag[1] in asked):
        return _CODES.get(tag[1], tag[1]) + name[len(tag[1]) :].replace("_", "-")
    tokens = [token for token in re.findall(r"[^\W_]+", name) if token not in _FILLERS]
    if "".join(name.split()).replace("_", "") in _ROLES:
        return _ROLES["".join(name.split()).replace("_", "")]
    codes = {_CODES.get(token, token) for token in tokens if token not in _ROLES}
    if len(codes) == 1 and (code := codes.pop()) in {*_CODES.values(), *asked}:
        return code if code in asked or code not in _ROW_NUMBERS or code not in tokens else None
    return _ROLES.get(tokens[0]) if len(tokens) == 1 else None


def primary(tag: str) -> str:
    return tag.split("-")[0]


def choose_sides(labels: Sequence[str | None], langs: Langs | None, where: str) -> tuple[int, int, Langs]:
    """The positions of the source and the target among `labels`, and their languages."""
    named = list(dict.fromkeys(label for label in labels if label and label not in UNKNOWN_LANGS))
    wanted = langs or _default_langs(labels, named, where)
    source, target = (
        _find(labels, lang, role, where) for lang, role in zip(wanted, UNKNOWN_LANGS, strict=True)
    )
    if source is None or target is None or source == target:
        held = ", ".join(label for label in labels if label) or "no named language"
        raise DataError(
            f"{where} holds {held}, not {wanted[0]} and {wanted[1]}. Name two of them with --langs."
        )
    return source, target, wanted


def _default_langs(labels: Sequence[str | None], named: list[str], where: str) -> Langs:
    """English is the source unless the user says otherwise, so that the order of columns does not matter."""
    if len(named) < 2:
        if named and "tgt" in labels and "src" not in labels:
            return named[0], "tgt"
        return ("src", named[0]) if named and "tgt" not in labels else UNKNOWN_LANGS
    if len(named) > 2:
        raise DataError(f"{where} holds several languages ({', '.join(named)}). Choose two with --langs.")
    first, second = sorted(named, key=lambda tag: primary(tag) != "en")
    return (first, second) if primary(first) == primary(second) else (primary(first), primary(second))


def _find(labels: Sequence[str | None], lang: str, role: str, where: str) -> int | None:
    exact = [index for index, label in enumerate(labels) if label == lang]
    related = [index for index, label in enumerate(labels) if label and primary(label) == primary(lang)]
    found = exact or related or [index for index, label in enumerate(labels) if label == role]
    if len(found) > 1:
        names = ", ".join(str(labels[index]) for index in found)
        raise DataError(f"{where} holds {lang} more than once ({names}). Keep one, or name it with --langs.")
    return found[0] if found else None


def file_label(stem: str, langs: Langs | None) -> tuple[str, str] | None:
    """(The name without its language, the language or role) for names like train.en, fr_dev or a.src."""
    tokens = re.split(r"([._ -])", stem)
    names = [token.lower() for token in tokens[::2]]
    for lang in langs or ():
        if "-" in lang and stem.lower().replace("_", "-").endswith(f".{lang}"):
            return stem[: -len(lang) - 1], lang
    asked = {primary(lang) for lang in langs or ()}
    for index in dict.fromkeys((len(names) - 1, 0)):
        name = names[index]
        label = name if name in asked else _CODES.get(name) or _ROLES.get(name)
        neighbour = index - 1 if index else 1
        joint = tokens[index + neighbour] if len(names) > 1 else ""
        if joint in ("-", "_") and (names[neighbour] in _CODES or names[neighbour] in asked):
            continue  # "en-fr" names the pair, not one side
        if label and (name in asked or name not in _EVERYDAY_WORDS or joint in (".", "")):
            return "".join(tokens[:-2] if index else tokens[2:]), label
    return None


def named_pair(name: str, langs: Langs | None) -> Langs | None:
    """The two languages in a name such as news.de-en.tsv, in its order, unless `langs` are others."""
    asked = {primary(lang) for lang in langs or ()}
    for one, joint, other in re.findall(
        r"(?<![a-z])(?=([a-z]+)([-_2]|[-_]to[-_])(?!to[-_])([a-z]+))", name.lower()
    ):
        first, second = (word if word in asked else _CODES.get(word) for word in (one, other))
        doubtful = {one, other} & _EVERYDAY_WORDS and not (joint == "-" and "en" in (one, other))
        if first and second and first != second and ({first, second} == asked if asked else not doubtful):
            return first, second
    return None


def language_of_text(lines: Sequence[str]) -> str | None:
    """One of a few languages, told by its commonest words."""
    words = Counter(re.findall(r"\w+", " ".join(lines[:200]).lower()))
    votes = {lang: sum(words[word] for word in common.split()) for lang, common in _COMMON_WORDS.items()}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] > _COMMON_WORD_SHARE * words.total() else None
