"""The columns, subsets and figures that the translation papers share."""

from collections.abc import Mapping, Sequence

import numpy as np

from reports.schema import Column, LineFigure, Series
from reproductions.design.design import Jobs, each
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import LENGTH_DROP, SMOOTHED
from reproductions.tasks.translation.lab import TextLab
from reproductions.verdicts.figures import measured_series
from reproductions.verdicts.judge import FEWEST_ITEMS
from reproductions.verdicts.outcome import OnSubsets, Outcome
from reproductions.verdicts.selection import were_run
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

_METRIC = TOKENIZED.key
_BINS = 6
_TENS = (10, 20, 30, 40, 50)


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


def length_ranges(outcome: Outcome) -> str:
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


def bleu_by_length(outcome: Outcome, systems: Mapping[str, Jobs], caption: str) -> LineFigure:
    return _binned(outcome, "words", systems, "length", "Source length in words", caption)


def bleu_by_rarity(outcome: Outcome, systems: Mapping[str, Jobs], caption: str) -> LineFigure:
    return _binned(
        outcome, "rarity", systems, "word rarity", "Mean frequency rank of the source's words", caption
    )


def _bin_edges(values: np.ndarray, measure: str) -> np.ndarray:
    """Tens of words, as in the papers, where the sentences are long enough for that.

    Otherwise bins of about equal size, but for a last one of half that.
    """
    if measure == "words" and (values > _TENS[-1]).sum() >= FEWEST_ITEMS:
        return np.array(_TENS)
    return np.unique(np.quantile(values, [*np.arange(1, _BINS) / _BINS, 1 - 0.5 / _BINS], method="lower"))


def _binned(
    outcome: Outcome, measure: str, systems: Mapping[str, Jobs], name: str, x_label: str, caption: str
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
        series=[curve(label, each(jobs)) for label, jobs in systems.items() if were_run(outcome, jobs)],
        x_ticks=[str(low) if low == high else f"{low}-{high}" for low, high in ranges],
        counts=[int(subset.sum()) for subset in bins],
    )
