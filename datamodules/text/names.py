"""What people call languages and splits, and so which column, key or file holds which."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

import langcodes

from datamodules.errors import DataError
from datamodules.text.lines import clean_line

Langs = tuple[str, str]

UNKNOWN_LANGS = ("src", "tgt")
SPLITS = ("train", "valid", "test")

_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("valid", "validation", "val", "dev", "devel", "development", "newsdev"), "valid"),
    **dict.fromkeys(("test", "testing", "tst", "devtest", "newstest", "wmttest", "generaltest"), "test"),
}

# The languages that are recognised without --langs, by their names. Their longer codes come from langcodes.
_TABLE = """
af afrikaans; am amharic; ar arabic arabe العربية عربي; az azerbaijani; be belarusian; bg bulgarian;
bn bengali bangla; ca catalan; cs czech; cy welsh; da danish; de german deutsch allemand; el greek;
en english anglais englisch inglés الإنجليزية; eo esperanto; es spanish español espagnol; et estonian;
eu basque; fa persian farsi; fi finnish; fr french français francais französisch francés; ga irish;
gl galician; gu gujarati; ha hausa; he hebrew; hi hindi; hr croatian; hu hungarian; hy armenian;
id indonesian; ig igbo; is icelandic; it italian italiano italien; ja jp japanese 日本語; ka georgian;
kk kazakh; km khmer; kn kannada; ko korean 한국어; ku kurdish; la latin; lt lithuanian; lv latvian;
mk macedonian; ml malayalam; mn mongolian; mr marathi; ms malay; mt maltese; my burmese; ne nepali;
nl dutch nederlands; no nob norwegian; pa punjabi; pl polish polski; ps pashto; pt portuguese português;
ro romanian; ru russian русский; si sinhala; sk slovak; sl slovenian; so somali; sq albanian; sr serbian;
sv swedish; sw swahili; ta tamil; te telugu; th thai; tl tgl tagalog; tr turkish türkçe; uk ukrainian;
ur urdu; uz uzbek; vi vietnamese; wo wolof; xh xhosa; yo yoruba; zh chinese mandarin 中文; zu zulu
"""
_CODES = {name: names[0] for entry in _TABLE.split(";") if (names := entry.split()) for name in names}
_ROLES = {
    **dict.fromkeys(("source", "src", "input", "original", "sentence1", "text1"), "src"),
    **dict.fromkeys(("target", "tgt", "trg", "output", "reference", "sentence2", "text2"), "tgt"),
    **dict.fromkeys(("translation", "translated", "traduction", "cible"), "tgt"),
}
_FILLER = re.compile("(text|sentence|word|phrase)s?|texte|segment")
_ROW_NUMBERS = ("id", "no")  # also Indonesian and Norwegian, but only for someone who asks for those
_EVERYDAY_WORD = re.compile(
    "am|be|he|hi|id|is|my|no|so|als|arm|ben|cat|est|fin|geo|ice|mac|mar|may|mon|pan|per|rum"
)
_COMMON_WORDS = {
    "en": "the and you with that this",  # not "is" and "of", which Dutch has too
    "fr": "le les des une et est dans sur du pour",
    "it": "di che della per gli è sono",
    "de": "der die und das ist ein eine mit",
    "es": "el los las y por está",
}
_SAMPLE_LINES, _COMMON_WORD_SHARE = 1000, 0.04
_FEWEST_TO_SWAP = 5  # common words
_TAG = re.compile(r"([a-z]{2,3})(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*")
_PAIR = re.compile(r"(?<![a-z])(?=([a-z]+)([-_2]|[-_]to[-_])(?!to[-_])([a-z]+))")
_FLORES_TAG = re.compile(r"[a-z]{3}_[A-Z][a-z]{3}")


def split_named(word: str) -> str | None:
    """Our name for the split that a data set calls `word`, if it is one."""
    return _SPLIT_NAMES.get(word.strip().lower())


def splits_in(name: str) -> list[str]:
    """The splits that the words of a file's name stand for, in order."""
    return [_SPLIT_NAMES[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_NAMES]


@lru_cache(maxsize=1024)
def language_of(tag: str) -> str:
    """The language alone, by its shortest code: fr for fr-CA, FR, fra_Latn and French."""
    word = re.split("[-_]", tag.lower())[0]
    if word in _CODES or word in _ROLES or not re.fullmatch("[a-z]{3}", word):
        return _CODES.get(word, word)
    return langcodes.Language.get(word).prefer_macrolanguage().language or word


def _recognised(word: str, langs: Langs | None = None) -> str | None:
    """The language that one word names, if it is a well-known one or among `langs`."""
    language = language_of(word)
    known = language in _CODES or language in map(language_of, langs or ())
    return language if known and not re.search("[-_]", word) else None


def checked_langs(langs: Sequence[str]) -> Langs:
    """Two tags in lower case. A well-known language's name or long code becomes its two-letter code."""
    tags = [_recognised(lang) or lang.lower().replace("_", "-") for lang in langs]
    if len(tags) != 2 or not all(re.fullmatch(r"[a-z]{2,12}(-[a-z0-9]{1,8})*", tag) for tag in tags):
        raise DataError(f"Give two language codes, such as en fr, not {list(langs)!r}.")
    return tags[0], tags[1]


def label_of(name: str, langs: Langs | None) -> str | None:
    """The language tag, "src" or "tgt" that a column's name or a key stands for, if any."""
    is_flores_tag = _FLORES_TAG.fullmatch(name.strip()) and langcodes.tag_is_valid(name.strip())
    name = clean_line(name).lower().strip(" :#*")
    asked = {language_of(lang) for lang in langs or ()}
    if name.replace("_", "-") in (langs or ()):
        return name.replace("_", "-")
    if name in _ROW_NUMBERS or re.search(r"[.!?]|[-_ ](id|no|lang|language|url|len|length)$", name):
        return name if name in asked else None
    if (tag := _TAG.fullmatch(name)) and (_recognised(tag[1], langs) or is_flores_tag):
        return language_of(name) + name[len(tag[1]) :].replace("_", "-")
    if role := _ROLES.get("".join(name.split()).replace("_", "")):
        return role
    words = [word for word in re.findall(r"[^\W_]+", name) if not _FILLER.fullmatch(word)]
    codes = {_recognised(word, langs) for word in words if word not in _ROLES}
    if len(codes) == 1 and (code := codes.pop()):
        return code if code in asked or code not in _ROW_NUMBERS or code not in words else None
    return _ROLES.get(words[0]) if len(words) == 1 else None


def choose_sides(labels: Sequence[str | None], langs: Langs | None, where: str) -> tuple[int, int, Langs]:
    """The positions of the source and the target among `labels`, and their languages."""
    named = list(dict.fromkeys(label for label in labels if label and label not in UNKNOWN_LANGS))
    wanted = langs or _default_langs(labels, named, where)
    source, target = _find(labels, wanted[0], "src", where), _find(labels, wanted[1], "tgt", where)
    if source is None or target is None or source == target:
        held = ", ".join(label for label in labels if label) or "no named language"
        raise DataError(f"{where} holds {held}, not {' and '.join(wanted)}. Name two of them with --langs.")
    return source, target, wanted


def _default_langs(labels: Sequence[str | None], named: list[str], where: str) -> Langs:
    """English is the source unless the user says otherwise, so that the order of columns does not matter."""
    if len(named) < 2:
        if named and "tgt" in labels and "src" not in labels:
            return named[0], "tgt"
        return ("src", named[0]) if named and "tgt" not in labels else UNKNOWN_LANGS
    if len(named) > 2:
        raise DataError(f"{where} holds several languages ({', '.join(named)}). Choose two with --langs.")
    return without_variants(*sorted(named, key=lambda tag: language_of(tag) != "en"))


def without_variants(first: str, second: str) -> Langs:
    """Two tags' languages, unless only their regions or scripts tell them apart."""
    languages = language_of(first), language_of(second)
    return (first, second) if languages[0] == languages[1] else languages


def _find(labels: Sequence[str | None], lang: str, role: str, where: str) -> int | None:
    exact = [i for i, label in enumerate(labels) if label == lang]
    related = [i for i, label in enumerate(labels) if label and language_of(label) == language_of(lang)]
    found = exact or related or [i for i, label in enumerate(labels) if label == role]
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
    parts = stem.split(".")
    if tag := _long_tag(parts[-1], langs):
        return ".".join(parts[:-1]), tag
    asked = {language_of(lang) for lang in langs or ()}
    for index in dict.fromkeys((len(names) - 1, 0)):
        name = names[index]
        if index == 0 and (tag := _long_tag(parts[0], langs)):
            return ".".join(parts[1:]), tag
        label = _recognised(name, langs) or _ROLES.get(name)
        neighbour = index - 1 if index else 1
        joint = tokens[index + neighbour] if len(names) > 1 else ""
        if joint in ("-", "_") and _recognised(names[neighbour], langs):
            continue  # "en-fr" names the pair, not one side
        if label and (name in asked or not _EVERYDAY_WORD.fullmatch(name) or joint in (".", "")):
            return "".join(tokens[:-2] if index else tokens[2:]), label
    return None


def _long_tag(part: str, langs: Langs | None) -> str | None:
    """The label for fra_Latn, pt-br or fr_CA, and none for a pair of languages such as en-fr."""
    language, *subtags = re.split("[-_]", part)
    if not subtags or not _TAG.fullmatch(part.lower()) or not langcodes.tag_is_valid(part):
        return None
    spelt_as_a_tag = language.islower() and not subtags[0].islower()
    if _recognised(subtags[0], langs) and not spelt_as_a_tag:
        return None
    return label_of(part, langs)


def named_pair(name: str, langs: Langs | None) -> Langs | None:
    """The two languages in a name such as news.de-en.tsv, in its order, unless `langs` are others."""
    asked = {language_of(lang) for lang in langs or ()}
    for left, joint, right in _PAIR.findall(name.lower()):
        first, second = _recognised(left, langs), _recognised(right, langs)
        everyday = _EVERYDAY_WORD.fullmatch(left) or _EVERYDAY_WORD.fullmatch(right)
        doubtful = everyday and not (joint == "-" and "en" in (left, right))
        if first and second and first != second and ({first, second} == asked if asked else not doubtful):
            return first, second
    return None


def language_in_name(name: str) -> str | None:
    """That of ref.fr.txt, talks.id-ja.id or fra_Latn.dev. Of a pair, as in test.en-fr, the target."""
    first, *suffixes = name.split(".")
    for part in reversed(suffixes):
        if label := _long_tag(part, None) or _recognised(part.rpartition("-")[2]):
            return language_of(label)
    tag = _long_tag(first, None)
    return tag and language_of(tag)


def language_of_text(lines: Sequence[str], fewest: int = 1) -> str | None:
    """One of a few languages, told by its commonest words in lines from across the text."""
    words = Counter(re.findall(r"\w+", " ".join(lines[:: len(lines) // _SAMPLE_LINES + 1]).lower()))
    votes = {lang: sum(words[word] for word in common.split()) for lang, common in _COMMON_WORDS.items()}
    best = max(votes, key=votes.__getitem__)
    return best if votes[best] >= fewest and votes[best] > _COMMON_WORD_SHARE * words.total() else None


def reads_swapped(pairs: Sequence[Sequence[str]], langs: Sequence[str]) -> bool | None:
    """Whether one side reads like the other's language, and neither like its own. None if neither tells."""
    guesses = [language_of_text([pair[side] for pair in pairs], _FEWEST_TO_SWAP) for side in (0, 1)]
    source, target = map(language_of, langs)
    if guesses[0] == source or guesses[1] == target:
        return False
    return True if guesses[0] == target or guesses[1] == source else None
