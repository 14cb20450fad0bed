"""The reverse-copy study from lecture notes on sequence-to-sequence models: what a fixed summary can hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from reports.schema import Alignment, AlignmentFigure, Column, Figure, LineFigure, Series
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, Term, beats, each
from reproductions.design.settings import BottleneckExperiment
from reproductions.jobs.job import Job
from reproductions.tasks.reverse_copy import CopyLab
from reproductions.verdicts.figures import At, over_seeds, score_plot
from reproductions.verdicts.judge import TENTH
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.tables import PER_WORD, WHOLE_GREEDY

_PERCENTAGES = {
    "whole_beam": "Whole, beam",
    "whole_predicted": "p^(S+1)",
    "per_word_free": "Per word, feeding itself",
    "per_word_after_error": "Per word, after its first error",
    "per_word_recent": "Last three read",
    "per_word_earlier": "All earlier",
    "per_word_ends": "At both ends",
    "per_word_middle": "In the middle half",
    "gradient_attention": "Gradient through attention",
    "gradient_recurrence": "Gradient through the recurrence",
}
_COLUMNS = {
    column.key: column
    for column in (
        PER_WORD,
        WHOLE_GREEDY,
        *(Column(key=key, label=f"{label}, %", digits=1) for key, label in _PERCENTAGES.items()),
        Column(key="recurrent_parameters", label="Recurrent parameters", digits=0),
        Column(key="parameters", label="Parameters", digits=0),
        Column(key="attention_peak", label="Peak weight"),
        Column(key="attention_offset", label="Offset of the peak"),
    )
}
_ACCURACIES = ["per_word", "whole_greedy", "whole_beam"]
# By the table's name for the arm, its length and its width.
_PUBLISHED: dict[tuple[str, int, int], dict[str, float]] = {
    ("length", 4, 64): {"per_word": 100, "whole_greedy": 100},
    ("length", 16, 64): {"per_word": 97, "whole_greedy": 57},
    ("length", 24, 64): {"per_word": 88, "whole_greedy": 4, "whole_predicted": 4},
    ("width", 24, 64): {"per_word": 85.4, "recurrent_parameters": 50_176},
    ("width", 24, 128): {"per_word": 97.2, "recurrent_parameters": 165_888},
    ("width", 24, 256): {"per_word": 99.4, "recurrent_parameters": 593_920},
    ("attention", 24, 64): {"per_word": 99.8, "parameters": 59_693, "attention_offset": 1},
}
_SOURCE = "the lecture's own runs, with a training budget that it does not state"


def _design(lab: CopyLab) -> Design:
    longest, hidden = lab.settings.data.length, lab.settings.model.hidden
    sizes = sorted({*lab.settings.experiment.lengths, longest})
    widths = [hidden, *sorted(set(lab.settings.experiment.widths) - {hidden})]
    rows: dict[str, Row] = {}

    def arm(name: str, length: int = longest, seeds: range = lab.seeds, **changes: Any) -> list[Job]:
        at_length = lab.under([f"data.length={length}"])
        return [at_length.decode([at_length.train(name, member, **changes)]) for member in seeds]

    def add(name: str, label: str, jobs: list[Job], *published_as: Any) -> None:
        rows[name] = Row(name, label, jobs, _PUBLISHED.get(published_as, {}), only_mean=True)

    # By width and length. A wider summary also gets one seed at the next two lengths, for a figure.
    crossed: dict[int, dict[int, list[Job]]] = {h: {} for h in widths}
    for s in sizes:
        seeds = lab.headline_seeds if s in (sizes[0], longest) else lab.seeds
        crossed[hidden][s] = arm(f"length {s}", s, seeds)
        add(f"length{s}", f"S = {s}, H = {hidden}", crossed[hidden][s], "length", s, hidden)
    mixed = [lab.under([f"data.shortest={sizes[0]}"]).train("mixed lengths", seed) for seed in lab.seeds]
    for s in sizes:
        outputs = [lab.under([f"data.length={s}"]).decode([model]) for model in mixed]
        add(f"mixed{s}", f"One model, at S = {s}", outputs, "length", s, hidden)
    for h in widths[1:]:
        for s in sorted(set(sizes[-3:]) - {longest}):
            crossed[h][s] = arm(f"width {h}, length {s}", s, range(1), model={"hidden": h})
        crossed[h][longest] = arm(f"width {h}", model={"hidden": h})
    for h in widths:
        add(f"hidden{h}", f"S = {longest}, H = {h}", crossed[h][longest], "width", longest, h)
    remedies: dict[str, dict[str, Any]] = {
        "attention": {"model": {"attention": True}},
        "scheduled sampling": {"training": {"sampling": "inverse-sigmoid"}},
        "bidirectional": {"model": {"bidirectional": True, "hidden": hidden + hidden % 2}},
    }
    for name, changes in remedies.items():
        label = f"S = {longest}, H = {hidden}, {name}"
        add(name.replace(" ", "-"), label, arm(name, longest, lab.seeds, **changes), name, longest, hidden)

    training = lab.settings.training
    return Design(
        rows=list(rows.values()),
        tables=_tables(sizes, longest, widths),
        claims=[replace(claim, source="lecture") for claim in _claims(rows, sizes, longest, widths)],
        figures=_figures(rows, crossed, hidden),
        departures=[
            f"The lecture states no training budget. Every arm here takes {training.steps or 1000:,} steps "
            f"of {training.batch_size} fresh strings. Accuracy keeps rising with steps, so the budget is "
            "part of the result."
        ],
    )


def _tables(sizes: list[int], longest: int, widths: list[int]) -> list[Table]:
    def table(name: str, title: str, rows: list[str], columns: list[str], note: str = "") -> Table:
        return Table(name, title, rows, [_COLUMNS[key] for key in columns], _SOURCE, note)

    lengths = [f"length{s}" for s in sizes]
    return [
        table("lengths", "Accuracy against length", lengths, _ACCURACIES, "Per word is teacher-forced."),
        table(
            "mixed",
            "One model, trained on all lengths and tested at each",
            [f"mixed{s}" for s in sizes],
            _ACCURACIES,
            "The lecture speaks of one trained model here, and elsewhere of one for each length.",
        ),
        table(
            "remedies",
            "A wider summary, or attention",
            [*(f"hidden{h}" for h in widths), "attention"],
            ["per_word", "whole_greedy", "recurrent_parameters", "parameters"],
            "For S = 24 and H = 64 the lecture gives 85.4 per word here, and 88 in its table of lengths.",
        ),
        table(
            "exposure",
            "Exposure bias: what one error costs",
            [*lengths, "scheduled-sampling"],
            ["per_word", "per_word_free", "per_word_after_error", "whole_predicted", "whole_greedy"],
            "p is the teacher-forced accuracy per word, so p^(S+1) is the share of whole strings that "
            "independent errors would leave.",
        ),
        table(
            "recency",
            "The digits that were read last",
            lengths[-2:],
            ["per_word_recent", "per_word_earlier"],
            "Teacher-forced. Published for S = 24: 92 to 98, against about 85. For S = 16: all 95 to 99.",
        ),
        table(
            "middle",
            "The middle digits under a bidirectional encoder",
            [f"length{longest}", "bidirectional"],
            ["per_word", "per_word_ends", "per_word_middle"],
            "Teacher-forced. Each direction has half of the summary's width.",
        ),
        table(
            "attention",
            "Where attention looks",
            ["attention"],
            ["attention_peak", "attention_offset", "gradient_attention", "gradient_recurrence"],
            "Means over outputs. The offset counts source positions after the digit being copied. "
            "Published: peaks of 0.78 to 0.98. The gradient is each output's on the digit that it "
            "copies, for the half of the digits that is read first.",
        ),
        table("sampling", "Scheduled sampling", [f"length{longest}", "scheduled-sampling"], _ACCURACIES),
    ]


def _exceeds(name: str, statement: str, row: Row, sides: dict[str, str], **options: Any) -> Claim:
    """A claim about two scores of one row. `sides` has their names, by their keys."""
    first, second = sides
    terms = [Term(1, row.jobs, metric=first), Term(-1, row.jobs, metric=second)]
    options.setdefault("metric", PER_WORD.key if first.startswith(PER_WORD.key) else first)
    return Claim(name, statement, terms, [row.id], compared_names=(sides[first], sides[second]), **options)


def _claims(rows: dict[str, Row], sizes: list[int], longest: int, widths: list[int]) -> list[Claim]:
    fixed, narrow, widest = rows[f"length{longest}"], rows[f"hidden{widths[0]}"], max(widths)
    searches = {"whole_beam": "the beam", "whole_greedy": "greedy search"}
    no_difference = 0 if (longest, widths[0]) == (24, 64) else None
    return [
        beats(
            "accuracy-falls-with-length",
            f"A fixed summary copies {longest} digits worse than {sizes[0]}.",
            rows[f"length{sizes[0]}"],
            fixed,
        ),
        beats(
            "one-model-falls-with-length",
            f"One model that trained on all lengths copies {longest} digits worse than {sizes[0]}.",
            rows[f"mixed{sizes[0]}"],
            rows[f"mixed{longest}"],
        ),
        beats(
            "width-helps",
            f"A summary of width {widest} beats one of {widths[0]}.",
            rows[f"hidden{widest}"] if widest > widths[0] else Row(narrow.id, narrow.label),
            narrow,
            remedy="set experiment.widths",
        ),
        beats("attention-helps", "Attention beats the fixed summary.", rows["attention"], narrow),
        # The lecture says this once, of every length. So only the longest counts as its claim.
        *(
            _exceeds(
                "beam-adds-at-most-one-point" + ("" if s == longest else f"-at-{s}"),
                f"At S = {s}, the beam adds at most one point of whole-sequence accuracy.",
                rows[f"length{s}"],
                searches,
                published=no_difference if s == longest else None,
                bounds=(None, 1),
                ours=s != longest,
            )
            for s in reversed(sizes[-2:])
        ),
        _exceeds(
            "errors-compound",
            "The decoder gets fewer digits right when it feeds itself than when it is given the true ones.",
            fixed,
            {"per_word": "given the true digits", "per_word_free": "feeding itself"},
        ),
        _exceeds(
            "accuracies-multiply",
            f"The share of whole strings is the accuracy per word to the power of {longest + 1}, to within "
            "a tenth of it.",
            fixed,
            {"whole_greedy": "whole strings", "whole_predicted": f"p^{longest + 1}"},
            published=no_difference,
            margin=TENTH,
            relative=True,
            either_way=True,
            note="The lecture's 0.88^25 = 0.04, with our margin. It supposes that errors are independent.",
        ),
        _exceeds(
            "middle-is-held-worst",
            "Under a bidirectional encoder, the digits at both ends come back better than those in the "
            "middle.",
            rows["bidirectional"],
            {"per_word_ends": "both ends", "per_word_middle": "the middle"},
        ),
        _exceeds(
            "attention-carries-the-gradient",
            "More of the gradient reaches the digits read first through attention than through the "
            "recurrence.",
            rows["attention"],
            {"gradient_attention": "through attention", "gradient_recurrence": "through the recurrence"},
        ),
        _exceeds(
            "last-words-are-held-best",
            f"At S = {longest}, the last three digits read come back better than the earlier ones.",
            fixed,
            {"per_word_recent": "the last three read", "per_word_earlier": "the earlier ones"},
        ),
        _exceeds(
            "beam-helps",
            "The beam gets more whole sequences right than greedy search.",
            fixed,
            searches,
            ours=True,
        ),
        beats(
            "scheduled-sampling-helps",
            "Scheduled sampling gets more whole sequences right than teacher forcing.",
            rows["scheduled-sampling"],
            fixed,
            metric=WHOLE_GREEDY.key,
            ours=True,
        ),
    ]


def _figures(rows: dict[str, Row], crossed: dict[int, dict[int, list[Job]]], hidden: int) -> list[Plot]:
    def points(label: str, lengths: dict[int, list[Job]], metric: str) -> dict[At, list[Job]]:
        seeds = min(map(len, lengths.values()))
        return {At(label, s, metric): lengths[s][:seeds] for s in sorted(lengths)}

    def plot(name: str, title: str, caption: str, curves: list[dict[At, list[Job]]]) -> Plot:
        parts = {at: jobs for curve in curves for at, jobs in curve.items()}
        described = {"title": title, "caption": f"{caption} A band spans the seeds."}
        return score_plot(name, parts, "seeds", x_label="Length S", y_label="Accuracy, %", **described)

    lengths, attention = crossed[hidden], each(rows["attention"].jobs)
    accuracies = [points(_COLUMNS[key].label.removesuffix(", %"), lengths, key) for key in _ACCURACIES]
    mixed = {s: each(rows[f"mixed{s}"].jobs) for s in lengths}
    shown = [*(f"length{s}" for s in list(lengths)[-2:]), *(f"hidden{h}" for h in crossed)]
    positions = {rows[name].label: rows[name].jobs for name in shown}
    positions |= {"Bidirectional": rows["bidirectional"].jobs, "Attention": attention}
    return [
        plot(
            "accuracy-by-length",
            f"Accuracy against length, H = {hidden}",
            "Each length has its own models, but for the last line, whose models trained on all lengths.",
            [*accuracies, points("Per word, one model", mixed, PER_WORD.key)],
        ),
        plot(
            "length-by-width",
            "Whole sequences against length, for each width",
            "Greedy search. The lecture says that a longer source needs a wider summary.",
            [points(f"H = {h}", by_length, WHOLE_GREEDY.key) for h, by_length in crossed.items()],
        ),
        Plot("accuracy-by-position", positions, _by_position),
        Plot("gradient-by-path", {"attention": attention}, _by_path),
        Plot("attention", {"attention": attention[0]}, _alignment),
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
