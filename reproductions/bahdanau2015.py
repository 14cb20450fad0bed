"""Bahdanau, Cho and Bengio (2015): Table 1, Figures 2 and 3."""

from dataclasses import asdict
from functools import partial

import numpy as np

from reports.schema import AlignmentFigure, Figure, Table
from reproductions.experiment.design import Design, Entry, Finding, Paper, Term, better
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import BahdanauExperiment, ChoModel
from reproductions.runner import Job
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import (
    CHRF,
    NEWSTEST,
    NO_UNK,
    SACREBLEU,
    TOKENIZED,
    published,
)

_TABLE_1 = {
    "rnnencdec-short": ("RNNencdec, short", published(13.93, 24.19)),
    "rnnsearch-short": ("RNNsearch, short", published(21.50, 31.44)),
    "rnnencdec-long": ("RNNencdec, long", published(17.82, 26.71)),
    "rnnsearch-long": ("RNNsearch, long", published(26.75, 34.16)),
}
_PANELS = 4
_PANEL_TOKENS = range(9, 21)


def train(lab: TextLab, member: int, name: str = "rnnsearch-long") -> Job:
    network, _, length = name.partition("-")
    experiment, model = lab.settings.experiment, lab.settings.model
    limits = {
        "max_words": getattr(experiment, f"{length}_words"),
        "length_share": getattr(experiment, f"{length}_share"),
    }
    if network == "rnnsearch":
        return lab.train(name, member, training=limits)
    shape = {key: getattr(model, key) for key in ("embedding", "hidden", "maxout", "dropout")}
    return lab.train(
        name, member, system="cho", model=asdict(ChoModel(**shape, z_keeps=False)), training=limits
    )


def _design(lab: TextLab) -> Design:
    models = {name: [train(lab, member, name) for member in lab.seeds] for name in _TABLE_1}
    outputs = {
        name: [lab.decode([model], keep_attention=name.startswith("rnnsearch")) for model in own]
        for name, own in models.items()
    }
    search, fixed = outputs["rnnsearch-long"], outputs["rnnencdec-long"]

    def row(name: str) -> Entry:
        label, values = _TABLE_1[name]
        barred = lab.decode(
            models[name][:1], keep_attention=name.startswith("rnnsearch"), allow_unknown=False
        )
        return Entry(
            name, label, outputs[name][0], values, partial(_limit, models[name][0]), {NO_UNK.key: barred}
        )

    def figures(outcome: Outcome) -> list[Figure]:
        systems = {_TABLE_1[name][0]: jobs[0] for name, jobs in outputs.items()}
        caption = "Figure 2. Published: RNNsearch-50 stays level up to 60 words, and RNNencdec collapses."
        return [shared.bleu_by_length(outcome, systems, caption), _alignments(outcome, search[0])]

    return Design(
        rows=[
            *map(row, _TABLE_1),
            Entry("rnnsearch-converged", "RNNsearch, long, until convergence", None, published(28.45, 36.15)),
            Entry("phrase-based", "Moses", None, published(33.30, 35.63)),
        ],
        tables=[
            Table(
                id="table1",
                title="Table 1: with and without attention",
                columns=[TOKENIZED, NO_UNK, SACREBLEU, CHRF],
                rows=[*_TABLE_1, "rnnsearch-converged", "phrase-based"],
                published_on=f"{NEWSTEST}, where short and long are 30 and 50 words",
                note=shared.no_unk_note(lab),
            )
        ],
        claims=[
            Finding(
                "attention-helps",
                "Attention beats the fixed summary.",
                better(search, fixed),
                ["rnnsearch-long", "rnnencdec-long"],
                26.75 - 17.82,
            ),
            Finding(
                "attention-helps-more-on-long",
                "Attention gains more on the longest third of the sentences than on the shortest third.",
                [
                    Term(1, search, shared.longest_third),
                    Term(-1, fixed, shared.longest_third),
                    Term(-1, search, shared.shortest_third),
                    Term(1, fixed, shared.shortest_third),
                ],
                ["rnnsearch-long", "rnnencdec-long"],
            ),
            Finding(
                "short-attention-beats-long-summary",
                "RNNsearch trained on short sentences beats RNNencdec trained on long ones.",
                better(outputs["rnnsearch-short"], fixed),
                ["rnnsearch-short", "rnnencdec-long"],
                21.50 - 17.82,
            ),
            Finding(
                "long-training-helps",
                "RNNsearch gains from training on longer sentences.",
                better(search, outputs["rnnsearch-short"]),
                ["rnnsearch-long", "rnnsearch-short"],
                26.75 - 21.50,
            ),
        ],
        figures=figures,
        departures=[
            "All four models train for equally many epochs. The paper's trained for about equally many "
            "hours, "
            "which gave 2.2 to 6.4 epochs.",
            "The pairs are shuffled anew every epoch. The paper shuffled once.",
            "The paper states no beam width or length normalisation; those here are ours.",
        ],
    )


def _limit(model: Job, outcome: Outcome) -> str:
    result = outcome.result(model)
    limit = f" of up to {result['max_words']} words" if result["max_words"] else ""
    return f"Trained on {result['pairs']:,} pairs{limit}."


def _alignments(outcome: Outcome, job: Job) -> AlignmentFigure:
    stored = [alignment for alignment in outcome.alignments(job) if alignment.source]
    legible = [one for one in stored if len(one.source) in _PANEL_TOKENS and len(one.target) in _PANEL_TOKENS]
    chosen = legible or stored
    return AlignmentFigure(
        id="alignments",
        title="Alignments of RNNsearch",
        caption="Figure 3. Four sentences of legible length, drawn at random: the weight that each output "
        "gives each source token.",
        panels=[chosen[index] for index in np.random.default_rng(0).permutation(len(chosen))[:_PANELS]],
    )


PAPER = Paper(
    name="bahdanau2015",
    title="Neural Machine Translation by Jointly Learning to Align and Translate",
    citation="Bahdanau, Cho and Bengio (2015), arXiv:1409.0473",
    task="translation",
    system="bahdanau",
    experiment=BahdanauExperiment,
    design=_design,
    main_model=train,
    varies=("training.max_words", "training.length_share"),
)
