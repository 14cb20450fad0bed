"""The reverse-copy study from lecture notes on sequence-to-sequence models: what a fixed summary can hold."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reports.schema import Alignment, AlignmentFigure, Column, Figure, LineFigure, Series
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, Term, better
from reproductions.design.settings import BottleneckExperiment
from reproductions.jobs.job import Job
from reproductions.tasks.reverse_copy import CopyLab
from reproductions.verdicts.figures import At, over_seeds, score_plot
from reproductions.verdicts.judge import TENTH
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.tables import PER_WORD, WHOLE_GREEDY

_Curve = tuple[str, dict[int, list[Job]], Column]  # a label, the jobs at each length, and their score


def _column(key: str, label: str, digits: int = 1) -> Column:
    return Column(key=key, label=label, digits=digits)


_ACCURACIES = [PER_WORD, WHOLE_GREEDY, _column("whole_beam", "Whole, beam, %")]
_SIZES = [_column("recurrent_parameters", "Recurrent parameters", 0), _column("parameters", "Parameters", 0)]
_EXPOSURE = [
    PER_WORD,
    _column("per_word_free", "Per word, feeding itself, %"),
    _column("per_word_after_error", "Per word, after its first error, %"),
    _column("whole_predicted", "p^(S+1), %"),
    WHOLE_GREEDY,
]
_RECENCY = [_column("per_word_recent", "Last three read, %"), _column("per_word_earlier", "All earlier, %")]
_MIDDLE = [_column("per_word_ends", "At both ends, %"), _column("per_word_middle", "In the middle half, %")]
_PATHS = [
    _column("gradient_attention", "Gradient through attention, %"),
    _column("gradient_recurrence", "Gradient through the recurrence, %"),
]
_ATTENTION = [
    _column("attention_peak", "Peak weight", 2),
    _column("attention_offset", "Offset of the peak", 2),
]
# Keyed by length and width.
_LENGTHS_PUBLISHED = {
    (4, 64): {"per_word": 100, "whole_greedy": 100},
    (16, 64): {"per_word": 97, "whole_greedy": 57},
    (24, 64): {"per_word": 88, "whole_greedy": 4, "whole_predicted": 4},
}
_WIDTHS_PUBLISHED = {
    (24, 64): {"per_word": 85.4, "recurrent_parameters": 50_176},
    (24, 128): {"per_word": 97.2, "recurrent_parameters": 165_888},
    (24, 256): {"per_word": 99.4, "recurrent_parameters": 593_920},
}
_SOURCE = "the lecture's own runs, with a training budget that it does not state"


@dataclass
class _Arms:
    """Each arm is a job for each seed."""

    longest: int
    hidden: int
    lengths: dict[int, list[Job]]
    widths: dict[int, list[Job]]  # at the longest length
    attention: list[Job]
    scheduled: list[Job]
    bidirectional: list[Job]
    mixed: dict[int, list[Job]]  # the same models, which trained on all lengths, at each length

    @property
    def fixed(self) -> list[Job]:
        return self.lengths[self.longest]

    @property
    def as_published(self) -> bool:
        return (self.longest, self.hidden) == (24, 64)


def _design(lab: CopyLab) -> Design:
    experiment, longest, hidden = lab.settings.experiment, lab.settings.data.length, lab.settings.model.hidden
    sizes = sorted({*experiment.lengths, longest})

    def arm(name: str, length: int = longest, seeds: range = lab.seeds, **changes: Any) -> list[Job]:
        at_length = lab.under([f"data.length={length}"])
        return [at_length.decode([at_length.train(name, member, **changes)]) for member in seeds]

    headline = (sizes[0], longest)
    lengths = {s: arm(f"length {s}", s, lab.headline_seeds if s in headline else lab.seeds) for s in sizes}
    wider = sorted(set(experiment.widths) - {hidden})
    on_all_lengths = lab.under([f"data.shortest={sizes[0]}"])
    mixed = [on_all_lengths.train("mixed lengths", member) for member in lab.seeds]
    arms = _Arms(
        longest,
        hidden,
        lengths,
        {hidden: lengths[longest]} | {h: arm(f"width {h}", model={"hidden": h}) for h in wider},
        arm("attention", model={"attention": True}),
        arm("scheduled sampling", training={"sampling": "inverse-sigmoid"}),
        arm("bidirectional", model={"bidirectional": True, "hidden": hidden + hidden % 2}),
        {s: [lab.under([f"data.length={s}"]).decode([model]) for model in mixed] for s in sizes},
    )
    # One seed of each wider summary on the longer of the shorter strings, for the figure of length by width.
    crossed = {hidden: lengths} | {
        h: {
            s: arm(f"width {h}, length {s}", s, range(1), model={"hidden": h})
            for s in sizes[-3:]
            if s != longest
        }
        | {longest: arms.widths[h]}
        for h in wider
    }

    def mean_row(name: str, label: str, jobs: list[Job], published: dict[str, Any] | None) -> Row:
        return Row(name, label, jobs, published or {}, only_mean=True)

    base = f"S = {longest}, H = {hidden}"
    by_length = [
        mean_row(f"length{s}", f"S = {s}, H = {hidden}", jobs, _LENGTHS_PUBLISHED.get((s, hidden)))
        for s, jobs in lengths.items()
    ]
    attended = {"per_word": 99.8, "parameters": 59_693, "attention_offset": 1} if arms.as_published else None
    remedies = [
        *(
            mean_row(f"hidden{h}", f"S = {longest}, H = {h}", jobs, _WIDTHS_PUBLISHED.get((longest, h)))
            for h, jobs in arms.widths.items()
        ),
        mean_row("attention", f"{base}, attention", arms.attention, attended),
    ]
    sampling = mean_row("scheduled-sampling", f"{base}, scheduled sampling", arms.scheduled, None)
    both_ways = mean_row("bidirectional", f"{base}, bidirectional", arms.bidirectional, None)
    one_model = [
        mean_row(f"mixed{s}", f"One model, at S = {s}", jobs, _LENGTHS_PUBLISHED.get((s, hidden)))
        for s, jobs in arms.mixed.items()
    ]
    length_ids, training = [row.id for row in by_length], lab.settings.training

    def table(name: str, title: str, rows: list[str], columns: list[Column], note: str) -> Table:
        return Table(name, title, rows, columns, _SOURCE, note)

    return Design(
        rows=[*by_length, *one_model, *remedies, sampling, both_ways],
        tables=[
            table(
                "lengths", "Accuracy against length", length_ids, _ACCURACIES, "Per word is teacher-forced."
            ),
            table(
                "mixed",
                "One model, trained on all lengths and tested at each",
                [row.id for row in one_model],
                _ACCURACIES,
                "The lecture speaks of one trained model here, and elsewhere of one for each length.",
            ),
            table(
                "remedies",
                "A wider summary, or attention",
                [row.id for row in remedies],
                [PER_WORD, WHOLE_GREEDY, *_SIZES],
                "For S = 24 and H = 64 the lecture gives 85.4 per word here, and 88 in its table of lengths.",
            ),
            table(
                "exposure",
                "Exposure bias: what one error costs",
                [*length_ids, sampling.id],
                _EXPOSURE,
                "p is the teacher-forced accuracy per word, so p^(S+1) is the share of whole strings that "
                "independent errors would leave.",
            ),
            table(
                "recency",
                "The digits that were read last",
                length_ids[-2:],
                _RECENCY,
                "Teacher-forced. Published for S = 24: 92 to 98, against about 85. For S = 16: all 95 to 99.",
            ),
            table(
                "middle",
                "The middle digits under a bidirectional encoder",
                [f"length{longest}", both_ways.id],
                [PER_WORD, *_MIDDLE],
                "Teacher-forced. Each direction has half of the summary's width.",
            ),
            table(
                "attention",
                "Where attention looks",
                ["attention"],
                [*_ATTENTION, *_PATHS],
                "Means over outputs. The offset counts source positions after the digit being copied. "
                "Published: peaks of 0.78 to 0.98. The gradient is each output's on the digit that it "
                "copies, for the half of the digits that is read first.",
            ),
            table("sampling", "Scheduled sampling", [f"length{longest}", sampling.id], _ACCURACIES, ""),
        ],
        claims=_claims(arms),
        figures=_figures(arms, crossed),
        departures=[
            f"The lecture states no training budget. Every arm here takes {training.steps or 1000:,} steps "
            f"of {training.batch_size} fresh strings. Accuracy keeps rising with steps, so the budget is "
            "part of the result."
        ],
    )


def _claims(arms: _Arms) -> list[Claim]:
    longest, fixed, base = arms.longest, arms.fixed, f"length{arms.longest}"
    shortest, widest, narrow = min(arms.lengths), max(arms.widths), f"hidden{arms.hidden}"

    def columns(jobs: list[Job], first: str, second: str) -> list[Term]:
        return [Term(1, jobs, metric=first), Term(-1, jobs, metric=second)]

    def beam_adds_little(length: int) -> Claim:
        """The lecture says it once, of every length. So only the longest counts as its claim."""
        return Claim(
            "beam-adds-at-most-one-point"
            if length == longest
            else f"beam-adds-at-most-one-point-at-{length}",
            f"At S = {length}, the beam adds at most one point of whole-sequence accuracy.",
            columns(arms.lengths[length], "whole_beam", "whole_greedy"),
            [f"length{length}"],
            0 if length == 24 else None,
            metric="whole_beam",
            bounds=(None, 1),
            compared_names=("the beam", "greedy search"),
            ours=length != longest,
        )

    claims = [
        Claim(
            "accuracy-falls-with-length",
            f"A fixed summary copies {longest} digits worse than {shortest}.",
            better(arms.lengths[shortest], fixed),
            [f"length{shortest}", base],
            100 - 88 if shortest == 4 else None,
        ),
        Claim(
            "one-model-falls-with-length",
            f"One model that trained on all lengths copies {longest} digits worse than {shortest}.",
            better(arms.mixed[shortest], arms.mixed[longest]),
            [f"mixed{shortest}", f"mixed{longest}"],
            100 - 88 if shortest == 4 else None,
        ),
        Claim(
            "width-helps",
            f"A summary of width {widest} beats one of {arms.hidden}.",
            better(arms.widths[widest] if widest > arms.hidden else None, fixed),
            [f"hidden{widest}", narrow],
            99.4 - 85.4 if widest == 256 else None,
            remedy="set experiment.widths",
        ),
        Claim(
            "attention-helps",
            "Attention beats the fixed summary.",
            better(arms.attention, fixed),
            ["attention", narrow],
            99.8 - 85.4,
        ),
        *(beam_adds_little(length) for length in sorted(arms.lengths, reverse=True)[:2]),
        Claim(
            "errors-compound",
            "The decoder gets fewer digits right when it feeds itself than when it is given the true ones.",
            columns(fixed, "per_word", "per_word_free"),
            [base],
            compared_names=("given the true digits", "feeding itself"),
        ),
        Claim(
            "accuracies-multiply",
            f"The share of whole strings is the accuracy per word to the power of {longest + 1}, to within "
            "a tenth of it.",
            columns(fixed, "whole_greedy", "whole_predicted"),
            [base],
            0,
            metric=WHOLE_GREEDY.key,
            margin=TENTH,
            relative=True,
            either_way=True,
            compared_names=("whole strings", f"p^{longest + 1}"),
            note="The lecture's 0.88^25 = 0.04, with our margin. It supposes that errors are independent.",
        ),
        Claim(
            "middle-is-held-worst",
            "Under a bidirectional encoder, the digits at both ends come back better than those in the "
            "middle.",
            columns(arms.bidirectional, "per_word_ends", "per_word_middle"),
            ["bidirectional"],
            compared_names=("both ends", "the middle"),
        ),
        Claim(
            "attention-carries-the-gradient",
            "More of the gradient reaches the digits read first through attention than through the "
            "recurrence.",
            columns(arms.attention, "gradient_attention", "gradient_recurrence"),
            ["attention"],
            metric="gradient_attention",
            compared_names=("through attention", "through the recurrence"),
        ),
        Claim(
            "last-words-are-held-best",
            f"At S = {longest}, the last three digits read come back better than the earlier ones.",
            columns(fixed, "per_word_recent", "per_word_earlier"),
            [base],
            compared_names=("the last three read", "the earlier ones"),
        ),
        Claim(
            "beam-helps",
            "The beam gets more whole sequences right than greedy search.",
            columns(fixed, "whole_beam", "whole_greedy"),
            [base],
            metric="whole_beam",
            compared_names=("the beam", "greedy search"),
            ours=True,
        ),
        Claim(
            "scheduled-sampling-helps",
            "Scheduled sampling gets more whole sequences right than teacher forcing.",
            better(arms.scheduled, fixed),
            ["scheduled-sampling", base],
            metric=WHOLE_GREEDY.key,
            ours=True,
        ),
    ]
    return [
        replace(claim, source="lecture", published=claim.published if arms.as_published else None)
        for claim in claims
    ]


def _figures(arms: _Arms, crossed: dict[int, dict[int, list[Job]]]) -> list[Plot]:
    def by_length(name: str, title: str, caption: str, curves: list[_Curve]) -> Plot:
        points = {
            At(label, length, column.key): lengths[length][: min(map(len, lengths.values()))]
            for label, lengths, column in curves
            for length in sorted(lengths)
        }
        caption = f"{caption} A band spans the seeds."
        return score_plot(
            name, points, "seeds", title=title, caption=caption, x_label="Length S", y_label="Accuracy, %"
        )

    positions = {f"S = {s}, H = {arms.hidden}": arms.lengths[s] for s in sorted(arms.lengths)[-2:]}
    positions |= {f"S = {arms.longest}, H = {h}": jobs for h, jobs in arms.widths.items()}
    positions |= {"Bidirectional": arms.bidirectional, "Attention": arms.attention}
    return [
        by_length(
            "accuracy-by-length",
            f"Accuracy against length, H = {arms.hidden}",
            "Each length has its own models, but for the last line, whose models trained on all lengths.",
            [
                *((column.label.removesuffix(", %"), arms.lengths, column) for column in _ACCURACIES),
                ("Per word, one model", arms.mixed, PER_WORD),
            ],
        ),
        by_length(
            "length-by-width",
            "Whole sequences against length, for each width",
            "Greedy search. The lecture says that a longer source needs a wider summary.",
            [(f"H = {h}", lengths, WHOLE_GREEDY) for h, lengths in crossed.items()],
        ),
        Plot("accuracy-by-position", positions, _by_position),
        Plot("gradient-by-path", {"attention": arms.attention}, _by_path),
        Plot("attention", {"attention": arms.attention[0]}, _alignment),
    ]


def _over_positions(label: str, by_seed: list[list[float]]) -> Series:
    return over_seeds(label, range(1, len(by_seed[0]) + 1), np.array(by_seed).T)


def _by_position(outcome: Outcome, ran: dict[str, list[Job]]) -> Figure:
    return LineFigure(
        id="accuracy-by-position",
        title="Accuracy by source position",
        caption="Teacher-forced. A band spans the seeds.",
        x_label="Position in the source",
        y_label="Accuracy, %",
        series=[
            _over_positions(label, [outcome.result(job)["by_source_position"] for job in jobs])
            for label, jobs in ran.items()
        ],
    )


def _by_path(outcome: Outcome, ran: dict[str, list[Job]]) -> Figure:
    seeds = [outcome.result(job)["gradients"] for job in ran["attention"]]
    paths = {"attention": "Through attention", "recurrence": "Through the recurrence"}
    return LineFigure(
        id="gradient-by-path",
        title="The gradient by source position, along each path",
        caption="In the trained model with attention: how strongly each output pulls on the embedding of "
        "the digit that it copies. A model that is sure of a digit has almost no gradient, so a few "
        "unsure outputs dominate each mean. A band spans the seeds.",
        x_label="Position in the source",
        y_label="Norm of the gradient",
        log_y=True,
        series=[_over_positions(label, [seed[path] for seed in seeds]) for path, label in paths.items()],
    )


def _alignment(outcome: Outcome, ran: dict[str, list[Job]]) -> Figure:
    return AlignmentFigure(
        id="attention",
        title="Attention in the reverse-copy task",
        caption="The first test string, under the first seed. Published: a reversed diagonal.",
        panels=[Alignment(**outcome.result(ran["attention"][0])["alignment"])],
    )


PAPER = Paper(
    name="bottleneck",
    title="The bottleneck of a fixed summary: reverse copy",
    citation="Lecture notes, Sequence-to-Sequence Models. Its figures come from none of the papers.",
    system="copier",
    config="bottleneck",
    experiment=BottleneckExperiment,
    design=_design,
    varies=("data.shortest", "model.attention", "model.bidirectional", "training.sampling"),
)
