"""Sutskever's Figure 2: sentences' summaries, projected on two axes."""

from datamodules.corpora import probe_sentences
from reports.schema import Figure, Point, ScatterFigure
from reproductions.tasks.translation.lab import TextLab

_VERBS = ("admires", "respects", "is in love with")
# In each group the second half swaps the roles of the first.
_FIGURE_2 = {
    "John and Mary": [f"{a} {verb} {b}" for a, b in (("John", "Mary"), ("Mary", "John")) for verb in _VERBS],
    "the card": [
        sentence
        for giver, taker, receiver, agent in (("I", "her", "She", "me"), ("she", "me", "I", "her"))
        for sentence in (
            f"{giver.capitalize()} gave {taker} a card in the garden",
            f"In the garden, {giver} gave {taker} a card",
            f"{receiver} was given a card by {agent} in the garden",
        )
    ],
}
_EVERYDAY = {
    "the man and the dog": [
        sentence
        for a, b in (("man", "dog"), ("dog", "man"))
        for sentence in (
            f"A {a} watches a {b}.",
            f"A {a} follows a {b}.",
            f"A {b} is watched by a {a}.",
            f"A {b} is followed by a {a}.",
        )
    ]
}


def probes(lab: TextLab) -> dict[str, list[str]]:
    """English sentences in words that the model has learnt."""
    source = lab.corpus.source
    if source is None or source.langs[0] != "en":
        return {}
    return {"synthetic": probe_sentences(), "multi30k": _EVERYDAY}.get(source.kind, _FIGURE_2)


def projections(groups: dict[str, list[str]], points: dict[str, list[list[float]]]) -> list[Figure]:
    return [
        ScatterFigure(
            id=f"summaries-{number}",
            title=f"Sentence summaries: {name}",
            caption="Figure 2: PCA of the encoder's last states. Published: they cluster by who does what "
            "to whom.",
            x_label="First component",
            y_label="Second component",
            points=[
                Point(
                    x=x,
                    y=y,
                    label=text,
                    group="roles swapped" if 2 * place >= len(sentences) else "first roles",
                )
                for place, (text, (x, y)) in enumerate(zip(sentences, points[name], strict=True))
            ],
        )
        for number, (name, sentences) in enumerate(groups.items(), 1)
    ]
