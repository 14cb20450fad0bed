"""The columns, subsets and figures that the translation papers share."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from datamodules.corpora import probe_sentences
from reports.schema import Column, LineFigure, Point, ScatterFigure, Series
from reproductions.design.design import Claim, Jobs, Plot, Row, Table, better, each
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import LENGTH_DROP, SMOOTHED
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import measured_series
from reproductions.verdicts.judge import FEWEST_ITEMS
from reproductions.verdicts.outcome import OnSubsets, Outcome
from reproductions.verdicts.tables import TOKENIZED

NEWSTEST = "WMT'14 English-French, newstest2014"
NO_UNK = Column(key="bleu_no_unk", label="No-UNK BLEU")
PERPLEXITY = Column(key="perplexity", label="Perplexity")
WITHOUT_LISTS = "Our rows need --with-baseline, or lists of your own (experiment.nbest)."
ADD_BASELINE = "add --with-baseline"
LENGTH_COLUMNS = [
    TOKENIZED,
    Column(key="bleu_short", label="Shortest third"),
    Column(key="bleu_long", label="Longest third"),
    Column(key="length_drop", label="Drop, %", digits=1),
]
NOVEL = Column(key="bleu_novel", label="Tokenised BLEU, novel sources")

_RECALL = [
    Column(key="bleu_training", label="Tokenised BLEU on training pairs"),
    Column(key="copied", label="Copied from training, %", digits=1),
    Column(key="references_copied", label="References found in training, %", digits=1),
    Column(key="misremembered", label="Misremembered, %", digits=1),
]
_METRIC = TOKENIZED.key
_BINS = 6
_TENS = (10, 20, 30, 40, 50)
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


def published(bleu: float, no_unk: float | None = None) -> dict[str, float]:
    return {TOKENIZED.key: bleu} | ({} if no_unk is None else {NO_UNK.key: no_unk})


def no_unk_note(outcome: Outcome) -> str:
    known = outcome.of_items("known")
    return (
        f"No-UNK BLEU is tokenised BLEU on the {known.sum():,} of our {len(known):,} pairs that have no "
        "unknown word, with UNK barred from the output."
    )


def baseline_departures(lab: TextLab, published_lists: str) -> list[str]:
    lists = lab.phrase_based()
    if lists is None or "candidates" not in lists.inputs["lists"].settings:
        return []
    count = lab.settings.experiment.candidates
    return [
        f"The phrase-based system is Thot with up to {count} candidates; the paper's was "
        f"Moses{published_lists}."
    ]


def source_control(rescored: Row) -> tuple[Row, Claim]:
    """A model may improve the lists as a language model alone. So its first seed is also given no source."""
    first = each(rescored.jobs)[:1]
    blind = [
        replace(job, label="rescore without the source", settings={**job.settings, "without_source": True})
        for job in first
    ]
    row = Row("rescored-without-source", "Rescored by one model without its source", blind)
    return row, Claim(
        "rescoring-uses-the-source",
        "A model rescores better with its source than without.",
        better(first, blind),
        [rescored.id, row.id],
        ours=True,
        note="The control is the same weights, given an empty source. They never trained on one.",
        remedy=ADD_BASELINE,
    )


def recalled(jobs: Jobs) -> dict[str, Jobs]:
    """What a row borrows from its jobs of memorisation."""
    return {column.key: jobs for column in _RECALL}


def memorisation_table(rows: Sequence[str]) -> Table:
    note = (
        "The first column is of up to 1,000 sources that the model trained on, and the others are of the "
        "held-out sentences. A copied output is, letter for letter, a training pair's target. An output is "
        "misremembered if it is also no reference, and no translation that training gave for this source."
    )
    return Table("memorisation", "Memorisation", rows, [_RECALL[0], TOKENIZED, *_RECALL[1:]], note=note)


def memorisation_lines(result: Mapping[str, Any]) -> list[str]:
    """A job's scores and examples, for the terminal."""
    lines = [f"{column.label}: {result['scores'][column.key]:.{column.digits}f}" for column in _RECALL]
    return [*lines, *example_lines(result)]


def example_lines(result: Mapping[str, Any]) -> list[str]:
    lines = []
    for example in result.get("examples", []):
        lines += ["", *(f"  {name.replace('_', ' '):<16}{text}" for name, text in example.items())]
    return lines


def novel(outcome: Outcome) -> np.ndarray:
    return outcome.of_items("novel")


def novel_note(outcome: Outcome) -> str:
    return (
        f"{novel(outcome).sum():,} of the {len(novel(outcome)):,} sources are novel: they differ by more "
        "than one word from every training source."
    )


def longest_third(outcome: Outcome) -> np.ndarray:
    words = outcome.of_items("words")
    return words > np.quantile(words, 2 / 3)


def shortest_third(outcome: Outcome) -> np.ndarray:
    words = outcome.of_items("words")
    return words <= np.quantile(words, 1 / 3)


BY_LENGTH = {
    "bleu_short": OnSubsets(_METRIC, [shortest_third]),
    "bleu_long": OnSubsets(_METRIC, [longest_third]),
    LENGTH_DROP: OnSubsets(LENGTH_DROP, [longest_third, shortest_third]),
}


def length_table(name: str, rows: Sequence[str], published_on: str = NEWSTEST) -> Table:
    title = "Tokenised BLEU on short and on long sentences"
    return Table(name, title, rows, LENGTH_COLUMNS, published_on, _length_ranges)


def _length_ranges(outcome: Outcome) -> str:
    words = outcome.of_items("words")
    short, long = words[shortest_third(outcome)], words[longest_third(outcome)]
    if not len(long):
        return f"No sentence has over {words.max()} words, and too many have just that to form thirds."
    return (
        f"The shortest third of the sources has {short.min()} to {short.max()} words, "
        f"and the longest {long.min()} to {long.max()}."
    )


def last_gain(models: Sequence[Job], outcome: Outcome) -> str:
    """Whether training had levelled off, in a sentence. Empty for models that were validated only once."""
    curves = [outcome.curves(model).get("valid/bleu", []) for model in models]
    if min(len(curve) for curve in curves) < 2:
        return ""
    before, last = np.mean([curve[-2:] for curve in curves], axis=0)  # each a step and a score
    updates = last[0] - before[0]
    return f"Over the last {updates:,.0f}, validation BLEU went from {before[1]:.1f} to {last[1]:.1f}."


def bleu_by_length(systems: Mapping[str, Jobs], caption: str) -> Plot:
    return Plot(
        "bleu-by-length", systems, partial(_binned, "words", "length", "Source length in words", caption)
    )


def bleu_by_rarity(systems: Mapping[str, Jobs], caption: str) -> Plot:
    x_label = "Mean frequency rank of the source's words"
    return Plot("bleu-by-rarity", systems, partial(_binned, "rarity", "word rarity", x_label, caption))


def _bin_edges(values: np.ndarray, measure: str) -> np.ndarray:
    """Tens of words, as in the papers, where the sentences are long enough for that.

    Otherwise bins of about equal size, but for a last one of half that.
    """
    if measure == "words" and (values > _TENS[-1]).sum() >= FEWEST_ITEMS:
        return np.array(_TENS)
    return np.unique(np.quantile(values, [*np.arange(1, _BINS) / _BINS, 1 - 0.5 / _BINS], method="lower"))


def _binned(
    measure: str, name: str, x_label: str, caption: str, outcome: Outcome, systems: dict[str, list[Job]]
) -> LineFigure:
    values = outcome.of_items(measure).round()
    places = np.searchsorted(_bin_edges(values, measure), values)
    bins = [places == place for place in np.unique(places)]
    ranges = [(int(values[subset].min()), int(values[subset].max())) for subset in bins]
    x = [float(place) for place in range(len(bins))]

    def curve(label: str, jobs: list[Job]) -> Series:
        points = [outcome.measure(jobs, SMOOTHED, subset) for subset in bins]
        return measured_series(outcome, label, x, points, band="seeds")

    return LineFigure(
        id=f"bleu-by-{name.split()[-1]}",
        title=f"BLEU against {name}",
        caption=f"{caption} Bars span the seeds, where there are several. Each bin's BLEU is smoothed.",
        x_label=x_label,
        y_label=TOKENIZED.label,
        series=[curve(label, jobs) for label, jobs in systems.items()],
        x_ticks=[str(low) if low == high else f"{low}-{high}" for low, high in ranges],
        counts=[int(subset.sum()) for subset in bins],
    )


def summary_plots(lab: TextLab, model: Job) -> list[Plot]:
    """Sutskever's Figure 2, of English sentences in words that the model has learnt."""
    source = lab.corpus.source
    if source is None or source.langs[0] != "en":
        return []
    groups = {"synthetic": probe_sentences(), "multi30k": _EVERYDAY}.get(source.kind, _FIGURE_2)
    job = lab.summaries(model, groups)

    def draw(name: str, group: str, outcome: Outcome, ran: object) -> ScatterFigure:
        sentences, points = groups[group], outcome.result(job)["points"][group]
        return ScatterFigure(
            id=name,
            title=f"Sentence summaries: {group}",
            caption="Figure 2: PCA of the encoder's last states. Published: they cluster by who does what "
            "to whom.",
            x_label="First component",
            y_label="Second component",
            points=[
                Point(x=x, y=y, label=text, group="roles swapped" if 2 * n >= len(points) else "first roles")
                for n, (text, (x, y)) in enumerate(zip(sentences, points, strict=True))
            ],
        )

    names = {f"summaries-{number}": group for number, group in enumerate(groups, 1)}
    return [Plot(name, {group: job}, partial(draw, name, group)) for name, group in names.items()]
