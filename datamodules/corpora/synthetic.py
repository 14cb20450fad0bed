"""The demo scale's corpus, from a seeded English-French grammar that gives each sentence one translation."""

import random
import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice
from typing import NamedTuple, TypeVar

from datamodules.corpora.source import CorpusSource, Pair, Part
from datamodules.errors import DataError
from datamodules.text.names import Langs

Item = TypeVar("Item")

DEFAULT_PAIRS = 20_000
MAX_PAIRS = 1_000_000
_VERSION = "2"  # raise it with any change to the sentences
_HELD_OUT = {"valid": 300, "test": 500}
_FEWEST_HELD_OUT = 8
_NOTE = "The corpus is synthetic, generated from a small grammar: its scores say nothing about real text."


def locate(langs: Langs, pairs: int = DEFAULT_PAIRS) -> CorpusSource:
    if not 1 <= pairs <= MAX_PAIRS:
        raise DataError(
            f"The synthetic corpus has at least 1 training pair, and the limit is {MAX_PAIRS:,}: "
            f"data.max_pairs cannot be {pairs:,}."
        )
    share = min(1.0, pairs / 2000)
    sizes = {"train": pairs} | {name: max(_FEWEST_HELD_OUT, int(n * share)) for name, n in _HELD_OUT.items()}
    parts = [Part(split, "synthetic", fields=langs, pairs=size) for split, size in sizes.items()]
    return CorpusSource.of("synthetic English-French", "synthetic", langs, parts, [_NOTE], version=_VERSION)


def read_synthetic(part: Part) -> Iterator[Pair]:
    held_out = _held_out()
    if part.split == "train":
        taken = {english for pairs in held_out.values() for english, _ in pairs}
        pairs: Iterator[Pair] = (pair for pair in iter(Grammar(1).sentence, None) if pair[0] not in taken)
    else:
        pairs = iter(held_out[part.split])
    for english, french in islice(pairs, part.pairs):
        yield (english, french) if part.fields[0] == "en" else (french, english)


def probe_sentences() -> dict[str, list[str]]:
    """English sentences from the lexicon. In each group, the second half swaps the first half's roles."""
    groups = {
        "John and the queen": ("John", "the queen", ("admires", "loves", "follows")),
        "the dog and the cat": ("the dog", "the cat", ("sees", "follows", "has found")),
        "the woman and the boy": ("the woman", "the boy", ("sees", "has seen", "does not see")),
    }
    return {
        name: [
            f"{subject[0].upper()}{subject[1:]} {verb} {target}."
            for subject, target in ((first, second), (second, first))
            for verb in verbs
        ]
        for name, (first, second, verbs) in groups.items()
    }


@cache
def _held_out() -> dict[str, list[Pair]]:
    """Distinct sentences, the same whatever the size of the training set."""
    grammar = Grammar(0)
    distinct: dict[str, str] = {}
    while len(distinct) < sum(_HELD_OUT.values()):
        distinct.setdefault(*grammar.sentence())
    pairs = list(distinct.items())
    # Short sentences repeat and so grow scarcer down the list: deal them out instead of cutting it.
    return {
        "valid": [pair for index, pair in enumerate(pairs) if index % 8 < 3],
        "test": [pair for index, pair in enumerate(pairs) if index % 8 >= 3],
    }


SHORTEST, LONGEST = 4, 40  # words, in both languages
_VOWEL = "[aeiouéh]"  # the lexicon's only h, in "homme", is mute
_ELISION = re.compile(rf"\b(l(?=[ea] )|(?:d|n|qu)(?=e ))[ea] (?={_VOWEL})", re.IGNORECASE)

PERSON, ANIMAL, THING = "person", "animal", "thing"
_ALIVE = (PERSON, ANIMAL)
_ANY = (PERSON, ANIMAL, THING)


class Noun(NamedTuple):
    english: str  # singular, plural
    french: str
    feminine: bool
    kind: str


class Adjective(NamedTuple):
    english: str
    french: str  # masculine, feminine, masculine plural, feminine plural
    kinds: tuple[str, ...]
    before_vowel: str | None = None


class Verb(NamedTuple):
    english: str  # third person singular, base form, participle
    french: str  # third person singular, third person plural, participle
    subjects: tuple[str, ...]
    objects: tuple[str, ...] = ()
    takes_etre: bool = False


NAMES = {"John": False, "Mary": True, "Paul": False, "Anna": True}  # whether feminine
NOUNS = (
    Noun("man men", "homme hommes", False, PERSON),
    Noun("woman women", "femme femmes", True, PERSON),
    Noun("boy boys", "garçon garçons", False, PERSON),
    Noun("queen queens", "reine reines", True, PERSON),
    Noun("child children", "enfant enfants", False, PERSON),
    Noun("dog dogs", "chien chiens", False, ANIMAL),
    Noun("cat cats", "chat chats", False, ANIMAL),
    Noun("bird birds", "oiseau oiseaux", False, ANIMAL),
    Noun("cow cows", "vache vaches", True, ANIMAL),
    Noun("book books", "livre livres", False, THING),
    Noun("car cars", "voiture voitures", True, THING),
    Noun("ladder ladders", "échelle échelles", True, THING),
)
BEFORE_NOUN = (
    Adjective("little", "petit petite petits petites", _ANY),
    Adjective("young", "jeune jeune jeunes jeunes", _ALIVE),
    Adjective("old", "vieux vieille vieux vieilles", _ANY, before_vowel="vieil"),
)
AFTER_NOUN = (
    Adjective("black", "noir noire noirs noires", (ANIMAL, THING)),
    Adjective("white", "blanc blanche blancs blanches", (ANIMAL, THING)),
    Adjective("green", "vert verte verts vertes", (THING,)),
    Adjective("happy", "heureux heureuse heureux heureuses", _ALIVE),
    Adjective("sad", "triste triste tristes tristes", (PERSON,)),
)
TRANSITIVE = (
    Verb("sees see seen", "voit voient vu", _ALIVE, _ANY),
    Verb("finds find found", "trouve trouvent trouvé", _ALIVE, _ANY),
    Verb("follows follow followed", "suit suivent suivi", _ALIVE, _ALIVE),
    Verb("admires admire admired", "admire admirent admiré", (PERSON,), _ANY),
    Verb("loves love loved", "aime aiment aimé", (PERSON,), _ALIVE),
    Verb("buys buy bought", "achète achètent acheté", (PERSON,), (ANIMAL, THING)),
)
INTRANSITIVE = (
    Verb("sleeps sleep slept", "dort dorment dormi", _ALIVE),
    Verb("arrives arrive arrived", "arrive arrivent arrivé", _ALIVE, takes_etre=True),
    Verb("falls fall fallen", "tombe tombent tombé", _ALIVE, takes_etre=True),
)
PLACES = (
    ("in the garden", "dans le jardin"),
    ("in the street", "dans la rue"),
    ("near the school", "près de l'école"),
)
CONJUNCTIONS = (("and", "et"), ("but", "mais"), ("because", "parce que"))


class _Style(NamedTuple):
    """The chance of each ornament."""

    adjective: float
    relative: float
    place: float


_PLAIN = _Style(adjective=0.1, relative=0.0, place=0.04)
_RICH = _Style(adjective=0.22, relative=0.25, place=0.2)


class _Phrase(NamedTuple):
    english: str
    french: str
    feminine: bool
    plural: bool
    kind: str


class Grammar:
    def __init__(self, seed: int) -> None:
        # Only random() is promised to give the same stream in every version of Python.
        self._random = random.Random(seed).random

    def sentence(self) -> Pair:
        """Three in four are one plain clause. The rest have relative clauses and up to five clauses."""
        while True:
            style = _PLAIN if self._chance(0.75) else _RICH
            english, french = self._clause(style)
            for _ in range(0 if style is _PLAIN else self._pick((0, 0, 0, 0, 0, 0, 1, 1, 1, 2, 3, 4))):
                link, more = self._pick(CONJUNCTIONS), self._clause(style)
                english, french = f"{english}, {link[0]} {more[0]}", f"{french}, {link[1]} {more[1]}"
            english = re.sub(r"\ba (?=[aeiou])", "an ", english)
            french = _ELISION.sub(r"\1'", french)
            if all(SHORTEST <= len(text.split()) <= LONGEST for text in (english, french)):
                return f"{english[0].upper()}{english[1:]}.", f"{french[0].upper()}{french[1:]}."

    def _clause(self, style: _Style) -> Pair:
        if self._chance(0.08):
            bare = style._replace(adjective=0.0)  # no green car that is white
            subject = self._noun_phrase((PERSON, ANIMAL, THING), bare, subject=True, indefinite=False)
            english, french = self._quality(subject)
        else:
            verb = self._pick(INTRANSITIVE if self._chance(0.2) else TRANSITIVE)
            subject = self._noun_phrase(verb.subjects, style, subject=True)
            english, french = self._predicate(subject, verb, style)
            if self._chance(style.place if verb.objects else 0.5):
                place = self._pick(PLACES)
                english, french = f"{english} {place[0]}", f"{french} {place[1]}"
        return f"{subject.english} {english}", f"{subject.french} {french}"

    def _quality(self, subject: _Phrase) -> Pair:
        adjective = self._adjective((*BEFORE_NOUN, *AFTER_NOUN), subject.kind)
        english, french = ("are", "sont") if subject.plural else ("is", "est")
        if self._chance(0.3):
            english, french = f"{english} not", f"ne {french} pas"
        agreed = _agree(adjective, subject.feminine, subject.plural)
        return f"{english} {adjective.english}", f"{french} {agreed}"

    def _predicate(self, subject: _Phrase, verb: Verb, style: _Style) -> Pair:
        negated = self._chance(0.15)
        english, french = self._conjugate(verb, subject, negated)
        if not verb.objects:
            return english, french
        target = self._noun_phrase(verb.objects, style)
        if negated and target.english.startswith("a "):  # "pas un chien" becomes "pas de chien"
            target = target._replace(french="de " + target.french.split(" ", 1)[1])
        return f"{english} {target.english}", f"{french} {target.french}"

    def _conjugate(self, verb: Verb, subject: _Phrase, negated: bool, fronted: _Phrase | None = None) -> Pair:
        """In the present or the perfect. `fronted` is an object that comes before the verb."""
        singular, base, participle = verb.english.split()
        *present, french_participle = verb.french.split()
        if not self._chance(0.25):
            finite = present[subject.plural]
            if negated:
                return f"{'do' if subject.plural else 'does'} not {base}", f"ne {finite} pas"
            return base if subject.plural else singular, finite
        if agreeing := subject if verb.takes_etre else fronted:
            if agreeing.feminine:
                french_participle += "e"
            if agreeing.plural:
                french_participle += "s"
        have = "have" if subject.plural else "has"
        auxiliary = (("est", "sont") if verb.takes_etre else ("a", "ont"))[subject.plural]
        if negated:
            return f"{have} not {participle}", f"ne {auxiliary} pas {french_participle}"
        return f"{have} {participle}", f"{auxiliary} {french_participle}"

    def _noun_phrase(
        self, kinds: Sequence[str], style: _Style, subject: bool = False, indefinite: bool = True
    ) -> _Phrase:
        if PERSON in kinds and self._chance(0.25 if subject else 0.12):
            name = self._pick(list(NAMES))
            feminine = NAMES[name]
            if subject and self._chance(0.35):
                english, french = ("she", "elle") if feminine else ("he", "il")
                return _Phrase(english, french, feminine, False, PERSON)
            return _Phrase(name, name, feminine, False, PERSON)

        noun, plural = self._pick([noun for noun in NOUNS if noun.kind in kinds]), self._chance(0.25)
        english, french = noun.english.split()[plural], noun.french.split()[plural]
        if self._chance(style.adjective):
            after = self._adjective(AFTER_NOUN, noun.kind)
            english, french = f"{after.english} {english}", f"{french} {_agree(after, noun.feminine, plural)}"
        if self._chance(style.adjective):
            before = self._adjective(BEFORE_NOUN, noun.kind)
            form = _agree(before, noun.feminine, plural)
            if before.before_vowel and not noun.feminine and not plural and re.match(_VOWEL, french):
                form = before.before_vowel
            english, french = f"{before.english} {english}", f"{form} {french}"
        if indefinite and not plural and self._chance(0.35):
            articles = "a", "une" if noun.feminine else "un"
        else:
            articles = "the", "les" if plural else "la" if noun.feminine else "le"
        phrase = _Phrase(
            f"{articles[0]} {english}", f"{articles[1]} {french}", noun.feminine, plural, noun.kind
        )
        if articles[0] == "the" and self._chance(style.relative):
            english, french = self._relative(phrase)
            return phrase._replace(english=f"{phrase.english} {english}", french=f"{phrase.french} {french}")
        return phrase

    def _relative(self, head: _Phrase) -> Pair:
        if head.kind != THING and self._chance(0.5):
            verbs = [verb for verb in (*TRANSITIVE, *INTRANSITIVE) if head.kind in verb.subjects]
            english, french = self._predicate(head, self._pick(verbs), _PLAIN)
            return f"{'who' if head.kind == PERSON else 'that'} {english}", f"qui {french}"
        verb = self._pick([verb for verb in TRANSITIVE if head.kind in verb.objects])
        subject = self._noun_phrase(verb.subjects, _PLAIN, subject=True)
        english, french = self._conjugate(verb, subject, self._chance(0.1), fronted=head)
        return f"that {subject.english} {english}", f"que {subject.french} {french}"

    def _adjective(self, adjectives: Sequence[Adjective], kind: str) -> Adjective:
        return self._pick([adjective for adjective in adjectives if kind in adjective.kinds])

    def _chance(self, probability: float) -> bool:
        return self._random() < probability

    def _pick(self, items: Sequence[Item]) -> Item:
        return items[int(self._random() * len(items))]


def _agree(adjective: Adjective, feminine: bool, plural: bool) -> str:
    return adjective.french.split()[feminine + 2 * plural]
