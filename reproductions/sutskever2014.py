"""Sutskever, Vinyals and Le (2014): Tables 1 and 2, and Figures 2 and 3."""

from dataclasses import replace
from functools import partial

from reports.schema import Column
from reproductions.design.design import (
    Claim,
    Design,
    Jobs,
    Paper,
    Plot,
    Row,
    Table,
    Term,
    beats,
    better,
    each,
)
from reproductions.design.settings import RescoringExperiment
from reproductions.jobs.job import Job
from reproductions.tasks.grid import with_grid
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.lengths import kept_claim, with_joined_test
from reproductions.tasks.translation.presentation import ADD_BASELINE, NEWSTEST, NOVEL, PERPLEXITY, published
from reproductions.verdicts.figures import At, score_plot
from reproductions.verdicts.judge import TENTH
from reproductions.verdicts.outcome import OnSubsets, Outcome
from reproductions.verdicts.tables import CHRF, SACREBLEU, TOKENIZED

FORWARD, REVERSED = "forward-beam12", "reversed-beam12"
ENSEMBLE, BASELINE = "ensemble5-beam12", "phrase-based"
_TABLE_1_NOTE = (
    "Perplexity is that of each source's first reference, for each token of the model's own vocabulary. "
    "The published perplexities are from the paper's section 3.3."
)
_HOW_CHOSEN = (
    "The initial weights were chosen by the reversed model's validation score, which may favour it. "
    "SGD is the default because it is the paper's, and because reversal's gain showed under it."
)
_WINDOWS = {"random": 1, "window": 20, "sorted": None}


def reversed_model(lab: TextLab, member: int) -> Job:
    return lab.train("reversed" if lab.settings.model.reverse_source else "forward", member)


def _design(lab: TextLab) -> Design:
    experiment = lab.settings.experiment
    # The first five reversed models are there for the ensemble. Any more are for claims on both sides.
    forward_seeds = lab.headline_seeds if experiment.seeds > 5 else range(experiment.headline_seeds)
    forward = [lab.train("forward", seed, model={"reverse_source": False}) for seed in forward_seeds]
    models = [reversed_model(lab, seed) for seed in lab.headline_seeds]
    fives = [models[first : first + 5] for first in range(0, len(models) - 4, 5)]
    on_novel = {NOVEL.key: OnSubsets(TOKENIZED.key, [shared.novel])} if lab.grouping else {}

    def row(name: str, label: str, jobs: Jobs, bleu: float) -> Row:
        return Row(name, label, jobs, published(bleu), derived=shared.BY_LENGTH | on_novel)

    def single(name: str, seeds: list[Job], bleu: float, perplexity: float) -> Row:
        outputs = [lab.decode([model], 12) for model in seeds]
        return replace(
            row(f"{name}-beam12", f"Single {name} LSTM, beam 12", outputs, bleu),
            published=published(bleu) | {PERPLEXITY.key: perplexity},
            borrowed={PERPLEXITY.key: [lab.likelihood(output) for output in outputs]},
        )

    def five(beam: int, bleu: float) -> Row:
        outputs = [lab.decode(members, beam) for members in fives]
        return row(f"ensemble5-beam{beam}", f"5 reversed LSTMs, beam {beam}", outputs, bleu)

    baseline = row(BASELINE, "Phrase-based baseline", lab.phrase_based(), 33.30)
    best = row("best-2014", "Best WMT'14 system", None, 37.0)
    table1 = [
        baseline,
        single("forward", forward, 26.17, 5.8),
        single("reversed", models, 30.59, 4.7),
        five(1, 33.00),
        row("ensemble2-beam12", "2 reversed LSTMs, beam 12", lab.ensemble(models, 2, 12), 33.27),
        five(2, 34.50),
        five(12, 34.81),
        best,
    ]
    by_one = [lab.rescored([model]) for model in models[:3]]
    rescored = row("rescored-reversed", "Rescored by a reversed LSTM", by_one[0], 35.85)
    without_source, uses_the_source = shared.source_control(rescored)
    table2 = [
        baseline,
        row("rescored-forward", "Rescored by a forward LSTM", lab.rescored(forward[:1]), 35.61),
        rescored,
        without_source,
        row("rescored-ensemble5", "Rescored by 5 reversed LSTMs", [lab.rescored(m) for m in fives], 36.5),
        best,
        Row("oracle", "Oracle of the lists", lab.oracle(), published(45), "Published as about 45."),
    ]
    rows = {row.id: row for row in [*table1, *table2]}
    padding_rows, padding_table = _padding(lab)
    design = Design(
        rows=[*rows.values(), *padding_rows],
        tables=[
            Table(
                "table1",
                "Table 1: translating directly",
                [row.id for row in table1],
                [TOKENIZED, *([NOVEL] if on_novel else []), SACREBLEU, CHRF, PERPLEXITY],
                NEWSTEST,
                lambda outcome: f"{_TABLE_1_NOTE} {shared.novel_note(outcome) if on_novel else ''}".strip(),
            ),
            Table(
                "table2",
                "Table 2: rescoring n-best lists",
                [row.id for row in table2],
                published_on=NEWSTEST,
                note="" if baseline.jobs else shared.WITHOUT_LISTS,
            ),
            shared.length_table("slopes", [FORWARD, REVERSED, "ensemble5-beam1", ENSEMBLE, BASELINE]),
            padding_table,
        ],
        claims=[*_table_claims(lab, rows, by_one), uses_the_source, *_length_claims(lab, rows)],
        figures=_figures(lab, rows, models[0]),
        first=[each(rows[name].jobs)[0] for name in (FORWARD, REVERSED)],
        departures=[
            "The LSTM cells have no peepholes. The paper cites a formulation that has them.",
            "The paper does not say how ensembles combine. Ours average probabilities.",
            *([_HOW_CHOSEN] if lab.settings.training.init == "deep-lstm" else []),
            *shared.baseline_departures(lab, " with 1,000"),
        ],
    )
    design = with_joined_test(design, lab, [FORWARD, REVERSED, ENSEMBLE, BASELINE])
    return with_grid(design, lab, models[:5])


def _table_claims(lab: TextLab, rows: dict[str, Row], rescored_by_one: Jobs) -> list[Claim]:
    def beats_baseline(name: str, statement: str, winner: str, spread: Jobs) -> Claim:
        """A lone ensemble, against a system without seeds, borrows the `spread` of its members."""
        claim = beats(name, statement, rows[winner], rows[BASELINE], remedy=_baseline_remedy(rows))
        return replace(claim, terms=[*claim.terms, Term(0, spread)])

    forward, single = rows[FORWARD], rows[REVERSED]
    greedy, narrow, wide = (rows[f"ensemble5-beam{beam}"] for beam in (1, 2, 12))
    passes = beats_baseline(
        "beats-phrase-based", "The ensemble beats a phrase-based system.", ENSEMBLE, single.jobs
    )
    passes_on_novel = replace(
        passes,
        id="beats-phrase-based-on-novel",
        statement="On the novel sources, the ensemble beats a phrase-based system.",
        terms=[replace(term, subset=shared.novel) for term in passes.terms],
        published=None,
        note=shared.novel_note,
    )
    rescoring = "Rescoring with the ensemble improves the phrase-based system."
    return [
        beats("reversal-helps", "Reversing the source improves translation.", single, forward),
        Claim(
            "reversal-lowers-perplexity",
            "Reversing the source lowers the perplexity.",
            better(forward.borrowed[PERPLEXITY.key], single.borrowed[PERPLEXITY.key]),
            [FORWARD, REVERSED],
            5.8 - 4.7,
            metric=PERPLEXITY.key,
        ),
        beats("ensembles-help", "An ensemble of five beats a single model.", wide, single),
        beats("beam-helps", "Beam 12 beats greedy search.", wide, greedy),
        Claim(
            "beam2-gives-most",
            "Widening the beam from 1 to 2 gains more than widening it from 2 to 12.",
            [*better(narrow.jobs, greedy.jobs), *better(narrow.jobs, wide.jobs)],
            [greedy.id, narrow.id, wide.id],
            (34.50 - 33.00) - (34.81 - 34.50),
            compared_names=("the gain from 1 to 2", "the gain from 2 to 12"),
        ),
        passes,
        *([passes_on_novel] if lab.grouping else []),
        beats_baseline("rescoring-helps", rescoring, "rescored-ensemble5", rescored_by_one),
    ]


def _baseline_remedy(rows: dict[str, Row]) -> str:
    return ADD_BASELINE if rows[ENSEMBLE].jobs else Claim.remedy


def _length_claims(lab: TextLab, rows: dict[str, Row]) -> list[Claim]:
    def little_loss(name: str, sentences: str, over: int | None, note: str) -> Claim:
        return kept_claim(
            lab,
            name,
            f"On {sentences}, the ensemble keeps at least nine tenths of the share of BLEU that a "
            "phrase-based system keeps.",
            [rows[ENSEMBLE], rows[BASELINE], rows[REVERSED]],
            over=over,
            note=f"{note} The margin is ours.",
            margin=TENTH,
            relative=True,
            remedy=_baseline_remedy(rows),
        )

    minor = "Published, read off the plot: the LSTM falls from 36.4 to 34.3, which the paper calls minor."
    return [
        little_loss(
            "long-sentences-do-not-suffer", "long sentences", None, "The paper calls its curve level."
        ),
        little_loss("over-35-words-suffer-little", "sentences of over 35 words", 35, minor),
        kept_claim(
            lab,
            "reversal-helps-long-most",
            "Reversal raises the share of BLEU that long sentences keep.",
            [rows[REVERSED], rows[FORWARD]],
            note="The lecture says that reversal leaves it.",
        ),
    ]


def _figures(lab: TextLab, rows: dict[str, Row], model: Job) -> list[Plot]:
    labels = {FORWARD: "Forward", REVERSED: "Reversed", ENSEMBLE: "5 reversed", BASELINE: "Phrase-based"}
    systems = {label: rows[name].jobs for name, label in labels.items()}
    rarity = "Figure 3, right. Published, read off the plot: the LSTM falls from 38.6 to 28.8."
    return [
        *([_work_plot(lab.models[model].steps, rows)] if rows[BASELINE].jobs else []),
        shared.bleu_by_length(systems, "Figure 3, left. Published: no loss below 35 words."),
        shared.bleu_by_rarity(systems, rarity),
        *shared.summary_plots(lab, model),
    ]


def _work_plot(steps: int, rows: dict[str, Row]) -> Plot:
    sizes = {1: REVERSED, 2: "ensemble2-beam12", 5: ENSEMBLE}
    curves = {"Reversed LSTMs": sizes, "Phrase-based": dict.fromkeys((1, 5), BASELINE)}
    points = {
        At(curve, size * steps, TOKENIZED.key): rows[name].jobs
        for curve, names in curves.items()
        for size, name in names.items()
    }
    return score_plot(
        "bleu-by-training-work",
        points,
        "interval",
        title="BLEU against training work",
        caption=f"From a single model of {steps:,} updates to the ensemble of five, at beam 12, with 95% "
        "intervals. The phrase-based system takes no updates.",
        x_label="Updates, summed over the ensemble's members",
        y_label=TOKENIZED.label,
    )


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
