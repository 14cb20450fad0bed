"""The reverse-copy study from lecture notes on sequence-to-sequence models: what a fixed summary can hold."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from reports.schema import Alignment, AlignmentFigure, Column, Figure, LineFigure, Series, Table
from reproductions.experiment.design import Design, Entry, Finding, Paper, Term
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import BottleneckExperiment
from reproductions.runner import Job
from reproductions.tasks.reverse_copy.lab import CopyLab

# In the order of the measuring job's statistics.
_ACCURACIES = [
    Column(key="per_word", label="Per word, %", digits=1),
    Column(key="whole_greedy", label="Whole, greedy, %", digits=1),
    Column(key="whole_beam", label="Whole, beam, %", digits=1),
]
_RECURRENT = Column(key="recurrent_parameters", label="Recurrent parameters", digits=0)
_ALL = Column(key="parameters", label="Parameters", digits=0)
# Keyed by length, width and kind.
_PUBLISHED: dict[tuple[int, int, str], dict[str, float]] = {
    (4, 64, "fixed"): {"per_word": 100, "whole_greedy": 100},
    (16, 64, "fixed"): {"per_word": 97, "whole_greedy": 57},
    (24, 64, "fixed"): {"per_word": 88, "whole_greedy": 4, "recurrent_parameters": 50_176},
    (24, 128, "fixed"): {"per_word": 97.2, "recurrent_parameters": 165_888},
    (24, 256, "fixed"): {"per_word": 99.4, "recurrent_parameters": 593_920},
    (24, 64, "attention"): {"per_word": 99.8, "parameters": 59_693},
}
_SOURCE = "the lecture's own runs, with a training budget that it does not state"


def _design(lab: CopyLab) -> Design:
    experiment, longest, hidden = lab.settings.experiment, lab.settings.data.length, lab.settings.model.hidden
    lengths = {size: lab.arm(f"length {size}", size) for size in sorted({*experiment.lengths, longest})}
    widths = {
        size: lab.arm(f"width {size}", longest, hidden=size)
        for size in sorted(set(experiment.widths) - {hidden})
    }
    fixed, shortest = lengths[longest], min(lengths)
    attention = lab.arm("attention", longest, attention=True)
    scheduled = lab.arm("scheduled sampling", longest, sampling="inverse-sigmoid")

    def row(name: str, label: str, jobs: list[Job], key: tuple[int, int, str]) -> Entry:
        note = partial(_spread, jobs) if len(jobs) > 1 else ""
        return Entry(name, label, jobs[0], _PUBLISHED.get(key, {}), note, other_seeds=jobs[1:])

    by_length = [
        row(f"length{s}", f"S = {s}, H = {hidden}", own, (s, hidden, "fixed")) for s, own in lengths.items()
    ]
    base = f"length{longest}"
    remedies = [
        *(
            row(f"hidden{h}", f"S = {longest}, H = {h}", own, (longest, h, "fixed"))
            for h, own in widths.items()
        ),
        row(
            "attention", f"S = {longest}, H = {hidden}, attention", attention, (longest, hidden, "attention")
        ),
    ]
    sampling = row(
        "scheduled-sampling", f"S = {longest}, H = {hidden}, scheduled sampling", scheduled, (0, 0, "")
    )

    def table(name: str, title: str, columns: list[Column], rows: list[str], note: str = "") -> Table:
        note = f"Means over {len(fixed)} seed{'s' * (len(fixed) > 1)}. {note}".strip()
        return Table(id=name, title=title, columns=columns, rows=rows, published_on=_SOURCE, note=note)

    def claim(
        name: str, statement: str, winner: Term, loser: Term, rows: list[str], effect: float | None = None
    ) -> Finding:
        as_published = (longest, hidden) == (24, 64)
        metric = "points per word" if winner.column == 0 else "points of whole sequences"
        return Finding(
            name, statement, [winner, loser], rows, effect if as_published else None, metric=metric
        )

    claims = [
        claim(
            "accuracy-falls-with-length",
            f"A fixed summary copies {longest} digits worse than {shortest}.",
            Term(1, lengths[shortest]),
            Term(-1, fixed),
            [f"length{shortest}", base],
            100 - 88 if shortest == 4 else None,
        ),
        claim(
            "attention-helps",
            "Attention beats the fixed summary.",
            Term(1, attention),
            Term(-1, fixed),
            ["attention", base],
            99.8 - 85.4,
        ),
        claim(
            "beam-helps",
            "The beam gets more whole sequences right than greedy search. The lecture finds no gain at S = "
            "24.",
            Term(1, fixed, column=2),
            Term(-1, fixed, column=1),
            [base],
            0,
        ),
        claim(
            "scheduled-sampling-helps",
            "Scheduled sampling gets more whole sequences right than teacher forcing.",
            Term(1, scheduled, column=1),
            Term(-1, fixed, column=1),
            [sampling.id, base],
        ),
    ]
    if widths:
        widest = max(widths)
        effect = 99.4 - 85.4 if widest == 256 else None
        statement = f"A summary of width {widest} beats one of {hidden}."
        claims.insert(
            1,
            claim(
                "width-helps",
                statement,
                Term(1, widths[widest]),
                Term(-1, fixed),
                [f"hidden{widest}", base],
                effect,
            ),
        )

    def figures(outcome: Outcome) -> list[Figure]:
        arms = {
            f"H = {hidden}": fixed,
            **{f"H = {size}": own for size, own in widths.items()},
            "Attention": attention,
        }
        picture = AlignmentFigure(
            id="attention",
            title="Attention in the reverse-copy task",
            caption="The first test string, under the first seed. Published: a reversed diagonal.",
            panels=[Alignment(**outcome.result(attention[0])["alignment"])],
        )
        return [_by_length(outcome, lengths, hidden), _by_position(outcome, arms), picture]

    training = lab.settings.training
    return Design(
        rows=[*by_length, *remedies, sampling],
        tables=[
            table(
                "lengths",
                "Accuracy against length",
                _ACCURACIES,
                [one.id for one in by_length],
                "Per word is teacher-forced. Published: beam 3 adds at most one point.",
            ),
            table(
                "remedies",
                "A wider summary, or attention",
                [*_ACCURACIES[:2], _RECURRENT, _ALL],
                [base, *(one.id for one in remedies)],
                "For S = 24 and H = 64 the lecture gives both 88 and 85.4 per word.",
            ),
            table("sampling", "Scheduled sampling", _ACCURACIES, [base, sampling.id]),
        ],
        claims=claims,
        figures=figures,
        departures=[
            f"The lecture states no training budget. Every arm here takes {training.steps or 1000:,} steps "
            "of "
            f"{training.batch_size} fresh strings. Accuracy keeps rising with steps, so the budget is part "
            "of the result."
        ],
    )


def _spread(jobs: Sequence[Job], outcome: Outcome) -> str:
    word, whole = ([outcome.scores(job)[column.key] for job in jobs] for column in _ACCURACIES[:2])
    word_range, whole_range = (f"{min(values):.1f} to {max(values):.1f}" for values in (word, whole))
    return f"over seeds, {word_range} per word and {whole_range} whole."


def _series(label: str, x: Sequence[int], values: np.ndarray) -> Series:
    """values [len(x), seeds]"""
    mean, low, high = (summary(values, axis=1).tolist() for summary in (np.mean, np.min, np.max))
    return Series(label=label, x=list(x), y=mean, low=low, high=high)


def _by_length(outcome: Outcome, lengths: dict[int, list[Job]], hidden: int) -> LineFigure:
    labels = ("Per word, teacher-forced", "Whole sequence, greedy", "Whole sequence, beam")
    series = [
        _series(
            label,
            list(lengths),
            np.array([[outcome.scores(job)[column.key] for job in own] for own in lengths.values()]),
        )
        for label, column in zip(labels, _ACCURACIES, strict=True)
    ]
    return LineFigure(
        id="accuracy-by-length",
        title=f"Accuracy against length, H = {hidden}",
        caption="One model for each length. Bands span the seeds.",
        x_label="Length S",
        y_label="Accuracy, %",
        series=series,
    )


def _by_position(outcome: Outcome, arms: dict[str, list[Job]]) -> LineFigure:
    measured = {
        label: np.array([outcome.result(job)["by_source_position"] for job in own]).T
        for label, own in arms.items()
    }
    return LineFigure(
        id="accuracy-by-position",
        title="Accuracy by source position",
        caption="Teacher-forced. Published for H = 64: 92 to 98 for the last three digits read, and about "
        "85 before.",
        x_label="Position in the source",
        y_label="Accuracy, %",
        series=[_series(label, range(1, len(values) + 1), values) for label, values in measured.items()],
    )


PAPER = Paper(
    name="bottleneck",
    title="The bottleneck of a fixed summary: reverse copy",
    citation="Lecture notes, Sequence-to-Sequence Models. Its figures come from none of the papers.",
    task="reverse-copy",
    system="copier",
    experiment=BottleneckExperiment,
    design=_design,
    varies=("model.attention", "training.sampling"),
)
