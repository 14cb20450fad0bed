"""Sutskever, Vinyals and Le (2014): Tables 1 and 2, Figures 2 and 3, and the lecture's remarks on them."""

from dataclasses import dataclass, replace
from functools import partial

from reports.schema import Column, Figure
from reproductions.design.design import Claim, Design, Jobs, Paper, Row, Table, Term, better
from reproductions.design.settings import RescoringExperiment
from reproductions.jobs.job import Job
from reproductions.scoring.evidence import KEPT_ON_SUBSET
from reproductions.tasks.grid import grid
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import (
    KEPT_MARGIN,
    LONG_WORDS,
    RUN_LENGTH,
    kept_on_long,
    natural_note,
    with_joined_test,
)
from reproductions.tasks.translation.presentation import ADD_BASELINE, NEWSTEST, PERPLEXITY, published
from reproductions.tasks.translation.summaries import probes, projections
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.tables import CHRF, SACREBLEU, TOKENIZED

_WINDOWS = {"random": 1, "window": 20, "sorted": None}


def reversed_model(lab: TextLab, member: int) -> Job:
    return lab.train("reversed" if lab.settings.model.reverse_source else "forward", member)


@dataclass
class _Outputs:
    """The jobs behind the rows. A list has one for each seed."""

    forward: list[Job]
    reversed: list[Job]
    forward_perplexity: list[Job]
    reversed_perplexity: list[Job]
    five: dict[int, list[Job]]  # by beam width, with an ensemble for each five seeds
    baseline: Job | None
    rescored: list[Job | None]
    rescored_by_one: list[Job | None]


def _design(lab: TextLab) -> Design:
    experiment = lab.settings.experiment
    # The first five reversed models are there for the ensemble. Any more are for claims on both sides.
    forward_seeds = lab.headline_seeds if experiment.seeds > 5 else range(experiment.headline_seeds)
    forward_models = [lab.train("forward", seed, model={"reverse_source": False}) for seed in forward_seeds]
    models = [reversed_model(lab, seed) for seed in lab.headline_seeds]
    forward = [lab.decode([model], 12) for model in forward_models]
    backward = [lab.decode([model], 12) for model in models]
    fives = [models[first : first + 5] for first in range(0, len(models) - 4, 5)]
    out = _Outputs(
        forward,
        backward,
        [lab.likelihood(output) for output in forward],
        [lab.likelihood(output) for output in backward],
        {beam: [lab.decode(five, beam) for five in fives] for beam in (1, 2, 12)},
        lab.phrase_based(),
        [lab.rescored(five) for five in fives],
        [lab.rescored([model]) for model in models[:3]],
    )

    def table_row(name: str, label: str, jobs: Jobs, bleu: float) -> Row:
        return Row(name, label, jobs, published(bleu), derived=shared.BY_LENGTH)

    def single(name: str, jobs: list[Job], bleu: float, perplexity: float, weighed: list[Job]) -> Row:
        plain = table_row(f"{name}-beam12", f"Single {name} LSTM, beam 12", jobs, bleu)
        values = published(bleu) | {PERPLEXITY.key: perplexity}
        return replace(plain, published=values, borrowed={PERPLEXITY.key: weighed})

    phrase_based = table_row("phrase-based", "Phrase-based baseline", out.baseline, 33.30)
    best = table_row("best-2014", "Best WMT'14 system", None, 37.0)
    table1 = [
        phrase_based,
        single("forward", forward, 26.17, 5.8, out.forward_perplexity),
        single("reversed", backward, 30.59, 4.7, out.reversed_perplexity),
        table_row("ensemble5-beam1", "5 reversed LSTMs, beam 1", out.five[1], 33.00),
        table_row("ensemble2-beam12", "2 reversed LSTMs, beam 12", lab.ensemble(models, 2, 12), 33.27),
        table_row("ensemble5-beam2", "5 reversed LSTMs, beam 2", out.five[2], 34.50),
        table_row("ensemble5-beam12", "5 reversed LSTMs, beam 12", out.five[12], 34.81),
        best,
    ]
    table2 = [
        phrase_based,
        table_row("rescored-forward", "Rescored by a forward LSTM", lab.rescored(forward_models[:1]), 35.61),
        table_row("rescored-reversed", "Rescored by a reversed LSTM", lab.rescored(models[:1]), 35.85),
        table_row("rescored-ensemble5", "Rescored by 5 reversed LSTMs", out.rescored, 36.5),
        best,
        Row("oracle", "Oracle of the lists", lab.oracle(), published(45), "Published as about 45."),
    ]
    rows = {row.id: row for row in [*table1, *table2]}
    cells, grid_table = grid(lab, models, (1, 2, 5), (1, 2, 12))
    for cell in cells:
        rows[cell.id] = replace(rows.get(cell.id, cell), alpha=cell.alpha)
    padding_rows, padding_table = _padding(lab)
    groups = probes(lab)
    summaries = lab.summaries(models[0], groups) if groups else None

    def figures(outcome: Outcome) -> list[Figure]:
        systems: dict[str, Jobs] = {
            "Forward": forward,
            "Reversed": backward,
            "5 reversed": out.five[12],
            "Phrase-based": out.baseline,
        }
        rarity = "Figure 3, right. Published, read off the plot: the LSTM falls from 38.6 to 28.8."
        return [
            shared.bleu_by_length(outcome, systems, "Figure 3, left. Published: no loss below 35 words."),
            shared.bleu_by_rarity(outcome, systems, rarity),
            *(projections(groups, outcome.result(summaries)["points"]) if summaries else ()),
        ]

    design = Design(
        rows=[*rows.values(), *padding_rows],
        tables=[
            Table(
                "table1",
                "Table 1: translating directly",
                [row.id for row in table1],
                [TOKENIZED, SACREBLEU, CHRF, PERPLEXITY],
                NEWSTEST,
                "A single model is the first seed's. Perplexity is that of the references, for each token of "
                "the model's own vocabulary. The published perplexities are from the paper's section 3.3.",
            ),
            Table(
                "table2",
                "Table 2: rescoring n-best lists",
                [row.id for row in table2],
                published_on=NEWSTEST,
                note="" if out.baseline else shared.WITHOUT_LISTS,
            ),
            grid_table,
            Table(
                "slopes",
                "Level against slope: tokenised BLEU on short and on long sentences",
                ["forward-beam12", "reversed-beam12", "ensemble5-beam1", "ensemble5-beam12", "phrase-based"],
                shared.LENGTH_COLUMNS,
                NEWSTEST,
                shared.length_ranges,
            ),
            padding_table,
        ],
        claims=[*_table_claims(out), *_length_claims(out)],
        figures=figures,
        further_jobs=[summaries] if summaries else [],
        first=[forward[0], backward[0]],
        departures=[
            "The LSTM cells have no peepholes. The paper cites a formulation that has them.",
            "The paper does not say how ensembles combine. Ours average probabilities.",
            *_how_the_recipe_was_chosen(lab),
            *shared.baseline_departures(lab, " with 1,000"),
        ],
    )
    return with_joined_test(design, lab, ["forward-beam12", "reversed-beam12", "ensemble5-beam12"])


def _how_the_recipe_was_chosen(lab: TextLab) -> list[str]:
    if lab.settings.training.init != "deep-lstm":
        return []
    return [
        "The initial weights were chosen by the reversed model's validation score, which may favour it. "
        "SGD is the default because it is the paper's, and because reversal's gain showed under it."
    ]


def _table_claims(out: _Outputs) -> list[Claim]:
    five = out.five
    spread = Term(0, out.reversed)  # a lone ensemble borrows its members' spread over seeds
    return [
        Claim(
            "reversal-helps",
            "Reversing the source improves translation.",
            better(out.reversed, out.forward),
            ["reversed-beam12", "forward-beam12"],
            30.59 - 26.17,
        ),
        Claim(
            "reversal-lowers-perplexity",
            "Reversing the source lowers the perplexity.",
            better(out.forward_perplexity, out.reversed_perplexity),
            ["forward-beam12", "reversed-beam12"],
            5.8 - 4.7,
            metric=PERPLEXITY.key,
        ),
        Claim(
            "ensembles-help",
            "An ensemble of five beats a single model.",
            better(five[12], out.reversed),
            ["ensemble5-beam12", "reversed-beam12"],
            34.81 - 30.59,
        ),
        Claim(
            "beam-helps",
            "Beam 12 beats greedy search.",
            better(five[12], five[1]),
            ["ensemble5-beam12", "ensemble5-beam1"],
            34.81 - 33.00,
        ),
        Claim(
            "beam2-gives-most",
            "Widening the beam from 1 to 2 gains more than widening it from 2 to 12.",
            [*better(five[2], five[1]), *better(five[2], five[12])],
            ["ensemble5-beam1", "ensemble5-beam2", "ensemble5-beam12"],
            (34.50 - 33.00) - (34.81 - 34.50),
            compared_names=("the gain from 1 to 2", "the gain from 2 to 12"),
        ),
        Claim(
            "beats-phrase-based",
            "The ensemble beats a phrase-based system.",
            [*better(five[12], out.baseline), spread],
            ["ensemble5-beam12", "phrase-based"],
            34.81 - 33.30,
            remedy=ADD_BASELINE if five[12] else "",
        ),
        Claim(
            "rescoring-helps",
            "Rescoring with the ensemble improves the phrase-based system.",
            [*better(out.rescored, out.baseline), Term(0, out.rescored_by_one)],
            ["rescored-ensemble5", "phrase-based"],
            36.5 - 33.30,
            remedy=ADD_BASELINE if five[12] else "",
        ),
    ]


def _length_claims(out: _Outputs) -> list[Claim]:
    ensemble = out.five[12]

    def little_loss(name: str, words: int, published_note: str) -> Claim:
        return Claim(
            name,
            f"On sentences of over {words} words, the ensemble keeps at most {KEPT_MARGIN} points less of "
            "its BLEU than a phrase-based system does.",
            [
                kept_on_long(ensemble, 1, words),
                kept_on_long(out.baseline, -1, words),
                kept_on_long(out.reversed, 0, words),
            ],
            ["ensemble5-beam12", "phrase-based"],
            metric=KEPT_ON_SUBSET,
            margin=KEPT_MARGIN,
            note=lambda outcome: f"{natural_note(outcome, words)} {published_note} The margin is ours.",
            remedy=ADD_BASELINE if ensemble else "",
            tested_by=RUN_LENGTH,
        )

    def same_slope(name: str, what: str, changed: Jobs, before: Jobs, rows: list[str]) -> Claim:
        return Claim(
            f"{name}-leaves-the-slope",
            f"{what} leaves the share of BLEU that long sentences keep as it was, to within {KEPT_MARGIN} "
            "points.",
            [kept_on_long(changed), kept_on_long(before, -1)],
            rows,
            metric=KEPT_ON_SUBSET,
            margin=KEPT_MARGIN,
            either_way=True,
            source="lecture",
            note=lambda outcome: f"The margin is ours. {natural_note(outcome)}",
            tested_by=RUN_LENGTH,
        )

    return [
        little_loss("long-sentences-do-not-suffer", LONG_WORDS, "The paper calls its curve level."),
        little_loss(
            "over-35-words-suffer-little",
            35,
            "Published, read off the plot: the LSTM falls from 36.4 to 34.3, which the paper calls minor.",
        ),
        same_slope("reversal", "Reversal", out.reversed, out.forward, ["reversed-beam12", "forward-beam12"]),
        same_slope(
            "ensemble", "An ensemble", ensemble, out.reversed, ["ensemble5-beam12", "reversed-beam12"]
        ),
        same_slope("beam", "A wider beam", ensemble, out.five[1], ["ensemble5-beam12", "ensemble5-beam1"]),
    ]


def _padding(lab: TextLab) -> tuple[list[Row], Table]:
    job = lab.padding(list(_WINDOWS.values()))
    labels = ("Random batches", "Sorted in windows of 20 batches", "Sorted over the whole epoch")

    def waste(place: int, outcome: Outcome, job: Job) -> float:
        return outcome.result(job)["waste"][place]

    rows = [
        Row(f"batches-{name}", label, job, derived={"padding": partial(waste, place)})
        for place, (name, label) in enumerate(zip(_WINDOWS, labels, strict=True))
    ]
    column = Column(key="padding", label="Padding, %", digits=1)
    note = "The share of both sides' positions that hold padding."
    return rows, Table("padding", "Batches of similar length", [row.id for row in rows], [column], note=note)


PAPER = Paper(
    name="sutskever2014",
    title="Sequence to Sequence Learning with Neural Networks",
    citation="Sutskever, Vinyals and Le (2014), arXiv:1409.3215",
    system="sutskever",
    config="sutskever2014",
    experiment=RescoringExperiment,
    design=_design,
    main_model=reversed_model,
    has_baseline=True,
    varies=("model.reverse_source", "decoding.beam"),
)
