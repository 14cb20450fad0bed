"""The Penn Treebank tokenisation with which COCO's official scorer prepares captions, without Java.

That scorer runs Stanford CoreNLP 3.4.1's tokeniser, lowercases, and drops punctuation. Like it, this
takes the longest match among a set of rules at each position. Beyond it, other scripts lose their punctuation
too, joiners stay inside words, and each character of a script without spaces is a token.
"""

import re
import unicodedata
from functools import cache

from datamodules.text.tokenizers import UNSPACED

_DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])
_OTHER_PUNCTUATION = re.compile("[、。〈-】〔-〟・！（），．：；？～،؛؟۔।॥။၊។៕།]")
_JOINERS = "\u200c\u200d"
_FUSED = {
    "cannot": ["can", "not"],
    "gonna": ["gon", "na"],
    "gotta": ["got", "ta"],
    "wanna": ["wan", "na"],
    "lemme": ["lem", "me"],
    "gimme": ["gim", "me"],
}
# The official list of punctuation spells brackets in capitals, so their lowercased names survive.
_RENAMED = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"£": "#", "€": "$", "¢": "cents", "½": "1/2", "¼": "1/4", "¾": "3/4", "…": "..."},
    **dict.fromkeys('"“”„«»‹›', "''"),
    **dict.fromkeys("–—―", "--"),
}
_ABBREVIATIONS = (
    "mr|mrs|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev|maj|sgt|cpl|pvt|capt|ste?|ave|"
    "pres|lieut|hon|brig|co?mdr|pfc|spc|supts?|det|mt|ft|mme|mlle|vs|cf|cie|treas|"
    "jr|sr|bros|ph\\.d|blvd|rd|esq|"
    "etc|al|seq|bldg|tel|est|ext|sq|inc|cos?|corp|pp?t[ye]s?|ltd|plc|rt|dept|assn|univ|intl|sys|"
    "jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu|thurs|fri|"
    "ala|ariz|calif|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn|tenn|va|vt|"
    "wisc?|wyo|(?-i:Az|Ark|Del|Ill|La|Mass|Miss|Ore|Pa|Tex|Wash|AZ|ARK|DEL|ILL|LA|MASS|MISS|ORE|PA|TEX|WASH)"
)
# After one letter and a full stop, these show that the letter is no initial. The official tokeniser looks
# into the next caption for one; most captions start with one, so a caption's end is treated alike.
_SENTENCE_STARTS = "A|An|The|There|This|These|That|It|He|She|They|We|In|At|Some|Many|One"


@cache
def _rules() -> list[re.Pattern[str]]:
    """Each pattern's first group is the token. What follows it counts towards the match's length."""
    marks = "".join(chr(code) for code in range(0x300, 0x2000) if unicodedata.category(chr(code))[0] == "M")
    letter = rf"(?:[^\W\d_²³¹¼½¾]|[{marks}{_JOINERS}])"
    alphanumeric = rf"(?:{letter}|\d)"
    word = rf"{letter}{alphanumeric}*(?:[.!?]{letter}{alphanumeric}*)*"
    part = rf"(?:[dol]['`]{alphanumeric})?{alphanumeric}+"
    compound = rf"{part}(?:[-_‐‑]{part})*"
    clitic = "'(?:[msd]|re|ve|ll)"
    acronym = r"[a-z](?:\.[a-z])+"
    slashed = r"[a-z0-9]+(?:-[a-z]+){0,2}"
    patterns = [
        rf"({word}){clitic}",
        r"([a-z]*[a-mo-z])n['`]t",
        rf"({word})",
        rf"({clitic}|n['`]t)(?:[^a-z]|$)",
        rf"({compound})",
        rf"({alphanumeric}[a-z0-9.,]*(?:-(?:{acronym}\.|[a-z0-9]+))+)",
        rf"({slashed}(?:\\?/{slashed}){{1,2}})",
        r"([-+]?(?:\d*(?:[.:,]\d+)+|\d+))",
        r"((?:\d{1,4}[- ])?\d{1,4}/\d{1,4})",
        r"((?-i:[A-Z]+(?:[+&][A-Z]+)+|[A-Z]*\$))",
        rf"((?:{_ABBREVIATIONS})\.)",
        rf"({acronym}\.?|[a-z]\.(?! *$| +(?-i:{_SENTENCE_STARTS}) ))",
        r"((?:ca|figs?|prop|nos?|art|pp|op)\.) ?\d",
        rf"((?:{word}|{compound})\.)[,;:]",
        rf"('n'|'n(?![a-z])|[ldj]'|dunkin'|somethin'|ol'|'em|'[2-9]0s|'till?|'cause|(?-i:[A-HJ-XZn])['`]{letter}{{2,}})",
        rf"({letter}+[aeiouy]['`](?-i:[aeiouA-Z]){letter}*)",
        rf"(y'){letter}|('\d\d)(?: |$)|('t)(?:is|was)",
        r"(https?://[^\s\"<>|()]+[^\s\"<>|.!?(){},-]|[a-z0-9][^\s\"<>|()]*@(?:[^\s\"<>|().]+\.)*[^\s\"<>|().]+)",
        rf"(@[a-z_]\w*|#{word}|-[lr][rsc]b-|</?[a-z][-\w:.]*>)",
        r"((?-i:[<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]]))(?:[^a-z]|$)",
        r"(\.{3,5}|-+|[?!]+|\*+|_+|#+|@+|''|``|<<|>>)",
        r"(\S)",
    ]
    return [re.compile(pattern, re.IGNORECASE) for pattern in patterns]


_PLAIN_WORD = re.compile(r" *([A-Za-z]+)(?: |$)")
_TYPOGRAPHY = str.maketrans({"’": "'", "‘": "`", "\xad": None, "\ufe0f": None})
_LONGEST_TOKEN = 200  # Bounds the rules' backtracking on text that has no spaces.


def ptb_tokenize(text: str) -> list[str]:
    """Lowercased tokens without punctuation: "A dog's toy." gives a, dog, 's, toy."""
    text = text.translate(_TYPOGRAPHY).replace("&amp;", "&").replace("&quot;", '"').replace("&apos;", "'")
    if not text.isprintable():
        text = "".join(char if char.isprintable() or char in _JOINERS else " " for char in text)
    if beyond_official(text):
        runs = UNSPACED.split(_OTHER_PUNCTUATION.sub(" ", text))  # every second one is such a character
        return [token for index, run in enumerate(runs) for token in ([run] if index % 2 else _tokens(run))]
    return _tokens(text)


def beyond_official(text: str) -> bool:
    """Whether the text has anything that the official tokeniser treats otherwise."""
    if text.isascii():
        return False
    return bool(UNSPACED.search(text) or _OTHER_PUNCTUATION.search(text) or set(_JOINERS) & set(text))


def _tokens(text: str) -> list[str]:
    tokens: list[str] = []
    position = 0
    while position < len(text):
        match = _PLAIN_WORD.match(text, position)
        if match is None and text[position] == " ":
            position += 1
            continue
        if match is None:
            matches = (rule.match(text, position, position + _LONGEST_TOKEN) for rule in _rules())
            match = max((found for found in matches if found), key=re.Match.end)
        group = match.lastindex or 0
        tokens += _normalised(match[group].lower())
        position = match.end(group)
    return tokens


def _normalised(token: str) -> list[str]:
    token = _RENAMED.get(token, token)
    if token in _DROPPED or not token.strip(_JOINERS) or token in ("---", "----", "....", "....."):
        return []
    if token.isalpha():
        return _FUSED.get(token, [token])
    # The official BLEU and CIDEr split "1 1/2" again, although its tokeniser joins it.
    return token.replace("(", "-lrb-").replace(")", "-rrb-").split()
