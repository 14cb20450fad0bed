"""The columns, subsets and figures that the translation papers share."""

from collections.abc import Callable, Mapping

import numpy as np

from reports.schema import Column, LineFigure, Series
from reproductions.experiment.design import Jobs, Subset, Term, each
from reproductions.experiment.figures import over_seeds
from reproductions.experiment.outcome import Outcome, score_of
from reproductions.experiment.tables import TOKENIZED
from reproductions.job import Job
from reproductions.tasks.translation.lab import TextLab

NEWSTEST = "WMT'14 English-French, newstest2014"
NO_UNK = Column(key="bleu_no_unk", label="No-UNK BLEU")
PERPLEXITY = Column(key="perplexity", label="Perplexity")
WITHOUT_LISTS = "Our rows need --with-baseline, or lists of your own (experiment.nbest)."
ADD_BASELINE = "add --with-baseline"
LENGTH_COLUMNS = [
    TOKENIZED,
    Column(key="bleu_short", label="Shortest third"),
    Column(key="bleu_long", label="Longest third"),
    Column(key="length_drop", label="Drop"),
]

_METRIC = TOKENIZED.key
_BINS = 6


def published(bleu: float, no_unk: float | None = None) -> dict[str, float]:
    return {TOKENIZED.key: bleu} | ({} if no_unk is None else {NO_UNK.key: no_unk})


def no_unk_note(outcome: Outcome) -> str:
    known = outcome.of_items("known")
    return (
        f"No-UNK BLEU is tokenised BLEU on the {known.sum():,} of our {len(known):,} pairs that have no "
        "unknown word, with UNK barred from the output."
    )


def baseline_departures(lab: TextLab) -> list[str]:
    lists = lab.choose("baseline")
    if lists is None or "candidates" not in lists.inputs["lists"].settings:
        return []
    count = lab.settings.experiment.candidates
    return [
        f"The phrase-based system is Thot with up to {count} candidates; the paper's was Moses with 1,000."
    ]


def longest_third(outcome: Outcome) -> np.ndarray:
    words = outcome.of_items("words")
    return words > np.quantile(words, 2 / 3)


def shortest_third(outcome: Outcome) -> np.ndarray:
    words = outcome.of_items("words")
    return words <= np.quantile(words, 1 / 3)


def drop(jobs: Jobs, sign: int = 1) -> list[Term]:
    """The score that a system loses from the shortest third of the sentences to the longest."""
    return [Term(sign, jobs, shortest_third), Term(-sign, jobs, longest_third)]


def _score_on(subset: Subset) -> Callable[[Outcome, Job], float | None]:
    return lambda outcome, job: outcome.score(job, _METRIC, subset)


def _drop_of(outcome: Outcome, job: Job) -> float | None:
    short, long = (outcome.score(job, _METRIC, third) for third in (shortest_third, longest_third))
    return None if short is None or long is None else short - long


BY_LENGTH = {
    "bleu_short": _score_on(shortest_third),
    "bleu_long": _score_on(longest_third),
    "length_drop": _drop_of,
}


def length_ranges(outcome: Outcome) -> str:
    words = outcome.of_items("words")
    short, long = words[shortest_third(outcome)], words[longest_third(outcome)]
    if not len(long):
        return f"No sentence has over {words.max()} words, and too many have just that to form thirds."
    return (
        f"The shortest third of the sources has {short.min()} to {short.max()} words, "
        f"and the longest {long.min()} to {long.max()}."
    )


def controlled_note(jobs: Jobs, outcome: Outcome) -> str:
    """For a claim that sets a system's drop against the phrase-based system's."""
    drops = [own for job in each(jobs) if (own := _drop_of(outcome, job)) is not None]
    raw = f" The network's own drop is {np.mean(drops):.2f} tokenised BLEU." if drops else ""
    return f"{length_ranges(outcome)}{raw} Long sentences are harder for any system, hence the control."


def bleu_by_length(outcome: Outcome, systems: Mapping[str, Jobs], caption: str) -> LineFigure:
    return _binned(outcome, "words", systems, "length", "Source length in words", caption)


def bleu_by_rarity(outcome: Outcome, systems: Mapping[str, Jobs], caption: str) -> LineFigure:
    return _binned(
        outcome, "rarity", systems, "word rarity", "Mean frequency rank of the source's words", caption
    )


def _binned(
    outcome: Outcome, measure: str, systems: Mapping[str, Jobs], name: str, x_label: str, caption: str
) -> LineFigure:
    """Bins of about equal size, but for a last one of half that, where the papers' curves part."""
    values = outcome.of_items(measure).round()
    edges = np.unique(np.quantile(values, [*np.arange(1, _BINS) / _BINS, 1 - 0.5 / _BINS], method="lower"))
    places = np.searchsorted(edges, values)
    bins = [places == place for place in np.unique(places)]
    ranges = [(int(values[own].min()), int(values[own].max())) for own in bins]
    x = [float(place) for place in range(len(bins))]

    def curve(label: str, jobs: list[Job]) -> Series:
        sums = np.array([[outcome.statistics(job, _METRIC)[own].sum(0) for job in jobs] for own in bins])
        return over_seeds(label, x, score_of(sums, _METRIC))

    return LineFigure(
        id=f"bleu-by-{name.split()[-1]}",
        title=f"BLEU against {name}",
        caption=f"{caption} A band spans the seeds, where there are several.",
        x_label=x_label,
        y_label=TOKENIZED.label,
        series=[curve(label, each(jobs)) for label, jobs in systems.items() if each(jobs)],
        x_ticks=[str(low) if low == high else f"{low}-{high}" for low, high in ranges],
        counts=[int(own.sum()) for own in bins],
    )
