"""Why reversing the source helps: the same network in both directions, under three optimisers.

The lecture's explanation is that reversal shortens the gradient's path from the first target words to the
first source words. If that is so, the gain should shrink under an optimiser that needs no short path.
"""

from functools import partial

import numpy as np

from reports.schema import Figure, LineFigure
from reproductions.design.design import Claim, Design, Paper, Plot, Row, Table, beats, better
from reproductions.design.settings import Experiment
from reproductions.jobs.job import Job
from reproductions.studies.vary import cell_of, means_plot
from reproductions.tasks.translation.lab import TextLab
from reproductions.tasks.translation.presentation import NEWSTEST, PERPLEXITY
from reproductions.verdicts.figures import over_seeds
from reproductions.verdicts.outcome import Outcome
from reproductions.verdicts.tables import SACREBLEU, TOKENIZED

_DIRECTIONS = ("forward", "reversed")
_PUBLISHED = {
    ("SGD", "forward"): {TOKENIZED.key: 26.17, PERPLEXITY.key: 5.8},
    ("SGD", "reversed"): {TOKENIZED.key: 30.59, PERPLEXITY.key: 4.7},
}
# Changes to the recipe `modern`. With fan-in's initial weights, Adam is as slow to start as SGD is.
_ADAM = ["optimizer=adam", "learning_rate=0.004", "embedding_rate=0.04", "weight_decay=0", "init=deep-lstm"]
_ADAM_EPOCHS = 0.5  # as a share of Muon's, which keeps the study short
_CURVE_POINTS = 40


def _design(lab: TextLab) -> Design:
    sgd, muon = lab.under([], "paper"), lab.under([], "modern")
    adam_epochs = _ADAM_EPOCHS * muon.settings.training.epochs
    labs = {
        "SGD": sgd,
        "Adam": muon.under([f"training.{text}" for text in [*_ADAM, f"epochs={adam_epochs}"]]),
        "Muon": muon,
        # Each with the other's initial weights, so that the optimiser can be told apart from them.
        "SGD-fan-in": sgd.under([f"training.init={muon.settings.training.init}"]),
        "Muon-deep-lstm": muon.under(["training.init=deep-lstm"]),
    }
    cells = {
        (name, way): cell_of(
            recipe.under([f"model.reverse_source={way == 'reversed'}"]),
            {"optimiser": name, "source": way},
            f"{way}, {name}",
        )
        for name, recipe in labs.items()
        for way in _DIRECTIONS
    }
    weighed = {key: [labs[key[0]].likelihood(job) for job in cell.outputs] for key, cell in cells.items()}
    traced = {key: [labs[key[0]].gradients(job) for job in cell.models] for key, cell in cells.items()}
    rows = {
        key: Row(
            "-".join(key).lower(),
            ", ".join(key),
            cell.outputs,
            _PUBLISHED.get(key, {}),
            borrowed={PERPLEXITY.key: weighed[key]},
            only_mean=True,
        )
        for key, cell in cells.items()
    }

    def helps(name: str) -> Claim:
        statement = f"Under {name}, reversing the source improves translation."
        pair = rows[name, "reversed"], rows[name, "forward"]
        return beats(f"reversal-helps-{name.lower()}", statement, *pair, ours=name != "SGD")

    def gains_more(claim_id: str, more: str, less: str) -> Claim:
        return Claim(
            claim_id,
            f"Reversal gains more under {more} than under {less}.",
            [*helps(more).terms, *better(rows[less, "forward"].jobs, rows[less, "reversed"].jobs)],
            [*helps(more).rows, *helps(less).rows],
            compared_names=(f"the gain under {more}", f"the gain under {less}"),
            ours=True,
        )

    # The others start from the weights of SGD and Muon.
    untrained = {key: jobs for key, jobs in traced.items() if key[0] in ("SGD", "Muon")}
    return Design(
        list(rows.values()),
        [
            Table(
                "study",
                "Direction by optimiser",
                [row.id for row in rows.values()],
                [TOKENIZED, SACREBLEU, PERPLEXITY],
                NEWSTEST,
                "Compare the directions under one optimiser. SGD-fan-in and Muon-deep-lstm swap the initial "
                "weights of SGD and Muon. The optimisers still differ in their batches and schedules.",
            )
        ],
        [
            *(helps(name) for name in labs),
            gains_more("reversal-helps-sgd-more", "SGD", "Muon"),
            # SGD and Muon also differ in their initial weights, so each of these holds one thing fixed.
            gains_more("optimiser-matters", "SGD", "Muon-deep-lstm"),
            gains_more("initial-weights-matter", "Muon-deep-lstm", "Muon"),
        ],
        [
            means_plot(list(cells.values()), "Direction by optimiser"),
            Plot("learning-curves", {key: cell.models for key, cell in cells.items()}, _learning_curves),
            Plot("gradient-before", untrained, partial(_gradients, "before")),
            Plot("gradient-after", traced, partial(_gradients, "after")),
        ],
        varied=["recipe"],
        departures=[
            "SGD is the recipe `paper`, whose settings are listed here, and Muon is the recipe `modern`. "
            f"Adam is that recipe with {', '.join(_ADAM[1:])}, and {adam_epochs:g} epochs."
        ],
    )


def _learning_curves(outcome: Outcome, ran: dict[tuple[str, str], list[Job]]) -> Figure:
    series = []
    for key, models in ran.items():
        result = outcome.result(models[0])
        # The seeds' logged steps differ, since every checkpoint adds one.
        curves = [np.array(outcome.curves(model)["train/loss"]) for model in models]  # each [points, 2]
        count = min(_CURVE_POINTS, *map(len, curves))
        means = np.array([[part.mean(0) for part in np.array_split(curve, count)] for curve in curves])
        epochs = means[..., 0].mean(0) * result["epochs"] / result["steps"]
        series.append(over_seeds(", ".join(key), epochs.tolist(), means[..., 1].T))
    return LineFigure(
        id="learning-curves",
        title="Learning curves",
        caption="Means over the seeds, in a band that spans them.",
        x_label="Epoch",
        y_label="Training loss for each token",
        series=series,
        log_y=True,
    )


def _gradients(when: str, outcome: Outcome, traced: dict[tuple[str, str], list[Job]]) -> Figure:
    series = []
    for key, jobs in traced.items():
        norms = np.array([outcome.result(job)[when] for job in jobs]).T  # [S, seeds]
        series.append(over_seeds(", ".join(key), range(1, len(norms) + 1), norms))
    return LineFigure(
        id=f"gradient-{when}",
        title=f"The gradient's norm by source position, {when} training",
        caption="How strongly the loss of the first target word pulls on each source word's embedding, in "
        "validation sentences of the commonest length. That word usually translates the first source word.",
        x_label="Position in the source, as it is written",
        y_label="Norm of the gradient",
        series=series,
        log_y=True,
    )


PAPER = Paper(
    name="reversal",
    title="Why reversing the source helps: direction by optimiser",
    citation="Our study of a finding of Sutskever, Vinyals and Le (2014), arXiv:1409.3215",
    system="sutskever",
    config="reversal",
    experiment=Experiment,
    design=_design,
    varies=(
        "recipe",
        "model.reverse_source",
        "training.patience",
        *(f"training.{text.partition('=')[0]}" for text in _ADAM),
    ),
)
