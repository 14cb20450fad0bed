"""Bahdanau, Cho and Bengio (2015): Table 1, Figures 2 and 3, and whether a fixed summary memorises."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lightning_modules.settings import ChoSettings
from reports.schema import AlignmentFigure
from reproductions.design.config import name_of
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, Term, beats, better
from reproductions.design.settings import BahdanauExperiment
from reproductions.jobs.job import Job
from reproductions.tasks.translation import lengths
from reproductions.tasks.translation import presentation as shared
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import NEWSTEST, NO_UNK, published
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.tables import CHRF, SACREBLEU, TOKENIZED

FIXED, SEARCH = "rnnencdec-long", "rnnsearch-long"
_SHORT_SEARCH, _CONVERGED = "rnnsearch-short", "rnnsearch-converged"
_TABLE_1 = {
    "rnnencdec-short": ("RNNencdec, short", published(13.93, 24.19)),
    _SHORT_SEARCH: ("RNNsearch, short", published(21.50, 31.44)),
    FIXED: ("RNNencdec, long", published(17.82, 26.71)),
    SEARCH: ("RNNsearch, long", published(26.75, 34.16)),
    _CONVERGED: ("RNNsearch, long, with more updates", published(28.45, 36.15)),
}
_SMALL_CORPUS, _SMALL_CORPUS_DROPOUT = 20_000, 0.3
_LONGER = 2.3  # Table 2 gives the converged model this many times the updates of RNNsearch-50
_VALIDATIONS_TO_CONVERGE = 14
_FITTED_BLEU = 50  # on its own training pairs: the model then gives back half of their n-grams
_SET_SHORT = "set experiment.short_words"
_FIGURE_2 = "Figure 2. Published: RNNsearch-50 stays level up to 60 words, and RNNencdec collapses."
_PANELS = 4
_PANEL_TOKENS = range(9, 21)


def train(lab: TextLab, member: int, name: str = SEARCH) -> Job:
    """The model behind a row of Table 1."""
    if name.startswith("rnnencdec"):
        return train_rnnencdec(lab, member, name, {}, row=name)
    label = "rnnsearch-longer" if name == _CONVERGED else name  # it may stop at its cap, unconverged
    return lab.train(label, member, model={"dropout": _dropout(lab)}, training=_training(lab, name))


def train_rnnencdec(
    lab: TextLab, member: int, name: str, changes: Mapping[str, Any], row: str = FIXED
) -> Job:
    """Cho's network with RNNsearch's sizes and recipe, trained as `row` is."""
    sizes = {key: getattr(lab.settings.model, key) for key in ("embedding", "hidden", "maxout")}
    sizes["hidden"] *= lab.settings.experiment.summary_factor
    training = _training(lab, row)
    settings = replace(lab.settings, model=ChoSettings(**sizes, dropout=_dropout(lab), z_keeps=False))
    lab = replace(lab, paper=replace(lab.paper, system="cho"), settings=settings)
    return lab.train(name, member, model=changes, training=training)


def unjoined_control(lab: TextLab) -> Row:
    """Shows whether training on joined sentences is what holds the fixed summary down on single ones."""
    alone = replace(lab, settings=replace(lab.settings, data=replace(lab.settings.data, join=1)))
    output = lab.decode([train_rnnencdec(alone, 0, "rnnencdec-unjoined", {})])
    return Row(
        "rnnencdec-unjoined", "RNNencdec, trained on single sentences", output, derived=shared.BY_LENGTH
    )


def _dropout(lab: TextLab) -> float:
    """The laptop's updates pass over a small corpus so often that, without dropout, it is learnt by heart."""
    given = {name_of(text) for text in lab.overrides}
    if lab.scale == "laptop" and lab.corpus.pairs < _SMALL_CORPUS and "model.dropout" not in given:
        return _SMALL_CORPUS_DROPOUT
    return lab.settings.model.dropout


def _training(lab: TextLab, name: str) -> dict[str, Any]:
    experiment = lab.settings.experiment
    if name.endswith("short"):
        limits = {"max_words": experiment.short_words, "length_share": experiment.short_share}
    else:
        limits = {"max_words": experiment.long_words, "length_share": experiment.long_share}
    return _budget(lab, name) | limits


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
    given = {name_of(text) for text in lab.overrides}
    if experiment.updates and not given & {"training.epochs", "training.max_steps"}:
        return budget | {"steps": experiment.updates[list(_TABLE_1).index(name)]}
    return budget | {"count_all_pairs": True}


def _seeds(lab: TextLab, name: str) -> range:
    experiment = lab.settings.experiment
    if name == _CONVERGED:
        return range(1 if experiment.patience else 0)
    if name.endswith("short"):
        return lab.seeds if experiment.short_words or experiment.short_share < 1 else range(0)
    return lab.headline_seeds


def _design(lab: TextLab) -> Design:
    models = {name: [train(lab, member, name) for member in _seeds(lab, name)] for name in _TABLE_1}

    def decoded(name: str, **search: Any) -> list[Job]:
        return [lab.decode([m], keep_attention=name.startswith("rnnsearch"), **search) for m in models[name]]

    outputs = {name: decoded(name) for name in _TABLE_1}
    recalled = {name: [lab.memorisation(output) for output in outputs[name]] for name in (FIXED, SEARCH)}

    def row(name: str) -> Row:
        label, values = _TABLE_1[name]
        borrowed = {NO_UNK.key: decoded(name, allow_unknown=False), **shared.recalled(recalled.get(name))}
        needed = "patience" if name == _CONVERGED else "short_words"
        note = partial(_trained_on, models[name]) if models[name] else f"Needs experiment.{needed}."
        return Row(name, label, outputs[name], values, note, borrowed, shared.BY_LENGTH)

    rows = {name: row(name) for name in _TABLE_1}
    compared = [name for name in _TABLE_1 if name != _CONVERGED]
    controls = [unjoined_control(lab)] if lab.join_counts else []
    as_they_are = "The test sentences as they are, without joining." if lab.join_counts else _FIGURE_2
    published_on = f"{NEWSTEST}, where short and long are 30 and 50 tokens"
    design = Design(
        rows=[*rows.values(), *controls, Row("phrase-based", "Moses", None, published(33.30, 35.63))],
        tables=[
            Table(
                "table1",
                "Table 1: with and without attention",
                [*_TABLE_1, "phrase-based"],
                [TOKENIZED, NO_UNK, SACREBLEU, CHRF],
                published_on,
                shared.no_unk_note,
            ),
            shared.length_table("lengths", [FIXED, *(row.id for row in controls), SEARCH], published_on),
            shared.memorisation_table([FIXED, SEARCH]),
        ],
        claims=[
            beats("attention-helps", "Attention beats the fixed summary.", rows[SEARCH], rows[FIXED]),
            lengths.kept_claim(
                lab,
                "attention-helps-more-on-long",
                "On long sentences, attention keeps more of its BLEU than the fixed summary does.",
                [rows[SEARCH], rows[FIXED]],
            ),
            beats(
                "short-attention-beats-long-summary",
                "RNNsearch trained on short sentences beats RNNencdec trained on long ones.",
                rows[_SHORT_SEARCH],
                rows[FIXED],
                remedy=_SET_SHORT,
            ),
            _long_training_helps(lab, [rows[SEARCH], rows[_SHORT_SEARCH]]),
            _memorises(recalled[FIXED], recalled[SEARCH]),
        ],
        figures=[
            shared.bleu_by_length({rows[name].label: outputs[name] for name in compared}, as_they_are),
            Plot("alignments", {SEARCH: outputs[SEARCH][0]}, _alignments),
        ],
        first=[outputs[FIXED][0], outputs[SEARCH][0]],
        departures=_departures(lab, [models[name][0] for name in compared if models[name]]),
    )
    return lengths.with_joined_test(design, lab, [*compared, *(row.id for row in controls)], _FIGURE_2)


def _long_training_helps(lab: TextLab, rows: list[Row]) -> Claim:
    """The paper's Figure 2 shows this gain only beyond the short models' limit, so it is judged there."""
    joined = bool(lab.join_counts)
    long, short = (lengths.joined_row(lab, row) if joined else row for row in rows)
    subset = None if joined else lengths.longer_than(lengths.LONG_WORDS)
    where = "" if joined else f"On the sentences of over {lengths.LONG_WORDS} words. "
    return Claim(
        "long-training-helps",
        "On long sentences, RNNsearch gains from training on longer ones.",
        [Term(1, long.jobs, subset), Term(-1, short.jobs, subset)],
        [long.id, short.id],
        metric=f"bleu_joined_{lab.settings.data.join}" if joined else None,
        note=f"{where}Published, over all lengths: 5.25.",
        remedy=_SET_SHORT,
        tested_by=lengths.JOIN_SENTENCES,
    )


def _memorises(fixed: list[Job], search: list[Job]) -> Claim:
    fits = Claim("", "", [Term(1, fixed)], metric="bleu_training", bounds=(_FITTED_BLEU, None))
    return Claim(
        "fixed-summary-memorises",
        "The fixed summary answers with another source's training sentence more often than attention does.",
        better(fixed, search),
        [FIXED, SEARCH],
        metric="misremembered",
        premise=fits,
        source="note",
        note=f"It is judged only if the fixed summary fits its training pairs at over {_FITTED_BLEU} BLEU.",
    )


def _departures(lab: TextLab, models: list[Job]) -> list[str]:
    departures = [
        "The pairs are shuffled anew every epoch. The paper shuffled once.",
        "The paper states no beam width or length normalisation; those here are ours.",
    ]
    if len({lab.models[model].steps for model in models}) == 1:
        departures.append(
            "The compared models take equally many updates. The paper's took about equally many hours."
        )
    if _dropout(lab) != lab.settings.model.dropout:
        departures.append(f"The corpus is small, so the models have a dropout of {_dropout(lab):g}.")
    if lab.join_counts:
        departures.append(
            "The models train on joined sentences. Table 1 is of the test sentences as they are."
        )
    return departures


def _trained_on(models: list[Job], outcome: Outcome) -> str:
    result = outcome.result(models[0])
    limit = f" of length up to {result['max_words']}" if result["max_words"] else ""
    examples = "runs of joined pairs" if "join" in models[0].settings else f"{result['pairs']:,} pairs"
    trained = f"Trained on {examples}{limit}, for {result['steps']:,} updates."
    return f"{trained} {shared.last_gain(models, outcome)}".strip()


def _alignments(outcome: Outcome, ran: dict[str, list[Job]]) -> AlignmentFigure:
    stored = [alignment for alignment in outcome.alignments(ran[SEARCH][0]) if alignment.source]
    legible = [
        panel for panel in stored if len(panel.source) in _PANEL_TOKENS and len(panel.target) in _PANEL_TOKENS
    ]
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
