"""The words of the synthetic grammar, in English and French."""

from typing import NamedTuple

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
