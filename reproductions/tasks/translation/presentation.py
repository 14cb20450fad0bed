"""The columns, subsets and figures that the translation papers share."""

from collections.abc import Mapping

import numpy as np

from reports.schema import Column, LineFigure, Series
from reproductions.experiment.outcome import Outcome
from reproductions.runner import Job
from reproductions.tasks.translation.lab import TextLab

NEWSTEST = "WMT'14 English-French, newstest2014"
TOKENIZED = Column(key="bleu_tokenized", label="Tokenised BLEU")
NO_UNK = Column(key="bleu_no_unk", label="No UNK")
SACREBLEU = Column(key="bleu", label="sacreBLEU")
CHRF = Column(key="chrf", label="chrF")
NO_UNK_NOTE = "No UNK: tokenised BLEU on the pairs without an unknown word, with UNK barred from the output."
WITHOUT_LISTS = "Our rows need --with-baseline, or lists of your own (experiment.nbest)."

_BINS = 6


def published(bleu: float, no_unk: float | None = None) -> dict[str, float]:
    return {TOKENIZED.key: bleu} | ({} if no_unk is None else {NO_UNK.key: no_unk})


def no_unk_note(lab: TextLab) -> str:
    pieces = lab.settings.data.vocabulary == "pieces"
    return NO_UNK_NOTE + " SentencePiece leaves next to no pair out." * pieces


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


def bleu_by_length(outcome: Outcome, systems: Mapping[str, Job | None], caption: str) -> LineFigure:
    return _binned(outcome, "words", systems, "length", "Source length in words", caption)


def bleu_by_rarity(outcome: Outcome, systems: Mapping[str, Job | None], caption: str) -> LineFigure:
    return _binned(
        outcome, "rarity", systems, "word rarity", "Mean frequency rank of the source's words", caption
    )


def _binned(
    outcome: Outcome, measure: str, systems: Mapping[str, Job | None], name: str, x_label: str, caption: str
) -> LineFigure:
    """Bins of about equal size, but for a last one of half that, where the papers' curves part."""
    values = outcome.of_items(measure).round()
    edges = np.unique(np.quantile(values, [*np.arange(1, _BINS) / _BINS, 1 - 0.5 / _BINS], method="lower"))
    places = np.searchsorted(edges, values)
    bins = [places == place for place in np.unique(places)]
    ranges = [(int(values[own].min()), int(values[own].max())) for own in bins]
    x = [float(place) for place in range(len(bins))]

    def curve(job: Job) -> list[float | None]:
        statistics = outcome.statistics(job)
        return [float(outcome.score_of(statistics[own].sum(0))) for own in bins]

    return LineFigure(
        id=f"bleu-by-{name.split()[-1]}",
        title=f"BLEU against {name}",
        caption=caption,
        x_label=x_label,
        y_label="sacreBLEU",
        series=[Series(label=label, x=x, y=curve(job)) for label, job in systems.items() if job],
        x_ticks=[str(low) if low == high else f"{low}-{high}" for low, high in ranges],
        counts=[int(own.sum()) for own in bins],
    )
