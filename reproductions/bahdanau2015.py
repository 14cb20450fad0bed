"""Bahdanau, Cho and Bengio (2015): Table 1, Figures 2 and 3, and whether a fixed summary memorises."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_modules.system_settings import ChoSettings
from reports.schema import AlignmentFigure, Column, Figure
from reproductions.experiment.config import name_of
from reproductions.experiment.design import Claim, Design, Paper, Row, Table, better
from reproductions.experiment.outcome import Outcome
from reproductions.experiment.settings import BahdanauExperiment
from reproductions.experiment.tables import CHRF, SACREBLEU, TOKENIZED
from reproductions.job import Job
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import NEWSTEST, NO_UNK, drop, published

_FIXED, _SEARCH, _CONVERGED = "rnnencdec-long", "rnnsearch-long", "rnnsearch-converged"
_TABLE_1 = {
    "rnnencdec-short": ("RNNencdec, short", published(13.93, 24.19)),
    "rnnsearch-short": ("RNNsearch, short", published(21.50, 31.44)),
    _FIXED: ("RNNencdec, long", published(17.82, 26.71)),
    _SEARCH: ("RNNsearch, long", published(26.75, 34.16)),
    _CONVERGED: ("RNNsearch, long, with more updates", published(28.45, 36.15)),
}
_LONGER = 2.3  # Table 2 gives the converged model this many times the updates of RNNsearch-50
_VALIDATIONS_TO_CONVERGE = 14
_MEMORISATION = [
    Column(key="bleu_training", label="Tokenised BLEU on training pairs"),
    TOKENIZED,
    Column(key="copied", label="Copied from training, %", digits=1),
]
_PANELS = 4
_PANEL_TOKENS = range(9, 21)


def train(lab: TextLab, member: int, name: str = _SEARCH) -> Job:
    experiment, length = lab.settings.experiment, "short" if name.endswith("short") else "long"
    training = _budget(lab, name) | {
        "max_words": getattr(experiment, f"{length}_words"),
        "length_share": getattr(experiment, f"{length}_share"),
    }
    if name.startswith("rnnencdec"):
        shape = {
            key: getattr(lab.settings.model, key) for key in ("embedding", "hidden", "maxout", "dropout")
        }
        settings = replace(lab.settings, model=ChoSettings(**shape, z_keeps=False))
        lab = replace(lab, paper=replace(lab.paper, system="cho"), settings=settings)
    return lab.train(name, member, training=training)


def _budget(lab: TextLab, name: str) -> dict[str, Any]:
    """Table 2's updates, or equally many for every row, so that short sentences do not also mean fewer."""
    training, experiment, budget = lab.settings.training, lab.settings.experiment, dict[str, Any]()
    if name == _CONVERGED:
        budget = {
            "epochs": _LONGER * training.epochs,
            "steps": training.steps and round(_LONGER * training.steps),
            "max_steps": training.max_steps and round(_LONGER * training.max_steps),
            "patience": experiment.patience,
            "validations": max(training.validations, _VALIDATIONS_TO_CONVERGE),
        }
    if training.steps:
        return budget
    if experiment.updates and not {"training.epochs", "training.max_steps"} & set(
        map(name_of, lab.overrides)
    ):
        return budget | {"steps": experiment.updates[list(_TABLE_1).index(name)]}
    return budget | {"count_all_pairs": True}


def _design(lab: TextLab) -> Design:
    seeds = {_FIXED: lab.headline_seeds, _SEARCH: lab.headline_seeds}
    seeds[_CONVERGED] = range(bool(lab.settings.experiment.patience))
    models = {name: [train(lab, member, name) for member in seeds.get(name, lab.seeds)] for name in _TABLE_1}

    def decoded(name: str, **search: Any) -> list[Job]:
        return [lab.decode([m], keep_attention=name.startswith("rnnsearch"), **search) for m in models[name]]

    outputs = {name: decoded(name) for name in _TABLE_1}
    search, fixed = outputs[_SEARCH], outputs[_FIXED]
    recalled = {name: list(map(lab.memorisation, outputs[name])) for name in (_FIXED, _SEARCH)}

    def row(name: str) -> Row:
        label, values = _TABLE_1[name]
        borrowed = {NO_UNK.key: decoded(name, allow_unknown=False)}
        borrowed |= dict.fromkeys(("bleu_training", "copied"), recalled.get(name, []))
        note = partial(_trained_on, models[name][0]) if models[name] else "Needs experiment.patience."
        return Row(name, label, outputs[name], values, note, borrowed, shared.BY_LENGTH)

    def figures(outcome: Outcome) -> list[Figure]:
        systems = {_TABLE_1[name][0]: jobs for name, jobs in outputs.items() if name != _CONVERGED}
        caption = "Figure 2. Published: RNNsearch-50 stays level up to 60 words, and RNNencdec collapses."
        return [shared.bleu_by_length(outcome, systems, caption), _alignments(outcome, search[0])]

    equal_updates = len({lab.models[models[name][0]].steps for name in _TABLE_1 if name != _CONVERGED}) == 1
    published_on = f"{NEWSTEST}, where short and long are 30 and 50 tokens"
    return Design(
        rows=[*map(row, _TABLE_1), Row("phrase-based", "Moses", None, published(33.30, 35.63))],
        tables=[
            Table(
                "table1",
                "Table 1: with and without attention",
                [*_TABLE_1, "phrase-based"],
                [TOKENIZED, NO_UNK, SACREBLEU, CHRF],
                published_on,
                shared.no_unk_note,
            ),
            Table(
                "lengths",
                "Tokenised BLEU on short and on long sentences",
                [_FIXED, _SEARCH],
                shared.LENGTH_COLUMNS,
                published_on,
                shared.length_ranges,
            ),
            Table(
                "memorisation",
                "Memorisation: a fixed summary against attention",
                [_FIXED, _SEARCH],
                _MEMORISATION,
                published_on,
                "The first column is of up to 1,000 pairs that the model trained on, and the others are of "
                "the held-out sentences. A copied output is, letter for letter, a training pair's target.",
            ),
        ],
        claims=[
            Claim(
                "attention-helps",
                "Attention beats the fixed summary.",
                better(search, fixed),
                [_SEARCH, _FIXED],
                26.75 - 17.82,
            ),
            Claim(
                "attention-helps-more-on-long",
                "From short to long sentences, the fixed summary loses more than attention does.",
                [*drop(fixed), *drop(search, -1)],
                [_FIXED, _SEARCH],
                compared_names=("RNNencdec's drop", "RNNsearch's drop"),
                note=shared.length_ranges,
            ),
            Claim(
                "short-attention-beats-long-summary",
                "RNNsearch trained on short sentences beats RNNencdec trained on long ones.",
                better(outputs["rnnsearch-short"], fixed),
                ["rnnsearch-short", _FIXED],
                21.50 - 17.82,
            ),
            Claim(
                "long-training-helps",
                "RNNsearch gains from training on longer sentences.",
                better(search, outputs["rnnsearch-short"]),
                [_SEARCH, "rnnsearch-short"],
                26.75 - 21.50,
            ),
            Claim(
                "fixed-summary-memorises",
                "The fixed summary repeats a whole training sentence more often than attention does.",
                better(recalled[_FIXED], recalled[_SEARCH]),
                [_FIXED, _SEARCH],
                metric="copied",
                note="From a reader's note on the paper, which gives no figure.",
            ),
        ],
        figures=figures,
        first=[fixed[0], search[0]],
        departures=[
            *["The first four models take equally many updates. The paper's took about equally many hours."]
            * equal_updates,
            "The pairs are shuffled anew every epoch. The paper shuffled once.",
            "The paper states no beam width or length normalisation; those here are ours.",
        ],
    )


def _trained_on(model: Job, outcome: Outcome) -> str:
    result = outcome.result(model)
    limit = f" of length up to {result['max_words']}" if result["max_words"] else ""
    return f"Trained on {result['pairs']:,} pairs{limit}, for {result['steps']:,} updates."


def _alignments(outcome: Outcome, job: Job) -> AlignmentFigure:
    stored = [alignment for alignment in outcome.alignments(job) if alignment.source]
    legible = [one for one in stored if len(one.source) in _PANEL_TOKENS and len(one.target) in _PANEL_TOKENS]
    chosen = legible or stored
    return AlignmentFigure(
        id="alignments",
        title="Alignments of RNNsearch",
        caption="Figure 3. The weight that each output gives each source token, in sentences of legible "
        "length that were drawn at random.",
        panels=[chosen[index] for index in np.random.default_rng(0).permutation(len(chosen))[:_PANELS]],
    )


PAPER = Paper(
    name="bahdanau2015",
    title="Neural Machine Translation by Jointly Learning to Align and Translate",
    citation="Bahdanau, Cho and Bengio (2015), arXiv:1409.0473",
    system="bahdanau",
    config="bahdanau2015",
    experiment=BahdanauExperiment,
    design=_design,
    main_model=train,
    varies=("training.max_words", "training.length_share"),
)
